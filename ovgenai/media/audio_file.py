"""Decodes the sound tracks of an audio or video file, and puts the audio at its real times, past gaps and damage."""

import os
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import av
from av.stream import Disposition

from ovgenai.errors import InputError
from ovgenai.media.container import FileSource, check_readable, check_whole, decode, open_file, opened, packets, warn_of
from ovgenai.media.tracks import Track

_JITTER = 0.1
"""Seconds by which audio may be late before that is a gap."""
_RESTART = 1.0
"""Seconds by which audio may be early before its clock has started again."""
_MOST_SILENCE = 24 * 3600
"""The most seconds of silence in all gaps together. Beyond that the timestamps are wrong."""
_UNTIMED = ("mp3", "aac", "loas", "ac3", "eac3", "dts")
"""Formats that are a bare series of frames, so that only the bytes tell how much was lost."""
_SKIPPING = ("ogg", "matroska,webm")
"""Formats in which FFmpeg passes over damage without an error."""
_STRAY_BYTES = 2048
"""A container's own structure takes fewer bytes than this between two packets."""
_NOTICED = 3.0
"""Seconds after a gap within which the damage that caused it comes to light."""


class Faults(NamedTuple):
    """The lists hold places, in seconds."""

    damage: list[float]
    gaps: list[float]
    """The gaps that the file was recorded with."""
    jumps: list[float]
    lost: float
    """Seconds of audio that damage took."""


class Timeline:
    """Yields a stream's frames, and between them the seconds of each silence. Time 0 is where a player starts."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container = container
        self._stream = stream
        self._origin = (container.start_time or 0) / av.time_base
        self.position = self.read = 0.0
        """Seconds in all, and of decoded audio."""
        self._damage: list[float] = []
        self._jumps: list[float] = []
        self._gaps: list[tuple[float, float]] = []
        self._bytes = self._packets = 0
        """The bytes and the packets that were decoded."""
        self._stray = 0
        """The damaged bytes since the last frame, in an untimed format."""
        self._undecoded = 0.0
        """The damaged seconds since the last frame, in other formats."""

    def __iter__(self) -> Iterator[av.AudioFrame | float]:
        is_untimed = self._container.format.name in _UNTIMED
        for packet in self._without_tags() if is_untimed else self._own_packets():
            frames = decode(packet)
            if frames is None:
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
                self.position = self.position + seconds
                self.read = self.read + seconds
                self._stray = 0
                self._undecoded = 0.0
                frame.pts = None
                yield frame
            if frames and packet.size <= self._largest_frame():
                self._bytes = self._bytes + packet.size
                self._packets = self._packets + 1

    def faults(self) -> Faults:
        """The track's faults, once it has been read to its end."""
        damage = list(self._damage)
        gaps = []
        lost = self._undecoded + self._lost_bytes()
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
        """The length of the stray bytes in seconds, at the bit rate so far."""
        return self._stray * self.read / self._bytes if self._bytes else 0.0

    def _largest_frame(self) -> float:
        return max(_STRAY_BYTES, 4 * self._bytes / self._packets) if self._packets else float("inf")

    def _own_packets(self) -> Iterator[Any]:
        held = 0
        unused = None
        for packet in packets(self._container):
            if self._container.format.name in _SKIPPING and packet.pos is not None and packet.size:
                if unused is not None and packet.pos - held > unused + _STRAY_BYTES:
                    self._damage.append(self.position)
                unused = max(unused or 0, packet.pos - held)
                held = held + packet.size
            if packet.stream.index == self._stream.index:
                yield packet

    def _without_tags(self) -> Iterator[Any]:
        """The stream's packets without tags and stray bytes.

        FFmpeg takes the tags between joined files for audio, and puts stray bytes into the next frame's packet.
        """
        tag_end = end = 0
        for packet in packets(self._container, self._stream):
            if packet.size:
                start = max(packet.pos or 0, 0)
                data = bytes(packet)
                passed = max(start - max(end, tag_end), 0) if end else 0
                end = start + packet.size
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
        start = data.find(version)
        size = data[start + 6 : start + 10]
        if start >= 0 and max(size, default=128) < 128:
            return start + 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(size)))
    start = data.find(b"APETAGEX")
    is_header = start >= 0 and int.from_bytes(data[start + 20 : start + 24], "little") >> 29 & 1
    return start + 32 + int.from_bytes(data[start + 12 : start + 16], "little") if is_header else 0


_UNSTATED = 0x7F00_0000
"""The WAV size that counts as unstated. Programs that write a WAV to a pipe give it a size beyond this."""
_ESTIMATED = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
"""Formats whose length FFmpeg may guess from the bit rate."""
_LONG_PROBE = {"analyzeduration": str(3600 * av.time_base), "probesize": str(256 << 20)}
"""FFmpeg's options for a long probe. In MPEG and FLV files it finds audio that starts late only if it looks this far.
"""
_LONGEST_MP3_FRAME = 2881
_EXTRA = (
    Disposition.comment
    | Disposition.dub
    | Disposition.karaoke
    | Disposition.visual_impaired
    | Disposition.hearing_impaired
    | Disposition.descriptions
)
_NO_LANGUAGE = ("und", "unk", "mul", "mis", "zxx")


@contextmanager
def _with_sound(source: FileSource, name: str) -> Iterator[Any]:
    open_with = partial(opened, source, name, "an audio or video file", "WAV, MP3, FLAC or MP4")
    with open_with() as container:
        streams = container.streams.audio
        is_known = streams and all(stream.codec_context is None or stream.rate for stream in streams)
        options = {} if is_known else _LONG_PROBE
        if container.format.name == "aac":
            options = {"fflags": "+noparse"}  # the parser would hide the bytes that were skipped
    with open_with(**options) as container:
        yield container


@contextmanager
def _audio_stream(source: FileSource, name: str, track: Track) -> Iterator[tuple[Any, Any]]:
    with _with_sound(source, name) as container:
        yield container, container.streams.audio[track.number - 1]


def list_tracks(source: FileSource, name: str) -> list[Track]:
    """Refuses a file that has none."""
    if not isinstance(source, bytes) and os.path.exists(source) and not os.path.isfile(source):
        raise InputError(f"{name} is a folder, a pipe or a device. Give a file.")
    with _with_sound(source, name) as container:
        if not container.streams.best("audio"):
            raise InputError(f"{name} has no audio stream. Give a file with sound in it.")
        return [_track(number, stream) for number, stream in enumerate(container.streams.audio, 1)]


def _track(number: int, stream: Any) -> Track:
    tag = re.match(r"[a-z]{2,3}\b", (stream.language or "").lower())
    return Track(
        number,
        language=tag[0] if tag and tag[0] not in _NO_LANGUAGE else None,
        is_default=bool(stream.disposition & Disposition.default),
        is_extra=bool(stream.disposition & _EXTRA),
        is_decodable=stream.codec_context is not None,
    )


def survey(source: FileSource, name: str, track: Track) -> float:
    """A track's length in seconds. Refuses one that is cut or mostly unreadable, and warns of lesser faults."""
    stated = _check_length(source, name, track)
    with _audio_stream(source, name, track) as (container, stream):
        timeline = Timeline(container, stream)
        deque(timeline, maxlen=0)
    faults = timeline.faults()
    is_blank = bool(faults.damage) and not timeline.read
    check_readable(name, timeline.read, max(faults.lost, stated - timeline.read, is_blank))
    warn_of(f"{name} has data that cannot be decoded", faults.damage, "It is skipped, so words there may be missing.")
    warn_of(f"{name} has a gap in its sound", faults.gaps, "It counts as silence.")
    warn_of(f"The timestamps of {name} jump too far", faults.jumps, "The jump is left out of later times.")
    return timeline.position


def _check_length(source: FileSource, name: str, track: Track) -> float:
    """Finds a cut, with no decoding. Returns the seconds that an MP3's header states, and otherwise 0."""
    with _audio_stream(source, name, track) as (container, stream):
        latest = 0.0
        size = 0
        first = None
        for packet in packets(container):
            latest = max(latest, float(((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)))
            size += packet.size * (packet.stream_index == stream.index)
            first = packet.pos if first is None else first
        own = _mp3_seconds(source, name, first or 0, stream.rate) if container.format.name == "mp3" else 0.0
        stated = own if container.format.name in _ESTIMATED else (container.duration or 0) / av.time_base
        if own and stream.bit_rate:  # damaged frames are not counted, but their bytes are there
            latest = max(latest, 8 * size / stream.bit_rate)
    share = _share_present(source, name)
    check_whole(name, latest, max(stated, latest / share), is_cut=share < 0.999)
    return own


def _mp3_seconds(source: FileSource, name: str, first: int, rate: int) -> float:
    """An MP3's length as the encoder's header before the `first` packet states it, or 0.

    FFmpeg does not say whether it guessed.
    """
    with open_file(source, name) as file:
        head = file.read(first - file.seek(max(0, first - _LONGEST_MP3_FRAME)))
    header = re.search(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\11\13\15\17]|VBRI.{10})(.{4})", head, re.DOTALL)
    return int.from_bytes(header[1]) * (1152 if rate >= 32000 else 576) / rate if header and rate else 0.0


def _share_present(source: FileSource, name: str) -> float:
    """The share of a WAV file's stated size that is there. FFmpeg takes whatever is there for the whole."""
    with open_file(source, name) as file:
        head = file.read(12)
        size = file.seek(0, os.SEEK_END)
    stated = int.from_bytes(head[4:8], "little")
    return min(size / stated, 1) if head[:4] + head[8:] == b"RIFFWAVE" and 0 < stated < _UNSTATED else 1.0


def read_frames(source: FileSource, name: str, track: Track) -> Iterator[av.AudioFrame | float]:
    """A number is a silence of that many seconds."""
    with _audio_stream(source, name, track) as (container, stream):
        yield from Timeline(container, stream)
