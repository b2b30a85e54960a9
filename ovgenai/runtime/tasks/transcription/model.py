"""A Whisper package, compiled for its devices."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.speech.whisper import Whisper
from ovgenai.graphs.load_passes import cross_attention_scores
from ovgenai.graphs.seq2seq import SOURCE
from ovgenai.package.manifest import CROSS_DECODER, SOURCE_ENCODER, Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, ENCODER
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.engine import Sequence
from ovgenai.runtime.engine.prompt import Prompt, TextChunk
from ovgenai.runtime.engine.seq2seq import cross_engine, seq2seq_compiler
from ovgenai.runtime.multimodal.audio import SpectrogramEncoder
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.base import TaskModel
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.vocabulary import Vocabulary
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer


class WhisperModel(TaskModel):
    def _load(self, package: Package, options: LoadOptions) -> None:
        self.family = Whisper(package.folder)
        self.compiler = compiler = seq2seq_compiler(package, options)
        self._decoder_graph = self._read(CROSS_DECODER)
        with ThreadPoolExecutor() as threads:
            engine = threads.submit(cross_engine, self._decoder_graph.clone(), compiler, options)
            self._spectrogram_encoder = SpectrogramEncoder(self._read(SOURCE_ENCODER), compiler, ENCODER)
            self.tokenizer = ChatTokenizer(package.folder)
            self.engine = engine.result()
        self.vocabulary = Vocabulary(self.tokenizer.text, package.decoder.context_length)
        self.defaults = WhisperGenerationConfig(self._generation_config)
        self.defaults.set_eos_token_id(self.vocabulary.end)
        self._aligner: tuple[str, InferRequestPool] | None = None
        self._lock = threading.Lock()

    def encode(self, samples: np.ndarray, metrics: PerfMetrics) -> np.ndarray:
        """At most one window, which is padded with silence."""
        return self._spectrogram_encoder.encode(np.pad(samples, (0, self.family.window - len(samples))), metrics)

    def begin(self, encoded: np.ndarray, opening: list[int]) -> Sequence:
        """A sequence with `opening` prefilled, and its logits ready."""
        sequence = Sequence(prompt_of(opening), {}, self.engine.backend.create({SOURCE: encoded}))
        while sequence.logits is None:
            self.engine.step([sequence])
        return sequence

    def aligner(self, config: WhisperGenerationConfig) -> InferRequestPool:
        """The decoder, giving the attention of the alignment heads. It is compiled on first use."""
        heads = config.alignment_heads
        if not (heads and all(isinstance(pair, list | tuple) and [*map(type, pair)] == [int, int] for pair in heads)):
            raise InputError(
                "word_timestamps needs alignment_heads, a list of [layer, head], which this checkpoint's "
                "generation_config.json lacks. Copy them from the model that it was tuned from."
            )
        with self._lock:
            if not self._aligner or self._aligner[0] != str(heads):
                graph = cross_attention_scores(self._decoder_graph.clone(), heads)
                self._aligner = str(heads), InferRequestPool(self.compiler.compile(graph, DECODER), "word alignment")
            return self._aligner[1]


def prompt_of(ids: list[int]) -> Prompt:
    return Prompt([TextChunk(np.array(ids, np.int64))])


def smoke_run(package: Package) -> None:
    model = WhisperModel(package, LoadOptions(precision="f32"))
    noise = np.random.default_rng(0).normal(0, 0.1, 1000).astype(np.float32)
    model.begin(model.encode(noise, PerfMetrics()), [model.vocabulary.start])
