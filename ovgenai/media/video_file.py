"""Reads video files through PyAV: an index of the frames first, then only the frames that are wanted."""

import io
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import av
import numpy as np
from av.stream import Disposition

from ovgenai.errors import InputError
from ovgenai.media.images import Size, checked_size
from ovgenai.media.video import Video

MAX_FILE_FRAMES = 10_000_000

_Source: TypeAlias = str | os.PathLike[str] | bytes
_CONTAINERS = "mov,matroska,gif,apng,avi,mpegts,mpeg,flv,ogg,asf,wav,mp3,flac"
"""Formats that hold their own data. Playlists and scripts, which make FFmpeg open other files, are not among them."""
_SLACK = 0.25
"""Seconds by which the packets may fall short of the length that the header states."""
_AGAIN = "Save or copy it again."


@dataclass(frozen=True)
class _Index:
    stamps: np.ndarray
    """When each frame appears, in the stream's time base, in order."""
    keyframes: np.ndarray
    ticks_per_frame: float


def open_video_file(source: _Source, name: str) -> Video:
    with _opened(source, name) as (container, stream):
        index, rate = _read_index(container, stream, name)
    with _opened(source, name) as (container, stream):
        if (first := next(container.decode(stream), None)) is None:
            raise InputError(f"{name} has no frame that can be decoded. {_AGAIN}")
        size, quarters = checked_size(name, first.height, first.width), round(first.rotation / 90)
    read = partial(_frames, source, name, index, size, quarters)
    count, upright = len(index.stamps), Size(*size[::-1]) if quarters % 2 else size
    return Video(name, upright, np.arange(count), rate, read, count / rate, is_file=True)


@contextmanager
def _opened(source: _Source, name: str) -> Iterator[tuple[Any, Any]]:
    """FFmpeg gets a file object and no protocols, so it can take neither the name nor the content for an address."""
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {name}: {getattr(error, 'strerror', error)}. Give a local file's path."
        ) from error
    with file:
        try:
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise InputError(
                f"{name} is empty, cut short or not a video. Give a whole MP4, WebM, MOV or GIF."
            ) from error
        with container:
            moving = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
            if not moving:
                raise InputError(f"{name} has no video stream. Give a file with pictures in it.")
            if moving[0].codec_context is None:
                raise InputError(f"{name} uses a codec that cannot be decoded here. Convert it to H.264.")
            checked_size(name, moving[0].height or 1, moving[0].width or 1)
            try:
                yield container, moving[0]
            except av.FFmpegError as error:
                raise InputError(f"{name} is damaged or cut short ({error.strerror}). {_AGAIN}") from error


def _read_index(container: Any, stream: Any, name: str) -> tuple[_Index, float]:
    """One pass over the packets, with no decoding. Also gives the mean frame rate."""
    stamps, keyframes, end, latest, is_cut = array("q"), array("q"), 0, 0.0, False
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
            continue
        latest = max(latest, (stamp + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream_index == stream.index:
            is_cut = packet.is_corrupt or (container.format.name == "gif" and not _ends_a_gif_block(bytes(packet)))
            if packet.is_keyframe:
                keyframes.append(stamp)
            if not packet.is_discard:
                stamps.append(stamp)
                end = max(end, stamp + (packet.duration or 0))
        if len(stamps) > MAX_FILE_FRAMES:
            raise InputError(f"{name} has more than {MAX_FILE_FRAMES} frames, which is the limit. Cut it into parts.")
    stated = (container.duration or 0) / av.time_base
    if is_cut or not stamps or latest < stated - _SLACK:
        raise InputError(f"{name} is cut short: it ends at {latest:.1f} s of {max(stated, latest):.1f} s. {_AGAIN}")
    ordered, tick = np.sort(np.frombuffer(stamps, np.int64)), float(stream.time_base)
    span = int(ordered[-1] - ordered[0])
    ticks = int(end - ordered[0]) if end > ordered[-1] else span + span / max(len(ordered) - 1, 1)
    rate = len(ordered) / (ticks * tick) if ticks else 1.0
    nominal = float(stream.average_rate or 0)
    rate = nominal if abs(nominal / rate - 1) * len(ordered) < 1 else rate  # the header's, where it is good to a frame
    return _Index(ordered, np.sort(np.frombuffer(keyframes, np.int64)), 1 / (rate * tick)), rate


def _ends_a_gif_block(packet: bytes) -> bool:
    """A GIF states no length. Each frame ends with a zero, and the last with a semicolon after that."""
    return packet.endswith(b"\0") or b"\0;" in packet[-64:]


def _frames(
    source: _Source, name: str, index: _Index, size: Size, quarters: int, numbers: Sequence[int]
) -> Iterator[np.ndarray]:
    moments = index.stamps[0] + (np.asarray(numbers) + 0.5) * index.ticks_per_frame
    wanted = index.stamps[np.searchsorted(index.stamps, moments, side="right") - 1]
    with _opened(source, name) as (container, stream):
        stream.thread_type = "AUTO"
        decoded, frame, reached = container.decode(stream), None, index.stamps[0] - 1
        for stamp in wanted.tolist():
            # The keyframe before the last one, since frames may be stored ahead of theirs and refer to the one before.
            starts = index.keyframes[: np.searchsorted(index.keyframes, stamp, side="right")][-2:]
            if len(starts) == 2 and starts[0] > reached + 1 and container.format.name not in ("gif", "apng"):
                container.seek(int(starts[0]), stream=stream)
                decoded = container.decode(stream)
            while reached < stamp and (following := next(decoded, None)) is not None:
                frame, reached = following, stamp if following.pts is None else following.pts
            if frame is None:
                raise InputError(f"{name} has no frame that can be decoded. {_AGAIN}")
            pixels = frame.to_ndarray(format="rgb24", width=size.width, height=size.height)
            yield np.ascontiguousarray(np.rot90(pixels, quarters))
