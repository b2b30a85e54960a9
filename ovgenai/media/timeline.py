"""Puts a file's audio at its real times, past gaps and damage."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from ovgenai.media.container import decode, packets

_JITTER, _RESTART = 0.1, 1.0
"""Seconds by which audio may be late before that is a gap, and early before its clock has started again."""
_MOST_SILENCE = 24 * 3600
"""In all gaps together. Beyond that the timestamps are wrong."""
_UNTIMED = ("mp3", "aac", "loas", "ac3", "eac3", "dts")
"""Formats that are a bare series of frames, so that only the bytes tell how much was lost."""
_SKIPPING = ("ogg", "matroska,webm")
"""Formats in which FFmpeg passes over damage without an error."""
_STRAY_BYTES = 2048
"""More than a container's own structure takes between two packets."""
_NOTICED = 3.0
"""Seconds after a gap within which the damage that caused it comes to light."""


class Faults(NamedTuple):
    """The lists hold places, in seconds."""

    damage: list[float]
    gaps: list[float]
    """Those that the file was recorded with."""
    jumps: list[float]
    lost: float
    """Seconds of audio that damage took."""


class Timeline:
    """Yields a stream's frames, and between them the seconds of each silence. Time 0 is where a player starts."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        self._origin = (container.start_time or 0) / av.time_base
        self.position = self.read = 0.0
        """Seconds in all, and of decoded audio."""
        self._damage: list[float] = []
        self._jumps: list[float] = []
        self._gaps: list[tuple[float, float]] = []
        self._bytes = self._packets = 0
        """Of what was decoded."""
        self._stray, self._undecoded = 0, 0.0
        """The damage since the last frame: bytes in an untimed format, and seconds in the others."""

    def __iter__(self) -> Iterator[av.AudioFrame | float]:
        is_untimed = self._container.format.name in _UNTIMED
        for packet in self._without_tags() if is_untimed else self._own_packets():
            if (frames := decode(packet)) is None:
                self._damage.append(self.position)
                self._stray += packet.size * is_untimed
                self._undecoded += float((packet.duration or 0) * (packet.time_base or 0)) * (not is_untimed)
            for frame in frames or ():
                if gap := self._lost_bytes() if is_untimed else self._gap_before(frame.time):
                    if self.read:
                        self._gaps.append((self.position, gap))
                    self.position += gap
                    yield gap
                seconds = frame.samples / frame.sample_rate
                self.position, self.read = self.position + seconds, self.read + seconds
                self._stray, self._undecoded, frame.pts = 0, 0.0, None
                yield frame
            if frames and packet.size <= self._largest_frame():
                self._bytes, self._packets = self._bytes + packet.size, self._packets + 1

    def faults(self) -> Faults:
        """Once it has been read to its end."""
        damage, gaps, lost = list(self._damage), [], self._undecoded + self._lost_bytes()
        for start, gap in self._gaps:
            near = slice(*(bisect_left(self._damage, time) for time in (start - _RESTART, start + gap + _NOTICED)))
            if near.start < near.stop or self._container.format.name == "flac":  # which has no gaps of its own
                damage[near] = [min(time, start) for time in damage[near]]
                damage.append(start)
                lost += gap
            elif gap > _RESTART:
                gaps.append(start)
        return Faults(damage, gaps, self._jumps, lost)

    def _gap_before(self, time: float | None) -> float:
        gap = 0.0 if time is None else time - self._origin - self.position
        if is_wild := self.position - self.read + gap > _MOST_SILENCE:
            self._jumps.append(self.position)
        if is_wild or gap < -_RESTART:
            self._origin += gap
            return 0.0
        return gap if gap > _JITTER else 0.0

    def _lost_bytes(self) -> float:
        """In seconds, at the bit rate so far."""
        return self._stray * self.read / self._bytes if self._bytes else 0.0

    def _largest_frame(self) -> float:
        return max(_STRAY_BYTES, 4 * self._bytes / self._packets) if self._packets else float("inf")

    def _own_packets(self) -> Iterator[Any]:
        held, unused = 0, None
        for packet in packets(self._container):
            if self._container.format.name in _SKIPPING and packet.pos is not None and packet.size:
                if unused is not None and packet.pos - held > unused + _STRAY_BYTES:
                    self._damage.append(self.position)
                unused, held = max(unused or 0, packet.pos - held), held + packet.size
            if packet.stream.index == self._stream.index:
                yield packet

    def _without_tags(self) -> Iterator[Any]:
        """FFmpeg takes the tags between joined files for audio, and puts stray bytes into the next frame's packet."""
        tag_end = end = 0
        for packet in packets(self._container, self._stream):
            if packet.size:
                start, data = max(packet.pos or 0, 0), bytes(packet)
                passed, end = max(start - max(end, tag_end), 0) if end else 0, start + packet.size
                if size := _tag_end(data):
                    tag_end = start + size
                    self._damage.append(self.position)
                if start < tag_end:
                    continue
                if passed or packet.size > self._largest_frame():
                    self._damage.append(self.position)
                    self._stray += passed
                    if packet.size > self._largest_frame():
                        self._stray += len(data.rstrip(b"\0"))  # zeros at the very end are padding
                        continue
            yield packet


def _tag_end(data: bytes) -> int:
    """Where an ID3v2 or APE tag that begins in `data` ends, or 0."""
    for version in (b"ID3\2\0", b"ID3\3\0", b"ID3\4\0"):
        if (start := data.find(version)) >= 0 and max(size := data[start + 6 : start + 10], default=128) < 128:
            return start + 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(size)))
    start = data.find(b"APETAGEX")
    is_header = start >= 0 and int.from_bytes(data[start + 20 : start + 24], "little") >> 29 & 1
    return start + 32 + int.from_bytes(data[start + 12 : start + 16], "little") if is_header else 0
