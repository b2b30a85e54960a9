"""Frames to watch: every frame of a recording, or always the newest of a live source."""

import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import openvino as ov
from PIL import Image

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, open_picture

FeedSource: TypeAlias = str | os.PathLike[str] | int | Iterable[ImageSource]
Load: TypeAlias = Callable[[], np.ndarray]

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "tcp")
_STREAM = {"protocol_whitelist": ",".join((*_SCHEMES, "rtp", "tls", "crypto")), "analyzeduration": "1000000"}
_SILENCE_SECONDS = 10
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 10


class Frame(NamedTuple):
    number: int
    """The frame's number, counted from 0 with the skipped frames."""
    time: float
    """Seconds since the recording or the watch began."""
    load: Load
    is_live: bool = False


def open_feed(source: FeedSource, *, fps: float | None = None, bgr: bool = False) -> Generator[Frame, None, None]:
    """A file, a list and anything with `fps` are recordings. All else is live."""
    if isinstance(source, int | str | os.PathLike):
        if bgr or fps:
            raise InputError("bgr and fps are for frames that you decode yourself. Leave them out.")
        live = _live_input(source)
        if live is not None:
            return _newest(partial(_reconnecting, *live))
        from ovgenai.media.video_file import play  # PyAV is slow to import

        return (Frame(number, *frame) for number, frame in enumerate(play(source)))  # type: ignore[arg-type]
    if not isinstance(source, Iterable) or isinstance(source, bytes) or getattr(source, "ndim", 4) != 4:
        raise InputError("The source is not a path, a URL, a camera's number or an iterable of frames. Give one.")
    loads = (_loader(each, f"frame {number}", bgr) for number, each in enumerate(source))
    if fps or isinstance(source, Sequence | np.ndarray):
        return (Frame(number, number / (fps or 1), load) for number, load in enumerate(loads))
    return _newest(lambda _: loads)


def _loader(source: Any, name: str, bgr: bool) -> Load:
    """A function that gives a frame's pixels.

    It copies, since a camera's library may write the next frame into the same buffer.
    """
    source = source.data if isinstance(source, ov.Tensor) else source
    if bgr and not (isinstance(source, np.ndarray) and source.ndim >= 2):
        raise InputError(f"bgr is for arrays, but {name} is a {type(source).__name__}. Leave it out.")
    source = source.copy() if isinstance(source, np.ndarray | Image.Image) else source

    def load() -> np.ndarray:
        pixels = open_picture(source, name).load()
        return np.ascontiguousarray(pixels[..., ::-1]) if bgr else pixels

    return load


def _live_input(source: int | str | os.PathLike[str]) -> tuple[str, str | None] | None:
    """FFmpeg's address, and a camera's driver. None for a file."""
    name = str(source)
    if re.match(r"\w{2,}://", name):
        if name.partition(":")[0] not in _SCHEMES:
            raise InputError(f"Cannot watch a {name.partition(':')[0]} URL. Give a file, or use {', '.join(_SCHEMES)}.")
        return name, None
    if os.path.isfile(name) or not (name.isdecimal() or name.startswith(("/dev/v", "video="))):
        return None
    if sys.platform == "linux":
        return f"/dev/video{name}" if name.isdecimal() else name, "v4l2"
    return name, "dshow" if sys.platform == "win32" else "avfoundation"


def without_secrets(source: str) -> str:
    """A URL without its password and its query."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", source) if "://" in source else source


def _reconnecting(address: str, driver: str | None, stop: threading.Event) -> Iterator[Load]:
    """A source that has never given a frame is an error, since its address is probably wrong."""
    import av

    from ovgenai.media.video_file import Tally, loader

    name = without_secrets(address)
    wait = _FIRST_WAIT
    has_worked = False
    while not stop.is_set():
        cause = "it has no more frames"
        is_working = False
        try:
            with av.open(
                address, "r", driver, {} if driver else _STREAM, timeout=_SILENCE_SECONDS, metadata_errors="replace"
            ) as container:
                for frame in Tally().frames(container.demux(video=0)) if container.streams.video else ():
                    has_worked = True
                    is_working = True
                    wait = _FIRST_WAIT
                    yield loader(frame, container.streams.video[0], name)
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = "it went silent" if isinstance(error, av.ExitError) else str(getattr(error, "strerror", error))
        if not has_worked:
            raise InputError(f"Cannot watch {name}: {cause}. Check its address, and that it is on.")
        if is_working:
            warnings.warn(f"Lost {name}: {cause}. Connecting again.", stacklevel=1)
        stop.wait(wait)
        wait = min(2 * wait, _LONGEST_WAIT)


def _newest(read: Callable[[threading.Event], Iterator[Load]]) -> Generator[Frame, None, None]:
    """A thread reads all frames and keeps only the last, so that a slow model never falls behind."""
    changed = threading.Condition()
    stop = threading.Event()
    start = time.monotonic()
    waiting: list[Frame] = []
    ending: list[BaseException | None] = []

    def drain() -> None:
        failure = None
        try:
            with closing(read(stop)) as loads:  # type: ignore[type-var]
                for number, load in enumerate(loads):
                    with changed:
                        waiting[:] = [Frame(number, time.monotonic() - start, load, is_live=True)]
                        changed.notify()
                    if stop.is_set():
                        break
        except BaseException as error:
            failure = error
        with changed:
            ending.append(failure)
            changed.notify()

    threading.Thread(target=drain, name="ovgenai-frames", daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ending)
                if not waiting:
                    break
                frame = waiting.pop()
            yield frame
    finally:
        stop.set()
    if ending[0]:
        raise ending[0]
