"""Decodes one window of a recording, with temperature fallback while its text is repetitive or unlikely."""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.request.config import token_limit
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.logits_processor import WhisperLogitsProcessor
from ovgenai.runtime.tasks.transcription.model import WhisperModel, prompt_of


@dataclass(frozen=True)
class WindowResult:
    tokens: list[int]
    """Without the end token."""
    language: str
    has_ended: bool
    mean_logprob: float
    is_repetitive: bool
    no_speech: float
    """The model's own probability that nothing was said."""
    temperature: float
    compression_ratio: float


@dataclass
class WindowDecoder:
    model: WhisperModel
    config: WhisperGenerationConfig
    metrics: PerfMetrics
    is_timed: bool
    is_cancelled: Callable[[], bool]

    def read(self, encoded: np.ndarray, opening: list[int], languages: list[str]) -> WindowResult | None:
        """None where there is no speech. If no attempt passes, the likeliest that ended by itself.

        Of several `languages`, the one that gives the likeliest text at the first attempt is kept.
        """
        config, attempts = self.config, []
        for temperature in (None, *config.fallback_temperatures):
            readings = (self._attempt(encoded, opening, language, temperature) for language in languages)
            decoded = max(readings, key=lambda reading: (not reading.is_repetitive, reading.mean_logprob))
            attempts.append(decoded)
            languages = [decoded.language]
            is_unlikely = config.logprob_threshold is not None and decoded.mean_logprob < config.logprob_threshold
            is_silent = config.no_speech_threshold is not None and decoded.no_speech > config.no_speech_threshold
            if self.is_cancelled() or (is_silent and (is_unlikely or config.logprob_threshold is None)):
                return None
            if not (is_unlikely or decoded.is_repetitive):
                return decoded
        return max(attempts, key=lambda decoded: (decoded.has_ended, decoded.mean_logprob))

    def _attempt(
        self, encoded: np.ndarray, opening: list[int], language: str, temperature: float | None
    ) -> WindowResult:
        model, vocabulary, config = self.model, self.model.vocabulary, copy.copy(self.config)
        if temperature is not None:
            config.update_generation_config(do_sample=True, temperature=temperature, num_beams=1)
        with self.metrics.timing("prefill"):
            sequence = model.begin(encoded, opening)
        assert sequence.logits is not None
        no_speech = float(np.exp(log_softmax(sequence.logits)[vocabulary.no_speech]))
        sequence.prompt = prompt_of(opening + vocabulary.instructions(config, language, is_timed=self.is_timed))
        logits_processor = WhisperLogitsProcessor(vocabulary, config, len(sequence.logits), is_timed=self.is_timed)
        limit = token_limit(config, len(sequence), model.family.decoder_config.context_length - len(sequence))
        with DecodeLoop(model.engine, config, vocabulary, self.metrics) as loop:
            loop.add(sequence, limit, logits_processor)
            loop.step()
            while loop.running and not self.is_cancelled():
                loop.step()
        [[completion]] = loop.completions()
        assert isinstance(completion.logits_processor, WhisperLogitsProcessor)
        has_ended, text = completion.finish_reason is GenerationFinishReason.STOP, completion.text.encode()
        most, ratio = config.compression_ratio_threshold, len(text) / len(zlib.compress(text))
        is_repetitive, temperature = most is not None and ratio > most, config.temperature * config.do_sample
        tokens = completion.sequence.tokens[: -1 if has_ended else None]
        self.metrics.input_tokens += len(sequence.prompt)
        self.metrics.generated_tokens += len(completion.sequence.tokens)
        mean_logprob = completion.logits_processor.mean_logprob(has_ended=has_ended)
        return WindowResult(tokens, language, has_ended, mean_logprob, is_repetitive, no_speech, temperature, ratio)
