"""A video as a numbered series of frames, which are decoded only when asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ovgenai.media.images import Size

MAX_FRAMES = 4096
"""Of a list or array, and of what is sampled from a file."""


@dataclass
class VideoMetadata:
    """For a list or array of frames."""

    fps: float = 0.0
    """The rate of the video that they come from; 0 if unknown."""
    frames_indices: Sequence[int] = field(default_factory=list)
    """Each frame's number in that video. With fewer numbers than frames, the frames to take."""


@dataclass(frozen=True, eq=False)
class Video:
    name: str
    size: Size
    numbers: np.ndarray
    """Of its frames in the source. Frame n shows the moment n / rate, also where the source's rate varies."""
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
