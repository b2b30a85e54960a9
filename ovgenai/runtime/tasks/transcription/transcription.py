"""Long-form transcription: one recording, window by window, without holding all of it in memory."""

import threading
from collections.abc import Iterable, Iterator
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np

from ovgenai.graphs.silero import RATE
from ovgenai.media.audio import Recording, is_silent
from ovgenai.runtime.request.cancellation import AsyncIterable
from ovgenai.runtime.request.config import UNLIMITED
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription import results
from ovgenai.runtime.tasks.transcription.clips import Window, WindowReader
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.language_detection import LanguageDetector, Passage
from ovgenai.runtime.tasks.transcription.model import WhisperModel
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResultChunk, WhisperWordTiming, WindowScores
from ovgenai.runtime.tasks.transcription.segments import Segment, split_segments
from ovgenai.runtime.tasks.transcription.voice_activity import SHORTEST, Span, find_speech
from ovgenai.runtime.tasks.transcription.window import WindowDecoder, WindowResult
from ovgenai.runtime.tasks.transcription.word_timestamps import group_words, token_starts

_SHORTEST = 0.1 * RATE
"""A window of fewer samples is not decoded, nor is a silent one: the model would make words up."""
_SHORTEST_HALVED = 4 * RATE
"""No speech of fewer samples fills the decoder."""
_LONGEST_WORD = 1.4
"""In seconds. The path gives the silence before a word to that word."""


class _Word(NamedTuple):
    text: str
    span: Span
    tokens: list[int]


class _Part(NamedTuple):
    """A chunk, in the samples of its window."""

    span: Span
    tokens: list[int]
    words: list[_Word]


class Transcription(AsyncIterable[WhisperDecodedResultChunk]):
    """An iterator of the recording's chunks. `result` is set once the last has been read."""

    def __init__(
        self, model: WhisperModel, recording: Recording, config: WhisperGenerationConfig, cancel: threading.Event | None
    ) -> None:
        self._model, self._config, self._metrics = model, config, PerfMetrics(model.load_time)
        self._cancel, self._is_cancelled = cancel, False
        self.seconds = recording.seconds
        self.language = model.vocabulary.language(config)
        """The one that was given, or else the first that was spoken."""
        self._detector = None if self.language else LanguageDetector(model, self._metrics)
        self._latest_language = self.language
        self.tracks = recording.tracks
        """The numbers of the sound tracks that are heard."""
        self.position = 0.0
        """How many of its `seconds` are done."""
        self.result: results.WhisperDecodedResults | None = None
        self._hotwords = model.vocabulary.encode("hotwords", config.hotwords)
        self._earlier = model.vocabulary.encode("initial_prompt", config.initial_prompt)
        if config.word_timestamps:
            model.aligner(config)  # for its errors
        self._tokens: list[int] = []
        self._language_start = 0
        """How many of the tokens came before the latest change of language."""
        self._logprob, self._was_cut = 0.0, False
        self._chunks = self._run(recording.blocks())

    def __next__(self) -> WhisperDecodedResultChunk:
        return next(self._chunks)

    def cancel(self) -> None:
        """End after the current step. Any thread may call it."""
        self._is_cancelled = True

    def _has_stopped(self) -> bool:
        return self._is_cancelled or bool(self._cancel and self._cancel.is_set())

    def _run(self, blocks: Iterator[np.ndarray]) -> Iterator[WhisperDecodedResultChunk]:
        family, config, chunks = self._model.family, self._config, []
        reader = WindowReader(blocks, family.window, self._speech, SHORTEST if config.vad_filter else _SHORTEST)
        packs = bool(config.alignment_heads) or not config.return_timestamps  # see `_split`
        while window := reader.next(self._has_stopped, packs=packs):
            is_timed = config.return_timestamps or reader.length > family.window  # windows start at a timestamp
            decoder = WindowDecoder(self._model, config, self._metrics, is_timed, self._has_stopped)
            found, done = self._window(decoder, window)
            reader.done = window.in_recording(Span(0, done)).end
            self.position = reader.done / family.rate
            for chunk in found:
                if not self._has_stopped():
                    chunks.append(chunk)
                    yield chunk
        if not self._has_stopped():
            self.position = reader.length / family.rate
        self._conclude(chunks)

    def _speech(self, samples: np.ndarray) -> list[Span]:
        if not self._config.vad_filter:
            return [Span(0, len(samples))]
        with self._metrics.timing("voice_activity"):
            return find_speech(samples)

    def _window(self, decoder: WindowDecoder, window: Window) -> tuple[list[WhisperDecodedResultChunk], int]:
        """Its chunks, and how many of its samples they cover."""
        vocabulary, step = self._model.vocabulary, self._model.family.step
        if is_silent(window.samples):
            return [], len(window.samples)
        window, encoded, languages = self._first_passage(window)
        samples = window.samples
        length = -(-len(samples) // step)
        has_changed = self._latest_language not in (None, *languages)
        opening = vocabulary.opening(self._hotwords, [] if has_changed else self._earlier)
        if not (decoded := decoder.read(encoded, opening, languages)):
            return [], len(samples)
        segments, done = [Segment(0, length, decoded.tokens)], length
        if decoder.is_timed:
            segments, done = split_segments(decoded.tokens, vocabulary.first_time, length)
        is_cut = not decoded.has_ended and done >= length
        if is_cut and self._config.max_new_tokens == UNLIMITED and len(samples) >= _SHORTEST_HALVED:
            return self._window(decoder, window.first_half())  # its text is more than the decoder holds
        self.language = self.language or decoded.language
        self._latest_language = decoded.language
        if has_changed:
            self._language_start = len(self._tokens)
        segments = [segment for segment in segments if segment.start < length]  # not those in the padding
        tokens = [token for segment in segments for token in segment.tokens]
        self._tokens += tokens
        self._logprob += decoded.mean_logprob * len(tokens)
        self._was_cut |= is_cut
        is_shown = self._config.condition_on_prev_tokens and not decoded.is_repetitive
        self._earlier = self._tokens[self._language_start :] if is_shown else []

        texts = [[token for token in segment.tokens if token < vocabulary.end] for segment in segments]
        spans = [window.fitted(segment.start * step, segment.end * step) for segment in segments]
        splits = self._config.return_timestamps and any(window.clip_before(end).start > start for start, end in spans)
        needs_words = splits or self._config.word_timestamps
        words = self._words(encoded, texts, length, window, decoded.language) if needs_words else None
        parts: Iterable[_Part] = map(_Part, spans, texts, words or repeat([]))
        if splits:
            parts = (each for part in parts for each in _split(part, window))
        chunks = (self._chunk(part, window, decoded) for part in parts)
        return [chunk for chunk in chunks if chunk.text.strip()], min(done * step, len(samples))

    def _first_passage(self, window: Window) -> Passage:
        if self._detector:
            return self._detector.first_passage(window, self._latest_language)
        assert self.language
        return Passage(window, self._model.encode(window.samples, self._metrics), [self.language])

    def _chunk(self, part: _Part, window: Window, decoded: WindowResult) -> WhisperDecodedResultChunk:
        def seconds(span: Span) -> tuple[float, float]:
            start, end = (round(sample / self._model.family.rate, 3) for sample in window.in_recording(span))
            return start, end

        words = [WhisperWordTiming(word.text, *seconds(word.span), word.tokens) for word in part.words]
        return WhisperDecodedResultChunk(
            self._model.vocabulary.decode(part.tokens),
            *seconds(part.span),
            words if self._config.word_timestamps else [],
            token_ids=part.tokens,
            language=decoded.language,
            window=WindowScores(
                seconds(Span(0, 0))[0],
                decoded.temperature,
                decoded.mean_logprob,
                decoded.compression_ratio,
                decoded.no_speech,
            ),
        )

    def _words(
        self, encoded: np.ndarray, texts: list[list[int]], length: int, window: Window, language: str
    ) -> list[list[_Word]]:
        """Those of each of a window's `texts`."""
        family, vocabulary = self._model.family, self._model.vocabulary
        tokens = [token for text in texts for token in text]
        if not tokens:
            return [[] for _ in texts]
        prompt = [vocabulary.start, *vocabulary.instructions(self._config, language, is_timed=False)]
        with self._metrics.timing("alignment"):
            aligner, smoothing = self._model.aligner(self._config), family.config.count("median_filter_width", 7) | 1
            times = (token_starts(aligner, encoded, prompt, tokens, length, smoothing) * family.step).tolist()
        words = []
        for text in texts:
            found = []
            for word, first, spoken, stop in group_words(text, vocabulary, language):
                start = max(times[first], times[spoken] - round(_LONGEST_WORD * family.rate))
                found.append(_Word(word, Span(window.onset(start, times[spoken]), times[spoken]), text[first:stop]))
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
            words=[word for chunk in chunks for word in chunk.words] if self._config.word_timestamps else None,
            perf_metrics=self._metrics,
        )


def _split(part: _Part, window: Window) -> Iterator[_Part]:
    """A segment that runs on past a pause which was cut out is divided there, by the times of its words."""
    groups = [list(words) for _, words in groupby(part.words, lambda word: window.clip_before(word.span.end))]
    for words in groups:
        clip = window.clip_before(words[0].span.end)
        start, end = max(clip.start, part.span.start), min(clip.end, part.span.end)
        span = window.fitted(start, end) if start < end else Span(words[0].span.start, words[-1].span.end)
        yield _Part(span, [token for word in words for token in word.tokens], words)
