"""A video as a numbered series of frames, decoded only when asked for: from a file, bytes, pictures or an array."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, Size, open_picture

MAX_FRAMES = 4096
"""The most frames of a list or array, and of what is sampled from a file."""


@dataclass
class VideoMetadata:
    """The timing of a list or array of frames."""

    fps: float = 0.0
    """The rate of the video that they come from; 0 if unknown."""
    frames_indices: Sequence[int] = field(default_factory=list)
    """Each frame's number in that video. With fewer numbers than frames, the frames to take."""


@dataclass(frozen=True, eq=False)
class Video:
    name: str
    size: Size
    numbers: np.ndarray
    """The frames' numbers in the source. Frame n shows the moment n / rate, also where the source's rate varies."""
    rate: float | None
    read: Callable[[Sequence[int]], Iterator[np.ndarray]]
    """Yields the frames with these rising numbers, as uint8 `[height, width, 3]`."""
    duration: float | None = None
    stride: float = 1.0
    """The mean distance between its numbers."""
    is_file: bool = False
    """A file is sampled; given frames are taken whole."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def times(self) -> np.ndarray:
        assert self.rate is not None
        return self.numbers / self.rate

    def select(self, places: np.ndarray) -> Self:
        """The frames at `places`, which are spread evenly over it."""
        return replace(self, numbers=self.numbers[places], stride=self.stride * len(self) / len(places))


VideoSource: TypeAlias = str | os.PathLike[str] | bytes | Sequence[ImageSource] | np.ndarray | ov.Tensor


def open_video(source: VideoSource | Video, metadata: Any = None, name: str = "the video") -> Video:
    if isinstance(source, Video):
        return source
    if isinstance(source, str | os.PathLike | bytes):
        from ovgenai.media.video_file import open_video_file  # PyAV is slow to import

        video = open_video_file(source, name if isinstance(source, bytes) else os.fspath(source))
        places = _indices(metadata, video.name)
        return video if places is None else replace(_picked(video, places), is_file=False)
    video = _from_frames(source.data if isinstance(source, ov.Tensor) else source, name)
    if rate := _field(metadata, "fps"):
        if not isinstance(rate, Real) or not 0 < float(rate) < math.inf:
            raise InputError(f"The fps of {name} is {rate!r}; use a number above 0.")
        video = replace(video, rate=float(rate), duration=_field(metadata, "duration"))
    numbers = _indices(metadata, name)
    if numbers is not None:
        video = _renumbered(video, numbers) if len(numbers) == len(video) else _picked(video, numbers)
    if len(video) > MAX_FRAMES:
        raise InputError(f"{name} has {len(video)} frames; the limit is {MAX_FRAMES}. Give fewer, or the file.")
    return video


def _from_frames(frames: Any, name: str) -> Video:
    is_array = isinstance(frames, np.ndarray) and frames.ndim == 4
    if not (is_array or isinstance(frames, list | tuple)) or not len(frames):
        raise InputError(f"{name} is empty or not a video. Give a path, a list of images or an [N, H, W, 3] array.")
    pictures = [open_picture(frame, f"{name}[{index}]") for index, frame in enumerate(frames)]
    if odd := next((picture for picture in pictures if picture.size != pictures[0].size), None):
        raise InputError(
            f"{odd.name} is {odd.size}, but the first frame is {pictures[0].size}. Give frames of one size."
        )
    return Video(
        name, pictures[0].size, np.arange(len(pictures)), None, lambda numbers: (pictures[n].load() for n in numbers)
    )


def _field(metadata: Any, name: str) -> Any:
    """A field of ours, openvino.genai's or transformers' `VideoMetadata`, or of a dict."""
    if isinstance(metadata, Mapping):
        return metadata.get(name)
    if metadata is not None and not hasattr(metadata, "fps"):
        raise InputError(f"videos_metadata holds a {type(metadata).__name__}; use ovgenai.VideoMetadata(fps=...).")
    return getattr(metadata, name, None)


def _indices(metadata: Any, name: str) -> np.ndarray | None:
    given = _field(metadata, "frames_indices")
    if given is None or not (numbers := np.asarray(given)).size:
        return None
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers[0] < 0 or (numbers[1:] < numbers[:-1]).any():
        raise InputError(f"The frames_indices of {name} must be rising whole numbers from 0.")
    return numbers


def _mean_step(numbers: np.ndarray) -> float:
    return float(np.diff(numbers).mean()) if len(numbers) > 1 else 1.0


def _picked(video: Video, numbers: np.ndarray) -> Video:
    if numbers[-1] >= len(video):
        raise InputError(f"frames_indices has {numbers[-1]}, but {video.name} has {len(video)} frames.")
    return replace(video, numbers=numbers, stride=_mean_step(numbers))


def _renumbered(video: Video, numbers: np.ndarray) -> Video:
    def read(wanted: Sequence[int]) -> Iterator[np.ndarray]:
        return video.read(np.searchsorted(numbers, wanted).tolist())

    return replace(video, numbers=numbers, stride=_mean_step(numbers), read=read)
