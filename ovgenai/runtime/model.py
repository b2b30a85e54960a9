"""A package, compiled for its devices. It is shared by all requests and holds the state of none."""

import time
from functools import partial

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.base import VisionFamily
from ovgenai.families.registry import Architecture
from ovgenai.graphs.logit_rows import select_logit_rows
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.config import GenerationConfig
from ovgenai.runtime.devices import DECODER, EMBEDDER, Compiler
from ovgenai.runtime.engine import Engine
from ovgenai.runtime.options import LoadOptions
from ovgenai.runtime.pool import RequestPool
from ovgenai.runtime.stateful import StatefulBackend
from ovgenai.runtime.tokenizer import ChatTokenizer
from ovgenai.runtime.vision import VisionEncoder


class LoadedModel:
    vision_family: VisionFamily
    vision: VisionEncoder

    def __init__(self, package: Package, options: LoadOptions) -> None:
        start = time.perf_counter()
        compiler = Compiler(options)
        read = partial(package.read_graph, compiler.core)
        self.architecture = Architecture.read(package.folder)
        self.fingerprint = package.fingerprint
        self.context_length = self.architecture.text.context_length
        family = self.architecture.vision
        self.tokenizer = ChatTokenizer(package.folder, [family.placeholder] if family else [])
        self.defaults = self._read_defaults(package)

        if family:
            self.vision_family = family
            self.vision = VisionEncoder(family, read(manifest.VISION), compiler, options)
            self._embedder = RequestPool(compiler.compile(read(manifest.EMBEDDINGS), EMBEDDER), "token embedding")
        decoder = read(manifest.DECODER if family else manifest.TEXT_DECODER)
        select_logit_rows(decoder)
        self.decoder = RequestPool(compiler.compile(decoder, DECODER), "decoder")
        embed = partial(_embed, self._embedder) if family else None
        self.engine = Engine(StatefulBackend(self.decoder), embed, options.prefill_chunk)
        self.load_time = 1000 * (time.perf_counter() - start)

    def _read_defaults(self, package: Package) -> GenerationConfig:
        path = package.folder / "generation_config.json"
        defaults = GenerationConfig(path if path.exists() else package.folder / "config.json")
        if defaults.eos_token_id == -1 and (end := self.tokenizer.special_id("eos_token")) != -1:
            defaults.set_eos_token_id(end)
        return defaults

    def check_prompt(self, ids: np.ndarray, length: int) -> None:
        if not length:
            raise InputError("The prompt is empty. Give some text.")
        if length > self.context_length:
            raise InputError(
                f"The prompt has {length} tokens, but the model's context holds {self.context_length}. "
                "Shorten the text, or give fewer or smaller pictures (max_visual_tokens)."
            )
        if ids.max() >= (size := self.architecture.text.vocab_size):
            raise InputError(f"The prompt has the token id {ids.max()}, but the model knows {size} tokens.")


def _embed(pool: RequestPool, ids: np.ndarray) -> np.ndarray:
    return pool.run({"input_ids": ids[None]})[0]
