"""Long-form transcription: one recording, window by window. Only a window of its samples is in memory at a time."""

import threading
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from ovgenai.media.audio import Recording, is_silent
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription import results
from ovgenai.runtime.tasks.transcription.clips import Clip, first_clip
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.model import WhisperModel
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResultChunk, WhisperWordTiming
from ovgenai.runtime.tasks.transcription.segments import Segment, split_segments
from ovgenai.runtime.tasks.transcription.voice_activity import Span, find_speech
from ovgenai.runtime.tasks.transcription.window import WindowDecoder
from ovgenai.runtime.tasks.transcription.word_timestamps import group_words, token_starts

_SHORTEST = 0.1
"""A window of fewer seconds is not decoded, nor is a silent one: the model would make words up."""
_LONGEST_WORD = 1.4
"""In seconds. The path gives the silence before a word to that word."""


class Transcription:
    """An iterator of the recording's chunks. `result` is set once the last has been read."""

    def __init__(
        self, model: WhisperModel, recording: Recording, config: WhisperGenerationConfig, cancel: threading.Event | None
    ) -> None:
        self._model, self._config, self._metrics = model, config, PerfMetrics(model.load_time)
        self._cancel, self._is_cancelled = cancel, False
        self.seconds, self.language = recording.seconds, model.vocabulary.language(config)
        self.position = 0.0
        """How many of its `seconds` are done."""
        self.result: results.WhisperDecodedResults | None = None
        self._hotwords = model.vocabulary.encode("hotwords", config.hotwords)
        self._earlier = model.vocabulary.encode("initial_prompt", config.initial_prompt)
        self._aligner = model.aligner(config) if config.word_timestamps else None
        self._tokens: list[int] = []
        self._logprob, self._was_cut = 0.0, False
        self._chunks = self._run(recording.blocks())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> WhisperDecodedResultChunk:
        return next(self._chunks)

    def cancel(self) -> None:
        """End after the current step. Any thread may call it."""
        self._is_cancelled = True

    def _has_stopped(self) -> bool:
        return self._is_cancelled or bool(self._cancel and self._cancel.is_set())

    def _run(self, blocks: Iterator[np.ndarray]) -> Iterator[WhisperDecodedResultChunk]:
        family, config, chunks, start = self._model.family, self._config, [], 0
        samples = _topped_up(np.zeros(0, np.float32), blocks, family.window + 1)
        is_timed = config.return_timestamps or len(samples) > family.window  # the next window starts at a timestamp
        decoder = WindowDecoder(self._model, config, self._metrics, is_timed, self._has_stopped)
        while len(samples) >= _SHORTEST * family.rate and not self._has_stopped():
            clip = self._clip(samples[: family.window], is_last=len(samples) <= family.window)
            found, done = self._window(decoder, samples[: clip.length], clip, start / family.rate)
            samples, start = _topped_up(samples[done:], blocks, family.window + 1), start + done
            self.position = start / family.rate
            for chunk in found:
                if not self._has_stopped():
                    chunks.append(chunk)
                    yield chunk
        self._conclude(chunks)

    def _clip(self, samples: np.ndarray, *, is_last: bool) -> Clip:
        if not self._config.vad_filter:
            return Clip(len(samples), [] if is_silent(samples) else [Span(0, len(samples))])
        with self._metrics.timing("voice_activity"):
            return first_clip(find_speech(samples), len(samples), is_last=is_last)

    def _window(
        self, decoder: WindowDecoder, samples: np.ndarray, clip: Clip, offset: float
    ) -> tuple[list[WhisperDecodedResultChunk], int]:
        """Its chunks, and how many of its samples they cover."""
        model, vocabulary, step = self._model, self._model.vocabulary, self._model.family.step
        if not clip.speech:
            return [], len(samples)
        encoded, length = model.encode(samples, self._metrics), -(-len(samples) // step)
        if not (decoded := decoder.read(encoded, vocabulary.opening(self._hotwords, self._earlier), self.language)):
            return [], len(samples)
        self.language = decoded.language
        segments, done = [Segment(0, length, decoded.tokens)], length
        if decoder.is_timed:
            segments, done = split_segments(decoded.tokens, vocabulary.first_time, length)
        segments = [segment for segment in segments if segment.start < length]  # not those in the padding
        tokens = [token for segment in segments for token in segment.tokens]
        self._tokens += tokens
        self._logprob += decoded.mean_logprob * len(tokens)
        self._was_cut |= not decoded.has_ended and done >= length
        self._earlier = self._tokens if self._config.condition_on_prev_tokens and not decoded.is_repetitive else []

        def seconds(sample: int) -> float:
            return round(offset + min(sample, len(samples)) / model.family.rate, 3)

        texts = [[token for token in segment.tokens if token < vocabulary.end] for segment in segments]
        spans = [clip.fitted(segment.start * step, segment.end * step) for segment in segments]
        words = self._words(encoded, texts, length, clip, seconds)
        chunks = [
            WhisperDecodedResultChunk(vocabulary.decode(text), seconds(span.start), seconds(span.end), own)
            for span, text, own in zip(spans, texts, words, strict=True)
        ]
        return [chunk for chunk in chunks if chunk.text.strip()], min(done * step, len(samples))

    def _words(
        self, encoded: np.ndarray, texts: list[list[int]], length: int, clip: Clip, seconds: Callable[[int], float]
    ) -> list[list[WhisperWordTiming]]:
        """Those of each of a window's `texts`."""
        family, vocabulary = self._model.family, self._model.vocabulary
        tokens = [token for text in texts for token in text]
        if not (self._aligner and tokens and self.language):
            return [[] for _ in texts]
        prompt = [vocabulary.start, *vocabulary.instructions(self._config, self.language, is_timed=False)]
        with self._metrics.timing("alignment"):
            smoothing = family.config.count("median_filter_width", 7) | 1
            times = (token_starts(self._aligner, encoded, prompt, tokens, length, smoothing) * family.step).tolist()
        words = []
        for text in texts:
            found = []
            for word, first, spoken, stop in group_words(text, vocabulary, self.language):
                start = max(times[first], times[spoken] - round(_LONGEST_WORD * family.rate))
                start = clip.onset(start, times[spoken])
                found.append(WhisperWordTiming(word, seconds(start), seconds(times[spoken]), text[first:stop]))
            words.append(found)
            times = times[len(text) :]
        return words

    def _conclude(self, chunks: list[WhisperDecodedResultChunk]) -> None:
        self._metrics.record("generate", self._metrics.called)
        reason = GenerationFinishReason.LENGTH if self._was_cut else GenerationFinishReason.STOP
        self.result = results.WhisperDecodedResults(
            texts=["".join(chunk.text for chunk in chunks)],
            token_ids=[self._tokens],
            scores=[self._logprob / max(1, len(self._tokens))],
            finish_reasons=[GenerationFinishReason.NONE if self._has_stopped() else reason],
            language=self.language,
            chunks=chunks if self._config.return_timestamps else None,
            words=[word for chunk in chunks for word in chunk.words] if self._aligner else None,
            perf_metrics=self._metrics,
        )


def _topped_up(samples: np.ndarray, blocks: Iterator[np.ndarray], count: int) -> np.ndarray:
    """At least `count` samples, unless the recording ends."""
    parts, length = [samples], len(samples)
    while length < count and (block := next(blocks, None)) is not None:
        parts.append(block)
        length += len(block)
    return np.concatenate(parts)
