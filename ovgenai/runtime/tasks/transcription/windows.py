"""Packs the speech that voice activity detection finds into Whisper's windows, and maps their times back."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ovgenai.graphs.silero import RATE
from ovgenai.media.audio import rechunked
from ovgenai.runtime.tasks.transcription.voice_activity import BREATH, Interval

_PAUSE = 2 * RATE
"""A longer pause is cut out. Whisper would make up words in it, and misplace those after it."""
_LEAD = _TAIL = RATE // 2
"""What is kept before and after speech, for soft sounds that the detector misses."""
_SLIP = RATE // 2
"""How far a timestamp may reach into the neighbouring speech."""
_OVERLAP = RATE
"""The detector hears so much twice, so that it misses nothing at the edge of a stretch."""


@dataclass(frozen=True)
class AudioWindow:
    """Clips of a recording, end to end. Positions count the window's own samples."""

    samples: np.ndarray
    clips: Sequence[Interval]
    """In the recording's samples."""
    speech: Sequence[Interval]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(clip.end - clip.start for clip in self.clips[:-1])]

    def in_recording(self, span: Interval) -> Interval:
        first = bisect_right(self._starts, span.start) - 1
        last = self._clip_of(span.end)
        start = min(self.clips[first].start + span.start - self._starts[first], self.clips[first].end)
        return Interval(
            start, max(start, min(self.clips[last].start + span.end - self._starts[last], self.clips[last].end))
        )

    def clip_before(self, end: int) -> Interval:
        """The clip of something that ends there."""
        index = self._clip_of(end)
        return Interval(self._starts[index], [*self._starts, len(self.samples)][index + 1])

    def _clip_of(self, end: int) -> int:
        return max(bisect_left(self._starts, end) - 1, 0)

    def spoken(self, part: Interval) -> int:
        """How many samples of `part` are speech."""
        return sum(
            min(span.end, part.end) - max(span.start, part.start) for span in self.speech if _overlap(span, part)
        )

    def phrases(self, shortest: float) -> list[Interval]:
        """The whole window, divided in the middle of pauses into parts that have `shortest` samples of speech."""
        bounds = [0]
        for before, after in pairwise(self.speech):
            middle = (before.end + after.start) // 2
            if (
                min(self.spoken(Interval(bounds[-1], middle)), self.spoken(Interval(middle, len(self.samples))))
                >= shortest
            ):
                bounds.append(middle)
        return [Interval(*pair) for pair in pairwise([*bounds, len(self.samples)])]

    def until(self, end: int) -> "AudioWindow":
        """The window's first `end` samples."""
        last = self._clip_of(end)
        clips = [
            *self.clips[:last],
            Interval(self.clips[last].start, self.clips[last].start + end - self._starts[last]),
        ]
        speech = [Interval(span.start, min(span.end, end)) for span in self.speech if span.start < end]
        return AudioWindow(self.samples[:end], clips, speech)

    def after(self, start: int) -> "AudioWindow":
        """The window without its first `start` samples."""
        first = bisect_right(self._starts, start) - 1
        clip = self.clips[first]
        clips = [Interval(clip.start + start - self._starts[first], clip.end), *self.clips[first + 1 :]]
        speech = [Interval(max(span.start - start, 0), span.end - start) for span in self.speech if span.end > start]
        return AudioWindow(self.samples[start:], clips, speech)

    @property
    def ends_in_speech(self) -> bool:
        return any(span.end >= len(self.samples) for span in self.speech)

    def last_onset(self) -> int:
        """The latest sample at which a whole segment can start. It is 0 if the speech runs on past the window."""
        return 0 if self.ends_in_speech or not self.speech else max(0, self.speech[-1].end - _SLIP)

    def resumption(self, end: int) -> int:
        """Where to go on after a text that ends at `end`: in the pause, if that timestamp slipped into speech."""
        for before, after in pairwise(self.speech):
            if after.start - _LEAD < end <= after.start + _SLIP and end < after.end:
                return min(end, max(after.start - _LEAD, (before.end + after.start) // 2))
        return end

    def first_half(self) -> "AudioWindow":
        """The window up to the pause that is nearest its middle, or up to the middle if no pause is near."""
        middle = len(self.samples) // 2
        pauses = [phrase.end for phrase in self.phrases(0) if abs(phrase.end - middle) < middle // 2]
        return self.until(min(pauses, key=lambda pause: abs(pause - middle), default=middle))

    def fitted(self, start: int, end: int) -> Interval:
        """A segment's times, without the pause that Whisper counts at either end of it."""
        inside = [span for span in self.speech if span.start < end and start < span.end]
        held = [span for span in inside if span.end > start + _SLIP or span.start >= start] or inside
        held = [span for span in held if span.start < end - _SLIP or span.end <= end] or held
        return Interval(max(start, held[0].start), min(end, held[-1].end + _TAIL)) if held else Interval(start, end)

    def onset(self, start: int, end: int) -> int:
        """A word's start, moved out of a pause."""
        start = max(start, self.clip_before(end).start)
        return next((max(start, span.start) for span in self.speech if span.start < end and start < span.end), start)


class WindowReader:
    """Reads ahead until it has a window's worth of speech. It keeps only the stretches that have some."""

    def __init__(
        self, blocks: Iterator[np.ndarray], size: int, find: Callable[[np.ndarray], list[Interval]], shortest: float
    ) -> None:
        """Less than `shortest` samples of speech get no window."""
        self._stretches = rechunked(blocks, size)
        self._size = size
        self._find = find
        self._shortest = shortest
        self._kept: list[tuple[Interval, np.ndarray]] = []
        self._speech: list[Interval] = []
        self._kept_from = 0
        """Speech before this sample may have been dropped."""
        self.length = 0
        """How many samples have been read."""
        self.done = 0
        """Where the next window starts. The caller moves it, at most to the end of the last window."""

    def next(self, cancel: threading.Event, *, packs: bool, cuts_at_pauses: bool) -> AudioWindow | None:
        """The window from `done` on. Only with `packs` has it several clips; with `cuts_at_pauses` also part of one."""
        while _length(self._clips()) <= self._size and not cancel.is_set():
            if (stretch := next(self._stretches, None)) is None:
                break
            self._add(stretch)
        if cancel.is_set() or not (clips := self._clips()):
            return None
        clips = clips if packs else clips[:1]
        if cuts_at_pauses:
            clips = self._until_pause(clips)
        clips[0] = Interval(clips[0].start, min(clips[0].end, clips[0].start + self._size))
        ends = list(accumulate(end - start for start, end in clips))
        clips = clips[: bisect_right(ends, self._size)]
        speech = [
            Interval(max(span.start, clip.start) + end - clip.end, min(span.end, clip.end) + end - clip.end)
            for clip, end in zip(clips, ends, strict=False)
            for span in self._speech
            if _overlap(span, clip)
        ]
        return AudioWindow(np.concatenate([part for clip in clips for part in self._samples(clip)]), clips, speech)

    def can_return_to(self, window: AudioWindow) -> bool:
        """Whether `done` may move back into the window: it ends there, and none of its speech has been dropped."""
        return window.clips[-1].end == self.done and window.clips[0].start >= self._kept_from

    def _until_pause(self, clips: list[Interval]) -> list[Interval]:
        """The clips up to the last pause in the second half of a window. They stay whole if they fit, or have none."""
        if _length(clips) > self._size:
            for before, after in reversed(list(pairwise(self._speech))):
                cut = min(before.end + _TAIL, (before.end + after.start) // 2)
                kept = [Interval(clip.start, min(clip.end, cut)) for clip in clips if clip.start < cut]
                if self._size // 2 <= _length(kept) <= self._size:
                    return kept
        return clips

    def _add(self, stretch: np.ndarray) -> None:
        heard = np.concatenate([*self._samples(Interval(self.length - _OVERLAP, self.length)), stretch])
        self._kept.append((Interval(self.length, self.length + len(stretch)), stretch))
        self.length += len(stretch)
        self._kept_from = self.done
        self._speech = speech = [span for span in self._speech if span.end + BREATH >= self.done]
        for start, end in (np.add(span, self.length - len(heard)).tolist() for span in self._find(heard)):
            while speech and start - speech[-1].end <= BREATH:
                earlier = speech.pop()
                start = min(start, earlier.start)
                end = max(end, earlier.end)
            speech.append(Interval(start, end))
        needed = [*self._clips(), Interval(self.length - _PAUSE - _OVERLAP, self.length)]
        self._kept = [each for each in self._kept if any(_overlap(each[0], span) for span in needed)]

    def _clips(self) -> list[Interval]:
        """The clips that are left. Short pauses stay in, and so do those at the recording's ends."""
        clips: list[Interval] = []
        for start, end in self._speech:
            if end - max(start, self.done) >= self._shortest:
                if clips and start - clips[-1].end <= _PAUSE - _TAIL:
                    start = clips.pop().start
                else:
                    start = self.done if start - self.done <= 2 * _LEAD else start - _LEAD
                clips.append(Interval(start, min(end + _TAIL, self.length)))
        if clips and self.length - clips[-1].end <= _PAUSE - _TAIL:
            clips[-1] = Interval(clips[-1].start, self.length)
        return clips

    def _samples(self, span: Interval) -> list[np.ndarray]:
        return [
            samples[max(span.start - place.start, 0) : span.end - place.start]
            for place, samples in self._kept
            if _overlap(place, span)
        ]


def _length(clips: Sequence[Interval]) -> int:
    return sum(end - start for start, end in clips)


def _overlap(first: Interval, second: Interval) -> bool:
    return first.start < second.end and second.start < first.end
