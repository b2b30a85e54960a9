"""Long-form transcription: one recording, a batch of windows at a time, without holding all of it in memory."""

import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np

from ovgenai.graphs.silero import RATE
from ovgenai.media.audio import Recording, is_silent
from ovgenai.runtime.request.cancellation import AsyncIterable, CancelEvent
from ovgenai.runtime.request.config import UNLIMITED
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription.decoding import Segment, WindowDecoder, WindowResult, split_segments
from ovgenai.runtime.tasks.transcription.interface import (
    WhisperDecodedResultChunk,
    WhisperDecodedResults,
    WhisperGenerationConfig,
    WhisperWordTiming,
    WindowScores,
)
from ovgenai.runtime.tasks.transcription.language_detection import LanguageDetector, Passage
from ovgenai.runtime.tasks.transcription.model import WhisperModel
from ovgenai.runtime.tasks.transcription.voice_activity import SHORTEST, Interval, find_speech
from ovgenai.runtime.tasks.transcription.windows import AudioWindow, WindowReader
from ovgenai.runtime.tasks.transcription.word_timestamps import group_words, token_starts

_SHORTEST = 0.1 * RATE
"""A window of fewer samples is not decoded, nor is a silent one: the model would make words up."""
_SHORTEST_HALVED = 4 * RATE
"""No speech of fewer samples fills the decoder."""
_SHORTEST_MISSED = 1.5 * RATE
"""So much speech after a window's last timestamp was missed, and not just timed badly."""
_LONGEST_WORD = 1.4
"""The longest word, in seconds. The path gives the silence before a word to that word."""


class _TimedWord(NamedTuple):
    text: str
    span: Interval
    tokens: list[int]


class _TimedText(NamedTuple):
    """A chunk, in the samples of its window."""

    span: Interval
    tokens: list[int]
    words: list[_TimedWord]


@dataclass(eq=False)
class _Pending:
    """A window that waits to be decoded."""

    window: AudioWindow
    passage: Passage
    """The start of the window, which is decoded next. What its text leaves over waits in turn."""


@dataclass(eq=False)
class _Decoded:
    """The text of a window, which waits for that of the windows before it."""

    result: WindowResult
    tokens: list[int]
    chunks: list[WhisperDecodedResultChunk]
    end: int
    """The sample of the recording that the text reaches."""
    is_cut: bool


class Transcription(AsyncIterable[WhisperDecodedResultChunk]):
    """An iterator of the recording's chunks. `result` is set once the last has been read."""

    def __init__(
        self, model: WhisperModel, recording: Recording, config: WhisperGenerationConfig, cancel: threading.Event | None
    ) -> None:
        self._model = model
        self._config = config
        self._metrics = PerfMetrics(model.load_time)
        self._cancel = CancelEvent(cancel)
        self.seconds = recording.seconds
        self.language = model.vocabulary.language(config)
        """The language that was given, or else the first that was spoken."""
        self._detector = None if self.language else LanguageDetector(model, self._metrics)
        self._latest_language = self.language
        self.tracks = recording.tracks
        """The numbers of the sound tracks that are heard."""
        self.position = 0.0
        """How many of the recording's `seconds` are done."""
        self.result: WhisperDecodedResults | None = None
        self._hotwords = model.vocabulary.encode("hotwords", config.hotwords)
        self._earlier = model.vocabulary.encode("initial_prompt", config.initial_prompt)
        if config.word_timestamps:
            model.aligner(config)  # for its errors
        is_long = recording.seconds * model.family.rate > model.family.window
        can_batch = is_long and config.vad_filter and not config.condition_on_prev_tokens
        self._batch_size = min(config.batch_size, model.max_batch) if can_batch else 1
        self._shortest = SHORTEST if config.vad_filter else _SHORTEST
        self._reader = WindowReader(recording.blocks(), model.family.window, self._speech, self._shortest)
        self._queue: list[_Pending | _Decoded] = []
        """The windows that were read and not yet given out, in the recording's order."""
        self._has_text = False
        self._tokens: list[int] = []
        self._language_start = 0
        """How many of the tokens came before the latest change of language."""
        self._logprob = 0.0
        self._was_cut = False
        self._given: list[WhisperDecodedResultChunk] = []
        self._chunks = self._run()

    def __next__(self) -> WhisperDecodedResultChunk:
        return next(self._chunks)

    def cancel(self) -> None:
        """End the request after the current step. Any thread may call this."""
        self._cancel.set()

    def close(self) -> None:
        """Read no further, and set `result` from the chunks so far."""
        self._chunks.close()
        if self.result is None:
            self._conclude(GenerationFinishReason.NONE)

    def _run(self) -> Generator[WhisperDecodedResultChunk, None, None]:
        rate = self._model.family.rate
        while self._fill_queue():
            self._decode_queue()
            while self._queue and isinstance(decoded := self._queue[0], _Decoded) and not self._cancel.is_set():
                del self._queue[0]
                self._record(decoded)
                for chunk in decoded.chunks:
                    if not self._cancel.is_set():
                        self._given.append(chunk)
                        yield chunk
        if self._cancel.is_set():
            self._conclude(GenerationFinishReason.NONE)
        else:
            self.position = self._reader.length / rate
            self._conclude(GenerationFinishReason.LENGTH if self._was_cut else GenerationFinishReason.STOP)

    def _speech(self, samples: np.ndarray) -> list[Interval]:
        if not self._config.vad_filter:
            return [Interval(0, len(samples))]
        with self._metrics.timing("voice_activity"):
            return find_speech(samples)

    def _pending(self) -> list[_Pending]:
        return [entry for entry in self._queue if isinstance(entry, _Pending)]

    def _fill_queue(self) -> bool:
        """Read and encode windows until a batch is ready. Returns whether there is any to decode.

        The first text is decoded alone: it has the initial prompt, and a stream starts sooner.
        """
        config = self._config
        packs = bool(config.alignment_heads) or not config.return_timestamps  # see `_split`
        size = self._batch_size if self._has_text else 1
        while len(self._pending()) < size and not self._next_must_wait():
            window = self._reader.next(self._cancel, packs=packs, cuts_at_pauses=self._batch_size > 1)
            if window is None:
                break
            if not is_silent(window.samples):
                passage = self._first_passage(window)
                window = passage.window
                self._queue.append(_Pending(window, passage))
            self._reader.done = window.clips[-1].end
        return bool(self._queue) and not self._cancel.is_set()

    def _next_must_wait(self) -> bool:
        """Whether the last window's text must first settle where the next one starts, or in which language."""
        last = self._queue[-1] if self._queue else None
        return isinstance(last, _Pending) and (last.window.ends_in_speech or len(last.passage.languages) > 1)

    def _first_passage(self, window: AudioWindow) -> Passage:
        if self._detector is None:
            assert self.language
            return self._passage(window, self.language)
        before = self._latest_language
        if self._queue:
            last = self._queue[-1]
            before = last.passage.languages[0] if isinstance(last, _Pending) else last.result.language
        return self._detector.first_passage(window, before)

    def _passage(self, window: AudioWindow, language: str) -> Passage:
        return Passage(window, self._model.encode(window.samples, self._metrics), [language])

    def _decode_queue(self) -> None:
        """Decode the pending windows as one batch, and put what each gives in its place."""
        batch = self._pending()
        is_timed = self._config.return_timestamps or self._reader.length > self._model.family.window
        decoder = WindowDecoder(self._model, self._config, self._metrics, is_timed, self._cancel, self._batch_size > 1)
        has_changed = self._latest_language not in (None, *batch[0].passage.languages)
        opening = self._model.vocabulary.opening(self._hotwords, [] if has_changed else self._earlier)
        results = decoder.decode([pending.passage for pending in batch], opening)
        for pending, result in zip(batch, results, strict=True):
            if self._cancel.is_set():
                return
            index = self._queue.index(pending)
            self._queue[index : index + 1] = self._in_place_of(pending, result, is_timed=is_timed)

    def _in_place_of(
        self, pending: _Pending, result: WindowResult | None, *, is_timed: bool
    ) -> list[_Pending | _Decoded]:
        """A window's text, if it has any, and then the part of the window that must be decoded again."""
        step = self._model.family.step
        window = pending.passage.window
        if result is None:
            return self._rest(pending, len(window.samples), pending.passage.languages[0])
        length = -(-len(window.samples) // step)
        segments = [Segment(0, length, result.tokens)]
        done = length
        if is_timed:
            segments, done = split_segments(result.tokens, self._model.vocabulary.first_time, length)
        is_cut = not result.has_ended and done >= length
        if is_cut and self._config.max_new_tokens == UNLIMITED and len(window.samples) >= _SHORTEST_HALVED:
            # Its text is more than the decoder holds.
            return [_Pending(pending.window, self._passage(window.first_half(), result.language))]
        segments = [segment for segment in segments if segment.start < length]  # not those in the padding
        tokens = [token for segment in segments for token in segment.tokens]
        chunks = self._chunks_of(segments, length, pending.passage, result)
        covered = min(done * step, len(window.samples))
        if self._batch_size > 1 and is_timed and result.has_ended and segments:
            covered = _resumption(window, covered, segments[-1].end * step)
        decoded = _Decoded(result, tokens, chunks, window.in_recording(Interval(0, covered)).end, is_cut)
        return [decoded, *self._rest(pending, covered, result.language)]

    def _rest(self, pending: _Pending, covered: int, language: str) -> list[_Pending | _Decoded]:
        """What is left of a window after `covered` samples. The last window's goes back to the reader."""
        window = pending.window
        if self._reader.can_return_to(window):
            self._reader.done = window.in_recording(Interval(0, covered)).end
            return []
        if window.spoken(Interval(covered, len(window.samples))) < self._shortest:
            return []
        rest = window.after(covered)
        return [] if is_silent(rest.samples) else [_Pending(rest, self._passage(rest, language))]

    def _record(self, decoded: _Decoded) -> None:
        """Add the next window's text to the running totals, and to what later windows are shown."""
        result = decoded.result
        if self._latest_language not in (None, result.language):
            self._language_start = len(self._tokens)
        self.language = self.language or result.language
        self._latest_language = result.language
        self.position = decoded.end / self._model.family.rate
        self._has_text = True
        self._tokens += decoded.tokens
        self._logprob += result.mean_logprob * len(decoded.tokens)
        self._was_cut |= decoded.is_cut
        is_shown = self._config.condition_on_prev_tokens and not result.is_repetitive
        self._earlier = self._tokens[self._language_start :] if is_shown else []

    def _chunks_of(
        self, segments: list[Segment], length: int, passage: Passage, result: WindowResult
    ) -> list[WhisperDecodedResultChunk]:
        window = passage.window
        step = self._model.family.step
        texts = [[token for token in segment.tokens if token < self._model.vocabulary.end] for segment in segments]
        spans = [window.fitted(segment.start * step, segment.end * step) for segment in segments]
        splits = self._config.return_timestamps and any(window.clip_before(end).start > start for start, end in spans)
        needs_words = splits or self._config.word_timestamps
        words = self._words(passage.encoded, texts, length, window, result.language) if needs_words else None
        parts: Iterable[_TimedText] = map(_TimedText, spans, texts, words or repeat([]))
        if splits:
            parts = (each for part in parts for each in _split(part, window))
        chunks = (self._chunk(part, window, result) for part in parts)
        return [chunk for chunk in chunks if chunk.text.strip()]

    def _chunk(self, part: _TimedText, window: AudioWindow, decoded: WindowResult) -> WhisperDecodedResultChunk:
        def seconds(span: Interval) -> tuple[float, float]:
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
                seconds(Interval(0, 0))[0],
                decoded.temperature,
                decoded.mean_logprob,
                decoded.compression_ratio,
                decoded.no_speech,
            ),
        )

    def _words(
        self, encoded: np.ndarray, texts: list[list[int]], length: int, window: AudioWindow, language: str
    ) -> list[list[_TimedWord]]:
        """The words of each of a window's `texts`."""
        family = self._model.family
        vocabulary = self._model.vocabulary
        tokens = [token for text in texts for token in text]
        if not tokens:
            return [[] for _ in texts]
        prompt = [vocabulary.start, *vocabulary.instructions(self._config, language, is_timed=False)]
        with self._metrics.timing("alignment"):
            aligner = self._model.aligner(self._config)
            smoothing = family.config.count("median_filter_width", 7) | 1
            times = (token_starts(aligner, encoded, prompt, tokens, length, smoothing) * family.step).tolist()
        words = []
        for text in texts:
            found = []
            for word, first, spoken, stop in group_words(text, vocabulary, language):
                start = max(times[first], times[spoken] - round(_LONGEST_WORD * family.rate))
                found.append(
                    _TimedWord(word, Interval(window.onset(start, times[spoken]), times[spoken]), text[first:stop])
                )
            words.append(found)
            times = times[len(text) :]
        return words

    def _conclude(self, reason: GenerationFinishReason) -> None:
        chunks = self._given
        self._metrics.record("generate", self._metrics.called)
        self.result = WhisperDecodedResults(
            texts=["".join(chunk.text for chunk in chunks)],
            token_ids=[self._tokens],
            scores=[self._logprob / max(1, len(self._tokens))],
            finish_reasons=[reason],
            language=self.language,
            chunks=chunks if self._config.return_timestamps else None,
            words=[word for chunk in chunks for word in chunk.words] if self._config.word_timestamps else None,
            perf_metrics=self._metrics,
        )


def _resumption(window: AudioWindow, covered: int, last_time: int) -> int:
    """Where decoding goes on in a batched window. Whisper may end a full window early, as if no more were said."""
    if last_time and window.spoken(Interval(last_time, len(window.samples))) >= _SHORTEST_MISSED:
        covered = min(covered, last_time)
    return window.resumption(covered)


def _split(part: _TimedText, window: AudioWindow) -> Iterator[_TimedText]:
    """A segment that runs on past a pause which was cut out is divided there, by the times of its words."""
    groups = [list(words) for _, words in groupby(part.words, lambda word: window.clip_before(word.span.end))]
    for words in groups:
        clip = window.clip_before(words[0].span.end)
        start = max(clip.start, part.span.start)
        end = min(clip.end, part.span.end)
        span = window.fitted(start, end) if start < end else Interval(words[0].span.start, words[-1].span.end)
        yield _TimedText(span, [token for word in words for token in word.tokens], words)
