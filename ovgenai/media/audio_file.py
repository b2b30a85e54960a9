"""The sound of an audio or video file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av

from ovgenai.errors import InputError
from ovgenai.media.container import FileSource, check_whole, open_file, opened

_UNSTATED = 0x7F00_0000
"""Programs that write a WAV to a pipe give it a size beyond this."""
_ESTIMATED = ("mp3", "aac", "loas", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
"""Formats whose length FFmpeg may guess from the bit rate."""


@contextmanager
def _sound(source: FileSource, name: str) -> Iterator[tuple[Any, Any]]:
    with opened(source, name, "an audio or video file", "WAV, MP3, FLAC or MP4") as container:
        if (stream := container.streams.best("audio")) is None:
            raise InputError(f"{name} has no audio stream. Give a file with sound in it.")
        if stream.codec_context is None:
            raise InputError(f"{name} uses a codec that cannot be decoded here. Convert it to WAV.")
        yield container, stream


def seconds_of(source: FileSource, name: str) -> float:
    """One pass over the packets, with no decoding, which also finds a file that was cut."""
    if not isinstance(source, bytes) and os.path.exists(source) and not os.path.isfile(source):
        raise InputError(f"{name} is a folder, a pipe or a device. Give a file.")
    with _sound(source, name) as (container, stream):
        seconds = latest = 0.0
        for packet in container.demux():
            length = float((packet.duration or 0) * (packet.time_base or 0))
            latest = max(latest, float((packet.pts or 0) * (packet.time_base or 0)) + length)
            seconds += length * (packet.stream_index == stream.index)
        # An MP3 that starts late has an encoder's header, which states its length.
        is_stated = container.format.name not in _ESTIMATED or (container.format.name == "mp3" and stream.start_time)
        stated = (container.duration or 0) / av.time_base if is_stated else 0.0
    share = _share_present(source, name)
    check_whole(name, latest, max(stated, latest / share), is_cut=share < 0.999)
    return seconds


def _share_present(source: FileSource, name: str) -> float:
    """Of a WAV file's stated size. FFmpeg takes whatever is there for the whole."""
    with open_file(source, name) as file:
        head, size = file.read(12), file.seek(0, os.SEEK_END)
    stated = int.from_bytes(head[4:8], "little")
    return min(size / stated, 1) if head[:4] + head[8:] == b"RIFFWAVE" and 0 < stated < _UNSTATED else 1.0


def read_frames(source: FileSource, name: str) -> Iterator[av.AudioFrame]:
    with _sound(source, name) as (container, stream):
        for frame in container.decode(stream):
            frame.pts = None  # the resampler would refuse gaps
            yield frame
