"""Reads video files through PyAV: an index of the frames first, then only the frames that are wanted."""

import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import av
import numpy as np
from av.stream import Disposition

from ovgenai.errors import InputError
from ovgenai.media.container import AGAIN, FileSource, check_whole, opened
from ovgenai.media.images import Size, checked_size
from ovgenai.media.video import Video

MAX_FILE_FRAMES = 10_000_000


@dataclass(frozen=True)
class _Index:
    stamps: np.ndarray
    """When each frame appears, in the stream's time base, in order."""
    keyframes: np.ndarray
    ticks_per_frame: float


def open_video_file(source: FileSource, name: str) -> Video:
    with _opened(source, name) as (container, stream):
        index, rate = _read_index(container, stream, name)
    with _opened(source, name) as (container, stream):
        if (first := next(container.decode(stream), None)) is None:
            raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
        size, quarters = checked_size(name, first.height, first.width), round(first.rotation / 90)
    read = partial(_frames, source, name, index, size, quarters)
    count, upright = len(index.stamps), Size(*size[::-1]) if quarters % 2 else size
    return Video(name, upright, np.arange(count), rate, read, count / rate, is_file=True)


def play(path: str | os.PathLike[str]) -> Iterator[tuple[float, Callable[[], np.ndarray]]]:
    """Every frame in turn: its time, and a function that gives its pixels."""
    with _opened(path, name := os.fspath(path)) as (container, stream):
        stream.thread_type, start, time = "AUTO", None, 0.0
        for frame in container.decode(stream):
            time = time + 1 / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            start = time if start is None else start
            yield time - start, partial(_upright, frame, Size(frame.height, frame.width), round(frame.rotation / 90))
        if start is None:
            raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
    with _opened(path, name) as (container, stream):
        _read_index(container, stream, name)  # a decoder takes a cut for the end


def _upright(frame: Any, size: Size, quarters: int) -> np.ndarray:
    pixels = frame.to_ndarray(format="rgb24", width=size.width, height=size.height)
    return np.ascontiguousarray(np.rot90(pixels, quarters))


@contextmanager
def _opened(source: FileSource, name: str) -> Iterator[tuple[Any, Any]]:
    with opened(source, name, "a video", "MP4, WebM, MOV or GIF") as container:
        moving = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
        if not moving:
            raise InputError(f"{name} has no video stream. Give a file with pictures in it.")
        if moving[0].codec_context is None:
            raise InputError(f"{name} uses a codec that cannot be decoded here. Convert it to H.264.")
        checked_size(name, moving[0].height or 1, moving[0].width or 1)
        yield container, moving[0]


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
    check_whole(name, latest, (container.duration or 0) / av.time_base, is_cut=is_cut or not stamps)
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
    source: FileSource, name: str, index: _Index, size: Size, quarters: int, numbers: Sequence[int]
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
                raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
            yield _upright(frame, size, quarters)
