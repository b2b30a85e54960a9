"""Clips a window to the speech that voice activity detection found, and fits Whisper's timestamps to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ovgenai.graphs.silero import RATE
from ovgenai.runtime.tasks.transcription.voice_activity import Span

_PAUSE = 2 * RATE
"""A longer one is skipped. Whisper would make up words in it, and misplace those after it."""
_LEAD, _TAIL = RATE // 2, RATE // 2
"""What is kept before and after speech, for soft sounds that the detector misses."""
_SLIP = RATE // 2
"""How far a timestamp may reach into the neighbouring speech."""


@dataclass(frozen=True)
class Clip:
    length: int
    """Of the window's first samples."""
    speech: Sequence[Span]
    """Without any, it is skipped."""

    def fitted(self, start: int, end: int) -> Span:
        """A segment's times, without the pause that Whisper counts at either end of it."""
        inside = [span for span in self.speech if span.start < end and start < span.end]
        held = [span for span in inside if span.end > start + _SLIP or span.start >= start] or inside
        held = [span for span in held if span.start < end - _SLIP or span.end <= end] or held
        return Span(max(start, held[0].start), min(end, held[-1].end + _TAIL)) if held else Span(start, end)

    def onset(self, start: int, end: int) -> int:
        """A word's start, moved out of a pause."""
        return next((max(start, span.start) for span in self.speech if span.start < end and start < span.end), start)


def first_clip(speech: Sequence[Span], length: int, *, is_last: bool) -> Clip:
    """Up to the first speech if that is far off, or else up to the first long pause."""
    if not speech:
        return Clip(length if is_last else length - min(_LEAD, length // 2), ())  # speech may be just beginning
    if speech[0].start > 2 * _LEAD:
        return Clip(speech[0].start - _LEAD, ())
    followers = [*(span.start for span in speech[1:]), length]
    for count, (span, following) in enumerate(zip(speech, followers, strict=True), 1):
        if following - span.end > _PAUSE:
            return Clip(span.end + _TAIL, speech[:count])
    return Clip(length, speech)
