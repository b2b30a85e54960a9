"""Reads video files through PyAV: an index of the frames first, then only the wanted ones, as a player shows them."""

import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

import av
import numpy as np
from av.stream import Disposition

from ovgenai.errors import InputError
from ovgenai.media.container import AGAIN, FileSource, check_readable, check_whole, decode, opened, packets, warn_of
from ovgenai.media.images import Size, checked_size, shown_size
from ovgenai.media.video import Video


@dataclass(frozen=True)
class FrameGeometry:
    size: Size
    """The frame's size before it is turned."""
    quarters: int

    @classmethod
    def of(cls, frame: Any, stream: Any, name: str) -> Self:
        stored = checked_size(name, frame.height, frame.width)
        return cls(shown_size(name, stored, float(stream.sample_aspect_ratio or 1)), round(frame.rotation / 90))

    @property
    def upright_size(self) -> Size:
        return Size(*self.size[::-1]) if self.quarters % 2 else self.size

    def pixels(self, frame: Any) -> np.ndarray:
        pixels = frame.to_ndarray(format="rgb24", width=self.size.width, height=self.size.height)
        return np.ascontiguousarray(np.rot90(pixels, self.quarters))


def loader(frame: Any, stream: Any, name: str) -> Callable[[], np.ndarray]:
    return partial(FrameGeometry.of(frame, stream, name).pixels, frame)


@dataclass
class Tally:
    """Decodes packets, and counts how that went."""

    read: int = 0
    lost: int = 0
    places: set[float] = field(default_factory=set)

    def frames(self, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            frames = decode(packet)
            if frames is None:
                self.lost += 1
                self._note(packet.pts, packet.stream)
            for frame in frames or ():
                self.read += 1
                if frame.is_corrupt:  # the decoder has patched it up
                    self._note(frame.pts, packet.stream)
                yield frame

    def warn(self, name: str) -> None:
        warn_of(f"{name} has frames that cannot be decoded", self.places, "Those next to them are used.")

    def _note(self, stamp: int | None, stream: Any) -> None:
        start = stream.start_time or 0
        stamp = start + (stream.duration or 0) if stamp is None else stamp
        self.places.add(float((stamp - start) * stream.time_base))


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
        tally = Tally()
        first = next(tally.frames(packets(container, stream)), None)
        if first is None:
            raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
        view = FrameGeometry.of(first, stream, name)
        count = len(index.stamps)
    check_readable(name, count - tally.lost, tally.lost)
    read = partial(_frames, source, name, index, view, cache(partial(_survey, source, name, count)))
    return Video(name, view.upright_size, np.arange(count), rate, read, count / rate, is_file=True)


def play(path: str | os.PathLike[str]) -> Iterator[tuple[float, Callable[[], np.ndarray]]]:
    """Yields every frame in turn: its time, and a function that gives its pixels."""
    name = os.fspath(path)
    with _opened(path, name) as (container, stream):
        stream.thread_type = "AUTO"
        start = None
        time = 0.0
        tally = Tally()
        for frame in tally.frames(packets(container, stream)):
            time = time + 1 / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            start = time if start is None else start
            yield time - start, loader(frame, stream, name)
        if start is None:
            raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
    with _opened(path, name) as (container, stream):
        _read_index(container, stream, name)  # a decoder takes a cut for the end
    check_readable(name, tally.read, tally.lost)
    tally.warn(name)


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
    """Reads the frames' index and the mean frame rate, in one pass over the packets with no decoding."""
    stamps = array("q")
    keyframes = array("q")
    end = 0
    latest = 0.0
    is_cut = False
    for packet in packets(container):
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None:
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
    ordered = np.sort(np.frombuffer(stamps, np.int64))
    tick = float(stream.time_base)
    span = int(ordered[-1] - ordered[0])
    ticks = int(end - ordered[0]) if end > ordered[-1] else span + span / max(len(ordered) - 1, 1)
    rate = len(ordered) / (ticks * tick) if ticks else 1.0
    nominal = float(stream.average_rate or 0)
    rate = nominal if abs(nominal / rate - 1) * len(ordered) < 1 else rate  # the header's, where it is good to a frame
    return _Index(ordered, np.sort(np.frombuffer(keyframes, np.int64)), 1 / (rate * tick)), rate


def _ends_a_gif_block(packet: bytes) -> bool:
    """A GIF states no length. Each frame ends with a zero, and the last with a semicolon after that."""
    return packet.endswith(b"\0") or b"\0;" in packet[-64:]


def _survey(source: FileSource, name: str, count: int) -> None:
    """Decodes until it is plain whether most of the `count` frames can be."""
    with _opened(source, name) as (container, stream):
        tally = Tally()
        for _ in tally.frames(packets(container, stream)):
            if 2 * max(tally.read, tally.lost) > count:
                break
    check_readable(name, tally.read, tally.lost)


def _frames(
    source: FileSource,
    name: str,
    index: _Index,
    view: FrameGeometry,
    survey: Callable[[], None],
    numbers: Sequence[int],
) -> Iterator[np.ndarray]:
    moments = index.stamps[0] + (np.asarray(numbers) + 0.5) * index.ticks_per_frame
    wanted = index.stamps[np.searchsorted(index.stamps, moments, side="right") - 1].tolist()
    done = 0
    for threads in ("AUTO", "SLICE"):  # with a thread for each frame, an error comes late and takes good frames along
        with _opened(source, name) as (container, stream):
            stream.thread_type = threads
            tally = Tally()
            for frame in _frames_at(container, stream, index, wanted[done:], tally):
                if tally.lost and threads == "AUTO":
                    break
                if 3 * tally.lost > tally.read:
                    survey()
                if frame is None:
                    raise InputError(f"{name} has no frame that can be decoded. {AGAIN}")
                done = done + 1
                if done == len(wanted):
                    tally.warn(name)
                yield view.pixels(frame)
        if done == len(wanted):
            return


def _frames_at(container: Any, stream: Any, index: _Index, stamps: list[int], tally: Tally) -> Iterator[Any]:
    """Yields for each stamp the first frame from then on that decodes, or else the last one that did."""
    decoded = tally.frames(packets(container, stream))
    frame = None
    reached = index.stamps[0] - 1
    for stamp in stamps:
        # The keyframe before the last one, since frames may be stored ahead of theirs and refer to the one before.
        starts = index.keyframes[: np.searchsorted(index.keyframes, stamp, side="right")][-2:]
        if len(starts) == 2 and starts[0] > reached + 1 and container.format.name not in ("gif", "apng"):
            container.seek(int(starts[0]), stream=stream)
            decoded = tally.frames(packets(container, stream))
        while reached < stamp and (following := next(decoded, None)) is not None:
            frame = following
            reached = stamp if following.pts is None else following.pts
        if frame is None:  # all from the seek on is damaged
            container.seek(int(index.stamps[0]), stream=stream)
            frame = next(iter(deque(tally.frames(packets(container, stream)), maxlen=1)), None)
        yield frame
