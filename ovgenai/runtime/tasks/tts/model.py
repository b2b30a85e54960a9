"""A Qwen3-TTS package, compiled for its devices."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.speech.qwen3_tts.script import Script
from ovgenai.families.speech.qwen3_tts.talker import CODE_IDS, NOISE, TEXT_IDS
from ovgenai.graphs.columns import PLAIN
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.package import manifest
from ovgenai.package.manifest import DecoderConfig, Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, EMBEDDER, ENCODER, PREDICTOR, VOCODER, Traits
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.engine.fused.handover import FusedPlan, RunnerChoice, check_placement
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.unrolled import UnrolledDecoder
from ovgenai.runtime.engine.stages import prepare_stages
from ovgenai.runtime.engine.stateful import StatefulBackend
from ovgenai.runtime.multimodal.audio import SpectrogramEncoder
from ovgenai.runtime.request.config import UNLIMITED
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.frames import Drawing, FrameDecoders, FusedDecoders, OpenVINODecoders
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.settings import Settings

_TALKER_OUTPUTS = ("logits", LAST_HIDDEN_STATE)
_log = logging.getLogger(__name__)


class SpeechModel(TaskModel):
    def _load(self, package: Package, options: LoadOptions) -> None:
        self.script = Script(Settings.read(package.folder / "config.json"))
        others = [ENCODER, EMBEDDER, PREDICTOR, VOCODER]
        self.compiler = Compiler(options, has_vision=False, others=others, traits=Traits.of(package))
        if self.compiler.placements[DECODER].is_npu:
            raise InputError("The NPU cannot give the talker's hidden states. Load the model on the CPU or a GPU.")
        talker = self._read(manifest.DECODER)
        self.width = talker.input("inputs_embeds").get_partial_shape()[2].get_length()
        predictor = self._read(manifest.PREDICTOR)
        self._drawn_shape = tuple(predictor.input(NOISE).get_shape())
        with ThreadPoolExecutor() as threads:
            decoders = threads.submit(self._load_decoders, talker, predictor, package.decoder, options)
            self.vocoder = StatefulBackend([self._pool(manifest.VOCODER, VOCODER)])
            self._embedder = self._pool(manifest.EMBEDDINGS, EMBEDDER)
            self.tokenizer = TextTokenizer(package.folder / "tokenizer.json")
            self.decoders = decoders.result()
        has_speaker_encoder = manifest.SPEAKER_ENCODER in package.components
        self._speaker_graph = self._read(manifest.SPEAKER_ENCODER) if has_speaker_encoder else None
        self.defaults = defaults = SpeechGenerationConfig(self._generation_config)
        self.context = package.decoder.context_length
        self.most_tokens = defaults.max_new_tokens
        defaults.max_new_tokens = UNLIMITED
        defaults.eos_token_id = self.script.end
        defaults.stop_token_ids = set()

    def _load_decoders(
        self, talker: ov.Model, predictor: ov.Model, config: DecoderConfig, options: LoadOptions
    ) -> FrameDecoders:
        """While the kernels are still being compiled, OpenVINO serves for as long as the model stays loaded."""
        compiler = self.compiler
        try:
            plan, unrolled = _lowered(talker, predictor, config, compiler, options)
            if plan.is_compiled:
                return FusedDecoders(plan, unrolled, config)
            library.start_compiling(plan.target)
        except Declined as reason:
            _log.info("OpenVINO runs the decoders, since %s.", reason)
        extra = prepare_stages([talker], [compiler.placements[DECODER]], [LAST_HIDDEN_STATE])
        with ThreadPoolExecutor() as threads:
            compiled = threads.map(compiler.compile, (talker, predictor), (DECODER, PREDICTOR))
            talker_pool, predictor_pool = map(InferRequestPool, compiled, ("talker", PREDICTOR))
        return OpenVINODecoders(StatefulBackend([talker_pool], 1, extra), predictor_pool)

    @cached_property
    def speaker_encoder(self) -> SpectrogramEncoder:
        return SpectrogramEncoder(self._speaker_graph, self.compiler, ENCODER)

    def embed(self, text: list[int], codes: list[int]) -> np.ndarray:
        return self._embedder.run({TEXT_IDS: np.array(text, np.int64), CODE_IDS: np.array(codes, np.int64)})

    def complete_frame(
        self, hidden: np.ndarray, first: int, config: SpeechGenerationConfig, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """All the codes of a frame, and the sum of their embeddings."""
        codes, embedding = self.decoders.predict(hidden, first, Drawing.of(config, rng, *self._drawn_shape))
        return np.append(first, codes), embedding


def _lowered(
    talker: ov.Model, predictor: ov.Model, config: DecoderConfig, compiler: Compiler, options: LoadOptions
) -> tuple[FusedPlan, UnrolledDecoder]:
    plan = FusedPlan.of(talker, config.windows, PLAIN, compiler.placements[DECODER], options, _TALKER_OUTPUTS)
    check_placement(compiler.placements[PREDICTOR], options)
    return plan, UnrolledDecoder.of(predictor, predictor.input(NOISE).get_shape()[1])


def describe_runner(package: Package) -> RunnerChoice:
    """The runner that the package's decoders get on the CPU, with the default options."""
    options = LoadOptions()
    compiler = Compiler(options, has_vision=False, others=[PREDICTOR], traits=Traits.of(package))
    talker, predictor = (package.read_graph(compiler.core, name) for name in (manifest.DECODER, manifest.PREDICTOR))
    return RunnerChoice.of(lambda: _lowered(talker, predictor, package.decoder, compiler, options)[0])
