"""Decodes a batch of windows: Whisper's token constraints, temperature fallback, and the segments of the result."""

import copy
import threading
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.decoding.completion import CompletionState
from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.request.config import token_limit
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription.interface import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.language_detection import Passage
from ovgenai.runtime.tasks.transcription.model import Vocabulary, WhisperModel, prompt_of


@dataclass(frozen=True)
class WindowResult:
    tokens: list[int]
    """The generated tokens, without the end token."""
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
    cancel: threading.Event
    cuts_at_pauses: bool
    """Whether a window that ends at a pause is to be decoded to its end."""

    def decode(self, passages: list[Passage], opening: list[int]) -> list[WindowResult | None]:
        """Each passage's result, or None where it has no speech. Those that fail are tried again as a smaller batch.

        If no attempt passes, the likeliest that ended by itself is kept. Of a passage's several languages, the one
        that gives the likeliest text at the first attempt is kept.
        """
        config = self.config
        results: list[WindowResult | None] = [None] * len(passages)
        attempts: list[list[WindowResult]] = [[] for _ in passages]
        waiting = {index: passage.languages for index, passage in enumerate(passages)}
        for temperature in (None, *config.fallback_temperatures):
            rows = [(passages[index], code) for index, languages in waiting.items() for code in languages]
            readings: list[WindowResult] = []
            for start in range(0, len(rows), self.model.max_batch):
                readings += self._attempt(rows[start : start + self.model.max_batch], opening, temperature)
                if self.cancel.is_set():
                    return [None] * len(passages)
            for index, languages in list(waiting.items()):
                own = [readings.pop(0) for _ in languages]
                result = max(own, key=lambda reading: (not reading.is_repetitive, reading.mean_logprob))
                attempts[index].append(result)
                del waiting[index]
                is_unlikely = config.logprob_threshold is not None and result.mean_logprob < config.logprob_threshold
                is_silent = config.no_speech_threshold is not None and result.no_speech > config.no_speech_threshold
                if is_silent and (is_unlikely or config.logprob_threshold is None):
                    continue
                if is_unlikely or result.is_repetitive:
                    waiting[index] = [result.language]
                else:
                    results[index] = result
        for index in waiting:
            results[index] = max(attempts[index], key=lambda attempt: (attempt.has_ended, attempt.mean_logprob))
        return results

    def _attempt(
        self, rows: list[tuple[Passage, str]], opening: list[int], temperature: float | None
    ) -> list[WindowResult]:
        """Decode one batch, whose `rows` are each a passage and a language."""
        model = self.model
        vocabulary = model.vocabulary
        config = copy.copy(self.config)
        if temperature is not None:
            config.update_generation_config(do_sample=True, temperature=temperature, num_beams=1)
        with self.metrics.timing("prefill"):
            sequences = model.begin([passage.encoded for passage, _ in rows], opening)
        no_speech = []
        with DecodeLoop(model.engine, config, vocabulary, self.metrics) as loop:
            for sequence, (passage, language) in zip(sequences, rows, strict=True):
                assert sequence.logits is not None
                no_speech.append(float(np.exp(log_softmax(sequence.logits)[vocabulary.no_speech])))
                sequence.prompt = prompt_of(opening + vocabulary.instructions(config, language, is_timed=self.is_timed))
                last_onset = passage.window.last_onset() // model.family.step if self.cuts_at_pauses else 0
                processor = WhisperLogitsProcessor(
                    vocabulary, config, len(sequence.logits), last_onset, is_timed=self.is_timed
                )
                room = model.family.decoder_config.context_length - len(sequence)
                loop.add(sequence, token_limit(config, len(sequence), room), processor)
            loop.step()
            while loop.running and not self.cancel.is_set():
                loop.step()
        return [
            self._result(completion, language, chance, config.temperature * config.do_sample)
            for [completion], (_, language), chance in zip(loop.completions(), rows, no_speech, strict=True)
        ]

    def _result(self, completion: CompletionState, language: str, no_speech: float, temperature: float) -> WindowResult:
        assert isinstance(completion.logits_processor, WhisperLogitsProcessor)
        has_ended = completion.finish_reason is GenerationFinishReason.STOP
        text = completion.text.encode()
        ratio = len(text) / len(zlib.compress(text))
        threshold = self.config.compression_ratio_threshold
        self.metrics.input_tokens += len(completion.sequence.prompt)
        self.metrics.generated_tokens += len(completion.sequence.tokens)
        return WindowResult(
            tokens=completion.sequence.tokens[: -1 if has_ended else None],
            language=language,
            has_ended=has_ended,
            mean_logprob=completion.logits_processor.mean_logprob(has_ended=has_ended),
            is_repetitive=threshold is not None and ratio > threshold,
            no_speech=no_speech,
            temperature=temperature,
            compression_ratio=ratio,
        )


class WhisperLogitsProcessor:
    """Suppresses tokens, and sees that timestamps, where wanted, come in pairs around the text and never run back."""

    complete = False

    def __init__(
        self, vocabulary: Vocabulary, config: WhisperGenerationConfig, size: int, last_onset: int, *, is_timed: bool
    ) -> None:
        """A segment that opens before the step `last_onset` must get its text. Whisper leaves one empty where it takes
        the speech to run on past the window.
        """
        self._last_onset = vocabulary.first_time + last_onset
        self._vocabulary = vocabulary
        self._is_timed = is_timed
        self._latest_start = config.max_initial_timestamp_index
        self._suppressed = _ids(config, "suppress_tokens", size)
        self._suppressed_first = _ids(config, "begin_suppress_tokens", size)
        self._last: tuple[int, ...] = ()
        """The last two tokens."""
        self._time = 0
        """The last timestamp's token."""
        self._sum = 0.0
        self._count = 0
        self._scores = np.zeros(0)
        self._total = 0.0

    def mean_logprob(self, *, has_ended: bool) -> float:
        """The mean log-probability, among the allowed tokens, of those so far and of the end token if that came."""
        end = float(self._scores[self._vocabulary.end]) - self._total if has_ended else 0.0
        return (self._sum + end) / (self._count + has_ended)

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        scores[self._suppressed] = -np.inf
        if not self._last:
            scores[self._suppressed_first] = -np.inf
        if self._is_timed:
            self._order_times(scores)
        self._scores = scores
        self._total = _log_sum(scores)

    def add(self, token: int) -> None:
        self._sum += float(self._scores[token]) - self._total
        self._count += 1
        self._last = (*self._last[-1:], token)
        self._time = token if token >= self._vocabulary.first_time else self._time

    def fork(self) -> Self:
        return copy.copy(self)

    def _order_times(self, scores: np.ndarray) -> None:
        first = self._vocabulary.first_time
        were_times = [token >= first for token in self._last]
        has_closed = were_times == [False, True]
        scores[self._vocabulary.no_timestamps] = -np.inf
        if not were_times:
            scores[:first] = scores[first + self._latest_start + 1 :] = -np.inf
        elif has_closed:
            scores[: self._vocabulary.end] = -np.inf
        elif were_times[-1]:
            scores[first:] = -np.inf
            if self._time < self._last_onset:
                scores[self._vocabulary.end] = -np.inf
        scores[first : max(first, self._time + (not has_closed))] = -np.inf
        if _log_sum(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def _ids(config: WhisperGenerationConfig, name: str, size: int) -> np.ndarray:
    ids = getattr(config, name) or []
    if not isinstance(ids, list | tuple | set) or not all(type(index) is int and index >= 0 for index in ids):
        raise InputError(f"{name} is {ids!r}; use a list of token ids.")
    return np.array([index for index in ids if index < size], np.int64)


def _log_sum(scores: np.ndarray) -> float:
    """The log-sum-exp of the scores. Those far below the best add nothing in f32, so they are left out."""
    best = float(scores.max(initial=-np.inf))
    return best if best == -np.inf else best + float(np.log(np.exp(scores[scores > best - 20] - best).sum()))


class Segment(NamedTuple):
    start: int
    end: int
    """Both in steps from the window's start."""
    tokens: list[int]


def split_segments(tokens: list[int], first_time: int, length: int) -> tuple[list[Segment], int]:
    """A window's segments, and how many of its `length` steps are done. Speech past those is decoded again."""
    times = [token - first_time if token >= first_time else None for token in tokens]
    pairs = [index for index in range(1, len(tokens)) if None not in times[index - 1 : index + 1]]
    if not pairs:
        last = next((time for time in reversed(times) if time is not None), 0)
        return [Segment(times[0] or 0, last if last > (times[0] or 0) else length, tokens)] if tokens else [], length
    is_whole = times[-2] is None and times[-1] is not None  # nothing is said after the last timestamp
    bounds = [0, *pairs, len(tokens)] if is_whole else [0, *pairs]
    segments = [Segment(times[at] or 0, times[stop - 1] or 0, tokens[at:stop]) for at, stop in pairwise(bounds)]
    return segments, length if is_whole else segments[-1].end or length
