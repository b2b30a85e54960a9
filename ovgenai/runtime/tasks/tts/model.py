"""A Qwen3-TTS package, compiled for its devices."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.speech.qwen3_tts.script import Script
from ovgenai.families.speech.qwen3_tts.talker import (
    CODE_IDS,
    CODES,
    FIRST_CODE,
    NOISE,
    TEMPERATURE,
    TEXT_IDS,
    TOP_K,
    TOP_P,
)
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, EMBEDDER, ENCODER, PREDICTOR, VOCODER, Traits
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.engine.stages import prepare_stages
from ovgenai.runtime.engine.stateful import StatefulBackend
from ovgenai.runtime.multimodal.audio import SpectrogramEncoder
from ovgenai.runtime.request.config import UNLIMITED
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.settings import Settings


class SpeechModel(TaskModel):
    def _load(self, package: Package, options: LoadOptions) -> None:
        self.script = Script(Settings.read(package.folder / "config.json"))
        others = [ENCODER, EMBEDDER, PREDICTOR, VOCODER]
        self.compiler = Compiler(options, has_vision=False, others=others, traits=Traits.of(package))
        if self.compiler.placements[DECODER].is_npu:
            raise InputError("The NPU cannot give the talker's hidden states. Load the model on the CPU or a GPU.")
        talker = self._read(manifest.DECODER)
        self.width = talker.input("inputs_embeds").get_partial_shape()[2].get_length()
        extra = prepare_stages([talker], [self.compiler.placements[DECODER]], [LAST_HIDDEN_STATE])
        with ThreadPoolExecutor() as threads:
            frames = threads.submit(self._pool, manifest.PREDICTOR, PREDICTOR)
            pool = InferRequestPool(self.compiler.compile(talker, DECODER), "talker")
            self.talker = StatefulBackend([pool], 1, extra)
            self.vocoder = StatefulBackend([self._pool(manifest.VOCODER, VOCODER)])
            self._embedder = self._pool(manifest.EMBEDDINGS, EMBEDDER)
            self.tokenizer = TextTokenizer(package.folder / "tokenizer.json")
            self._predictor = frames.result()
        has_speaker_encoder = manifest.SPEAKER_ENCODER in package.components
        self._speaker_graph = self._read(manifest.SPEAKER_ENCODER) if has_speaker_encoder else None
        self.defaults = defaults = SpeechGenerationConfig(self._generation_config)
        self.context = package.decoder.context_length
        self.most_tokens = defaults.max_new_tokens
        defaults.max_new_tokens = UNLIMITED
        defaults.eos_token_id = self.script.end
        defaults.stop_token_ids = set()

    @cached_property
    def speaker_encoder(self) -> SpectrogramEncoder:
        return SpectrogramEncoder(self._speaker_graph, self.compiler, ENCODER)

    def embed(self, text: list[int], codes: list[int]) -> np.ndarray:
        return self._embedder.run({TEXT_IDS: np.array(text, np.int64), CODE_IDS: np.array(codes, np.int64)})

    def complete_frame(
        self, hidden: np.ndarray, first: int, config: SpeechGenerationConfig, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """All the codes of a frame, and the sum of their embeddings."""
        steps, size = self._predictor.compiled.input(NOISE).shape
        samples = config.subtalker_dosample and config.subtalker_temperature > 0
        top_p = config.subtalker_top_p + (config.subtalker_top_p == 1)  # past rounding
        inputs = {
            LAST_HIDDEN_STATE: hidden[None, None],
            FIRST_CODE: np.array([[first]], np.int64),
            NOISE: rng.gumbel(size=(steps, size)).astype(np.float32),
            TOP_K: np.array([min(config.subtalker_top_k or size, size) if samples else 1], np.int64),
            TOP_P: np.array([top_p], np.float32),
            TEMPERATURE: np.array([max(config.subtalker_temperature, 1e-3) if samples else 1], np.float32),
        }
        with self._predictor.lent() as request:
            embedding = self._predictor.infer(request, inputs)
            check_finite(embedding, self._predictor.stage)
            return np.append(first, request.get_tensor(CODES).data), embedding.copy()
