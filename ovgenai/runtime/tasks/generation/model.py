"""A language or vision-language package, compiled for its devices."""

import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.base import VisionFamily
from ovgenai.families.registry import read_modalities
from ovgenai.graphs.columns import PLAIN, Columns
from ovgenai.graphs.lora import ADAPTER_ALPHAS, unpack
from ovgenai.graphs.surgery import stage_components
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.decoding.grammar import GrammarCompiler
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import AUDIO_ENCODER, EMBEDDER, Traits, stage_roles
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.fused.handover import RunnerChoice
from ovgenai.runtime.engine.loading import choose_runner, load_decoder, open_prefix_store
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.runner import OpenVINORunner
from ovgenai.runtime.engine.scheduler import Scheduler
from ovgenai.runtime.engine.speculative import Drafter
from ovgenai.runtime.engine.stages import token_limits
from ovgenai.runtime.multimodal.audio import AudioEncoder
from ovgenai.runtime.multimodal.vision import VisionEncoder
from ovgenai.runtime.request.adapters import AdapterConfig, InstalledAdapters
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.generation.chat.format import ChatFormat
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer

_LEAST_SHARED = 0.9
"""Of a model's vocabulary, the share that its draft model must have too."""


class GenerationModel(TaskModel):
    def __init__(self, package: Package, options: LoadOptions, tokenizer: ChatTokenizer | None = None) -> None:
        self._given_tokenizer = tokenizer
        self.drafter: Drafter | None = None
        self.chat_formats: dict[str, ChatFormat] = {}
        """That of the current templates, by their text."""
        super().__init__(package, options)

    def _load(self, package: Package, options: LoadOptions) -> None:
        self.fingerprint, self._decoder_config = package.fingerprint, package.decoder
        self.modalities = modalities = read_modalities(package.folder)
        components = stage_components(manifest.DECODER if modalities else manifest.TEXT_DECODER, package.components)
        others = [AUDIO_ENCODER] if modalities and modalities.audio else []
        columns = modalities.pictures.columns if modalities else PLAIN
        stages, traits = len(components), Traits.of(package, columns)
        self.compiler = Compiler(options, stages=stages, has_vision=bool(modalities), others=others, traits=traits)
        placements = [self.compiler.placements[role] for role in stage_roles(stages)]
        self.max_prompt, self.capacity = token_limits(self._decoder_config, placements)
        """The most tokens of a prompt, and of a prompt with its answer."""
        self.device_room = self.max_prompt if self.max_prompt < self._decoder_config.context_length else None
        """`max_prompt`, where the device sets it and not the model."""
        modes = modalities.pictures.modes if modalities else ()
        own = {mode: name for mode in modes if (name := manifest.lora_component(mode)) in package.components}
        if any(placement.is_npu for placement in placements):
            npu.check_model(package.task, self._decoder_config, list(own))
        loras = {mode: unpack(self._read(name), name) for mode, name in own.items()}
        self.adapters = InstalledAdapters(options.adapters, loras)

        def read(component: str) -> ov.Model:
            self.adapters.install(graph := self._read(component))
            is_calibrated = package.manifest.section("components").section(component).get("calibrated", bool, False)
            used = (port for port in graph.inputs if port.get_target_inputs())
            if is_calibrated and any(ADAPTER_ALPHAS in port.get_names() for port in used):
                raise InputError(
                    f"Calibration rescaled {component}, so adapters do not fit it. Merge one with --adapter."
                )
            return graph

        vision = read(manifest.VISION) if modalities else None
        audio = read(manifest.AUDIO) if AUDIO_ENCODER in others else None
        graphs = [read(component) for component in components]
        self.adapters.check_installed()
        self.has_extra_outputs = bool(options.extra_outputs)
        self.speculation, self.prompt_lookup = options.speculation, options.prompt_lookup
        self._vision, embed, prefix_cache = None, None, PrefixCache(options.prefix_cache)
        self.audio: AudioEncoder | None = None
        with ThreadPoolExecutor() as threads:
            decoder = threads.submit(load_decoder, package, graphs, self.compiler, options, prefix_cache, columns)
            reserved = [*filter(None, modalities.tags.values())] if modalities else []
            self.tokenizer = self._given_tokenizer or ChatTokenizer(package.folder, reserved)
            self.defaults = self._read_defaults()
            if modalities:
                self._take_conventions(modalities.pictures)
                self._vision = VisionEncoder(modalities, vision, self.compiler, options)
                if audio is not None:
                    self.audio = AudioEncoder(audio, modes, self.compiler, self._vision.cache)
                embed = partial(_embed, self._pool(manifest.EMBEDDINGS, EMBEDDER, "token embedding"), columns)
            backend, self.stages = decoder.result()
        store = open_prefix_store(package, backend, self.stages, self.compiler, options, self.adapters)
        rope_switch = self._decoder_config.rope_switch
        self.engine = Engine(backend, embed, prefix_cache, options.prefill_chunk, rope_switch, store)
        self.scheduler = Scheduler(self.engine)

    def draft_with(self, draft: "GenerationModel") -> None:
        """Either may have special tokens that the other lacks, as a vision model has beside its text model."""
        ours, theirs = self.tokenizer.text.vocabulary(), draft.tokenizer.text.vocabulary()
        if (shared := len(ours.items() & theirs.items())) < _LEAST_SHARED * len(ours):
            raise InputError(
                f"The draft model has only {shared} of the model's {len(ours)} tokens under the same ids. "
                "Give one with the same tokenizer."
            )
        if not (self.engine.can_speculate and draft.engine.can_speculate):
            warnings.warn("The draft model is not used: one of the two cannot take a wrong draft back.", stacklevel=1)
            return
        sizes = (self._decoder_config.vocab_size, draft._decoder_config.vocab_size, max(ours.values()) + 1)
        self.drafter = Drafter(draft.engine, draft.capacity, min(sizes))

    @property
    def vision(self) -> VisionEncoder:
        if self._vision is None:
            raise InputError("This is a text model, so it takes no pictures. Use a vision-language model.")
        return self._vision

    def encoder_id(self, adapters: AdapterConfig | None) -> str:
        """Equal where the same picture gives the same rows."""
        return self.fingerprint + self.vision.adapter_key(self.adapters.select(adapters))

    @cached_property
    def grammars(self) -> GrammarCompiler:
        return GrammarCompiler(self.tokenizer.text, self._decoder_config.vocab_size, self.defaults.eos_token_id)

    def _read_defaults(self) -> GenerationConfig:
        defaults = GenerationConfig(self._generation_config)
        end = self.tokenizer.special_id("eos_token")
        if end != -1 and defaults.eos_token_id == -1:
            defaults.set_eos_token_id(end)
        elif end != -1:  # a fine-tune of a base model often has its turn's end only here
            defaults.stop_token_ids |= {end}
        return defaults

    def _take_conventions(self, family: VisionFamily) -> None:
        """What the family knows of chats, and its checkpoints do not state."""
        if family.template:
            self.tokenizer.templates.setdefault("default", family.template)
        ends = (self.tokenizer.text.token_id(token) for token in family.stop_tokens)
        self.defaults.stop_token_ids |= {end for end in ends if end is not None}
        self.defaults.stop_strings |= set(family.stop_strings)

    def check_tokens(self, ids: Iterable[int], name: str) -> None:
        if (most := max(ids, default=0)) >= (size := self._decoder_config.vocab_size):
            raise InputError(f"{name} has the token id {most}, but the model knows {size} tokens.")

    def check_prompt(self, ids: np.ndarray, length: int) -> None:
        if not length:
            raise InputError("The prompt is empty. Give some text.")
        remedy = f"the text{' or the audio' * bool(self.audio)}, or give fewer or smaller pictures (max_visual_tokens)."
        if length > (context := self._decoder_config.context_length):
            raise InputError(
                f"The prompt has {length} tokens, but the model's context holds {context}. Shorten {remedy}"
            )
        if length > self.max_prompt:
            raise InputError(
                f"The prompt has {length} tokens, but the decoder was compiled for {self.max_prompt} on the NPU. "
                f"Load it with a larger MAX_PROMPT_LEN, shorten {remedy}"
            )
        self.check_tokens([ids.max()], "The prompt")


def describe_runner(package: Package) -> RunnerChoice:
    """The runner that the package's decoder gets on the CPU, with the default options."""
    modalities = read_modalities(package.folder)
    columns = modalities.pictures.columns if modalities else PLAIN
    options = LoadOptions()
    compiler = Compiler(
        options, stages=len(package.decoder_stages), has_vision=False, traits=Traits.of(package, columns)
    )
    if modalities and any(manifest.lora_component(mode) in package.components for mode in modalities.pictures.modes):
        return RunnerChoice(OpenVINORunner.name, "it switches a LoRA for each request")
    graphs = [package.read_graph(compiler.core, component) for component in package.decoder_stages]
    return choose_runner(package, graphs, compiler, options, columns)


def _embed(pool: InferRequestPool, columns: Columns, ids: np.ndarray) -> np.ndarray:
    rows = pool.run({"input_ids": ids[None]})[0]
    missing = columns.width(rows.shape[1] - columns.per_layer) - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, missing))) if missing else rows
