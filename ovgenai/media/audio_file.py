"""Decodes the sound tracks of an audio or video file."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import av
from av.stream import Disposition

from ovgenai.errors import InputError
from ovgenai.media.container import FileSource, check_whole, open_file, opened, packets
from ovgenai.media.damage import check_readable, warn_of
from ovgenai.media.timeline import Timeline
from ovgenai.media.tracks import Track

_UNSTATED = 0x7F00_0000
"""Programs that write a WAV to a pipe give it a size beyond this."""
_ESTIMATED = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
"""Formats whose length FFmpeg may guess from the bit rate."""
_LONG_PROBE = {"analyzeduration": str(3600 * av.time_base), "probesize": str(256 << 20)}
"""In MPEG and FLV files, FFmpeg knows of audio that starts late only if it looks this far."""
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
        deque(timeline := Timeline(container, stream), maxlen=0)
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
        latest, size, first = 0.0, 0, None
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
    """As the encoder's header before the `first` packet states them, or 0. FFmpeg does not say whether it guessed."""
    with open_file(source, name) as file:
        head = file.read(first - file.seek(max(0, first - _LONGEST_MP3_FRAME)))
    header = re.search(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\11\13\15\17]|VBRI.{10})(.{4})", head, re.DOTALL)
    return int.from_bytes(header[1]) * (1152 if rate >= 32000 else 576) / rate if header and rate else 0.0


def _share_present(source: FileSource, name: str) -> float:
    """Of a WAV file's stated size. FFmpeg takes whatever is there for the whole."""
    with open_file(source, name) as file:
        head, size = file.read(12), file.seek(0, os.SEEK_END)
    stated = int.from_bytes(head[4:8], "little")
    return min(size / stated, 1) if head[:4] + head[8:] == b"RIFFWAVE" and 0 < stated < _UNSTATED else 1.0


def read_frames(source: FileSource, name: str, track: Track) -> Iterator[av.AudioFrame | float]:
    """A number is a silence of that many seconds."""
    with _audio_stream(source, name, track) as (container, stream):
        yield from Timeline(container, stream)
