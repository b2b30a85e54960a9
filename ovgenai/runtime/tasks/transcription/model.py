"""A Whisper package, compiled for its devices, and its special tokens."""

import re
import threading
from collections import abc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ovgenai.errors import InputError, ModelError
from ovgenai.families.speech.languages import NAMES, language_code
from ovgenai.families.speech.whisper import Whisper
from ovgenai.graphs.load_passes import cross_attention_scores
from ovgenai.graphs.seq2seq import SOURCE, batch_sources, has_single_source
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
from ovgenai.runtime.tasks.transcription.interface import WhisperGenerationConfig
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_BATCH_BYTES = 2**30
"""The most that the cross-attention keys and values of a batch of windows may take."""


class Vocabulary:
    """Whisper's tokens: first text, then `end` and the other special ones, and from `first_time` on timestamps."""

    def __init__(self, tokenizer: TextTokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._longest_prompt = context // 2 - 1
        self.end = self._control("endoftext")
        self.start = self._control("startoftranscript")
        self.no_timestamps = self._control("notimestamps")
        self.no_speech = self.no_timestamps - 1
        self.first_time = self.no_timestamps + 1
        ids = {code: tokenizer.token_id(f"<|{code}|>") for code in NAMES}
        self.languages = {code: index for code, index in ids.items() if index is not None}

    def _control(self, name: str) -> int:
        if (index := self._tokenizer.token_id(f"<|{name}|>")) is None:
            raise ModelError(f"{self._tokenizer.path} has no token <|{name}|>. Copy it from a Whisper checkpoint.")
        return index

    def decode(self, ids: abc.Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return self._tokenizer.decode([index for index in ids if index < self.end])

    def encode(self, option: str, text: str | None) -> list[int]:
        """Timestamps are ordinary added tokens, so typed ones are taken apart where the tokenizer splits anyway."""
        pieces = re.split(r"(?<=<\|)", f" {text.strip()}") if text and text.strip() else []
        ids = [int(index) for piece in pieces for index in self._tokenizer.encode(piece, add_special_tokens=False)]
        if len(ids) > self._longest_prompt:
            raise InputError(f"{option} has {len(ids)} tokens, but Whisper takes {self._longest_prompt}. Shorten it.")
        return ids

    def language(self, config: WhisperGenerationConfig) -> str | None:
        """The code of the language that was asked for, or None where it is to be detected."""
        if not config.is_multilingual and config.task == "translate":
            raise InputError("This Whisper model knows only English, so it cannot translate. Use a multilingual one.")
        known = self.languages if config.is_multilingual else ["en"]
        if config.language not in (None, "", "auto"):
            return language_code(config.language, known)
        return None if config.is_multilingual else "en"

    def opening(self, hotwords: list[int], earlier: list[int]) -> list[int]:
        """A prompt up to its start token. As much of the end of `earlier` as fits follows the hotwords."""
        tokens = hotwords + earlier[max(0, len(hotwords) + len(earlier) - self._longest_prompt) :]
        return [*([self._control("startofprev"), *tokens] if tokens else []), self.start]

    def instructions(self, config: WhisperGenerationConfig, language: str, *, is_timed: bool) -> list[int]:
        """The rest of a prompt."""
        task = [self.languages[language], self._control(config.task or "transcribe")] if config.is_multilingual else []
        return task + ([] if is_timed else [self.no_timestamps])


class WhisperModel(TaskModel):
    def _load(self, package: Package, options: LoadOptions) -> None:
        self.family = Whisper(package.folder)
        self.compiler = compiler = seq2seq_compiler(package, options)
        self._decoder_graph = self._read(CROSS_DECODER)
        self.max_batch = 1
        """The most windows that the decoder takes at once."""
        if has_single_source(self._decoder_graph):
            decoder = batch_sources(self._decoder_graph)
            self.max_batch = max(1, _BATCH_BYTES // self.family.source_cache_bytes)
        else:
            decoder = self._decoder_graph.clone()
        with ThreadPoolExecutor() as threads:
            engine = threads.submit(cross_engine, decoder, compiler, options)
            self._spectrogram_encoder = SpectrogramEncoder(self._read(SOURCE_ENCODER), compiler, ENCODER)
            self.tokenizer = ChatTokenizer(package.folder)
            self.engine = engine.result()
        self.vocabulary = Vocabulary(self.tokenizer.text, package.decoder.context_length)
        self.defaults = WhisperGenerationConfig(self._generation_config)
        self.defaults.set_eos_token_id(self.vocabulary.end)
        self._aligner: tuple[str, InferRequestPool] | None = None
        self._lock = threading.Lock()

    def encode(self, samples: np.ndarray, metrics: PerfMetrics) -> np.ndarray:
        """The encoder's output for at most one window of samples, which are padded with silence."""
        return self._spectrogram_encoder.encode(np.pad(samples, (0, self.family.window - len(samples))), metrics)

    def begin(self, encoded: list[np.ndarray], opening: list[int]) -> list[Sequence]:
        """A sequence on each encoded window, with `opening` prefilled. They must be stepped together."""
        sequences = self.engine.open_batch(prompt_of(opening), {SOURCE: np.concatenate(encoded)}, len(encoded))
        while sequences[0].logits is None:
            self.engine.step(sequences)
        return sequences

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
    model.begin([model.encode(noise, PerfMetrics())], [model.vocabulary.start])
