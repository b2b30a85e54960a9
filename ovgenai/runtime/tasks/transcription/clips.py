"""Packs the speech that voice activity detection finds into Whisper's windows, and maps their times back."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ovgenai.graphs.silero import RATE
from ovgenai.media.audio import rechunked
from ovgenai.runtime.tasks.transcription.voice_activity import BREATH, Span

_PAUSE = 2 * RATE
"""A longer one is cut out. Whisper would make up words in it, and misplace those after it."""
_LEAD, _TAIL = RATE // 2, RATE // 2
"""What is kept before and after speech, for soft sounds that the detector misses."""
_SLIP = RATE // 2
"""How far a timestamp may reach into the neighbouring speech."""
_OVERLAP = RATE
"""The detector hears so much twice, so that it misses nothing at the edge of a stretch."""


@dataclass(frozen=True)
class Window:
    """Clips of a recording, end to end. Positions count the window's own samples."""

    samples: np.ndarray
    clips: Sequence[Span]
    """In the recording's samples."""
    speech: Sequence[Span]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(clip.end - clip.start for clip in self.clips[:-1])]

    def in_recording(self, span: Span) -> Span:
        first, last = bisect_right(self._starts, span.start) - 1, self._clip_of(span.end)
        start = min(self.clips[first].start + span.start - self._starts[first], self.clips[first].end)
        return Span(
            start, max(start, min(self.clips[last].start + span.end - self._starts[last], self.clips[last].end))
        )

    def clip_before(self, end: int) -> Span:
        """The clip of something that ends there."""
        index = self._clip_of(end)
        return Span(self._starts[index], [*self._starts, len(self.samples)][index + 1])

    def _clip_of(self, end: int) -> int:
        return max(bisect_left(self._starts, end) - 1, 0)

    def spoken(self, part: Span) -> int:
        """How many samples of `part` are speech."""
        return sum(
            min(span.end, part.end) - max(span.start, part.start) for span in self.speech if _overlap(span, part)
        )

    def phrases(self, shortest: float) -> list[Span]:
        """The whole window, divided in the middle of pauses into parts that have `shortest` samples of speech."""
        bounds = [0]
        for before, after in pairwise(self.speech):
            middle = (before.end + after.start) // 2
            if min(self.spoken(Span(bounds[-1], middle)), self.spoken(Span(middle, len(self.samples)))) >= shortest:
                bounds.append(middle)
        return [Span(*pair) for pair in pairwise([*bounds, len(self.samples)])]

    def until(self, end: int) -> "Window":
        """Its first `end` samples."""
        last = self._clip_of(end)
        clips = [*self.clips[:last], Span(self.clips[last].start, self.clips[last].start + end - self._starts[last])]
        speech = [Span(span.start, min(span.end, end)) for span in self.speech if span.start < end]
        return Window(self.samples[:end], clips, speech)

    def first_half(self) -> "Window":
        """Up to the pause that is nearest its middle, or up to the middle if no pause is near."""
        middle = len(self.samples) // 2
        pauses = [phrase.end for phrase in self.phrases(0) if abs(phrase.end - middle) < middle // 2]
        return self.until(min(pauses, key=lambda pause: abs(pause - middle), default=middle))

    def fitted(self, start: int, end: int) -> Span:
        """A segment's times, without the pause that Whisper counts at either end of it."""
        inside = [span for span in self.speech if span.start < end and start < span.end]
        held = [span for span in inside if span.end > start + _SLIP or span.start >= start] or inside
        held = [span for span in held if span.start < end - _SLIP or span.end <= end] or held
        return Span(max(start, held[0].start), min(end, held[-1].end + _TAIL)) if held else Span(start, end)

    def onset(self, start: int, end: int) -> int:
        """A word's start, moved out of a pause."""
        start = max(start, self.clip_before(end).start)
        return next((max(start, span.start) for span in self.speech if span.start < end and start < span.end), start)


class WindowReader:
    """Reads ahead until it has a window's worth of speech. It keeps only the stretches that have some."""

    def __init__(
        self, blocks: Iterator[np.ndarray], size: int, find: Callable[[np.ndarray], list[Span]], shortest: float
    ) -> None:
        """Less than `shortest` samples of speech get no window."""
        self._stretches, self._size, self._find, self._shortest = rechunked(blocks, size), size, find, shortest
        self._kept: list[tuple[Span, np.ndarray]] = []
        self._speech: list[Span] = []
        self.length = 0
        """How many samples have been read."""
        self.done = 0
        """The caller moves it past what it has transcribed."""

    def next(self, has_stopped: Callable[[], bool], *, packs: bool) -> Window | None:
        while sum(end - start for start, end in self._clips()) <= self._size and not has_stopped():
            if (stretch := next(self._stretches, None)) is None:
                break
            self._add(stretch)
        if has_stopped() or not (clips := self._clips()):
            return None
        clips[0] = Span(clips[0].start, min(clips[0].end, clips[0].start + self._size))
        ends = list(accumulate(end - start for start, end in clips))
        clips = clips[: bisect_right(ends, self._size) if packs else 1]
        speech = [
            Span(max(span.start, clip.start) + end - clip.end, min(span.end, clip.end) + end - clip.end)
            for clip, end in zip(clips, ends, strict=False)
            for span in self._speech
            if _overlap(span, clip)
        ]
        return Window(np.concatenate([part for clip in clips for part in self._samples(clip)]), clips, speech)

    def _add(self, stretch: np.ndarray) -> None:
        heard = np.concatenate([*self._samples(Span(self.length - _OVERLAP, self.length)), stretch])
        self._kept.append((Span(self.length, self.length + len(stretch)), stretch))
        self.length += len(stretch)
        self._speech = speech = [span for span in self._speech if span.end + BREATH >= self.done]
        for start, end in (np.add(span, self.length - len(heard)).tolist() for span in self._find(heard)):
            while speech and start - speech[-1].end <= BREATH:
                start, end = min(start, speech[-1].start), max(end, speech.pop().end)
            speech.append(Span(start, end))
        needed = [*self._clips(), Span(self.length - _PAUSE - _OVERLAP, self.length)]
        self._kept = [each for each in self._kept if any(_overlap(each[0], span) for span in needed)]

    def _clips(self) -> list[Span]:
        """Short pauses stay in, and so do those at the recording's ends."""
        clips: list[Span] = []
        for start, end in self._speech:
            if end - max(start, self.done) >= self._shortest:
                if clips and start - clips[-1].end <= _PAUSE - _TAIL:
                    start = clips.pop().start
                else:
                    start = self.done if start - self.done <= 2 * _LEAD else start - _LEAD
                clips.append(Span(start, min(end + _TAIL, self.length)))
        if clips and self.length - clips[-1].end <= _PAUSE - _TAIL:
            clips[-1] = Span(clips[-1].start, self.length)
        return clips

    def _samples(self, span: Span) -> list[np.ndarray]:
        return [
            samples[max(span.start - place.start, 0) : span.end - place.start]
            for place, samples in self._kept
            if _overlap(place, span)
        ]


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end
