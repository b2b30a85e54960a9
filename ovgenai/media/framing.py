"""Rotates and crops a picture or a video's frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ovgenai.errors import InputError
from ovgenai.media.images import Picture, Size
from ovgenai.media.video import Video


@dataclass(frozen=True)
class Framing:
    rotate: int = 0
    """Degrees clockwise."""
    crop: Sequence[float] | None = None
    """Left, top, right and bottom in the turned picture: pixels, or shares of its sides if none is above 1."""

    def __post_init__(self) -> None:
        if not _is_number(self.rotate) or self.rotate % 90:
            raise InputError(f"rotate is {self.rotate!r}; use 90, 180 or 270, which turn clockwise.")
        box = self.crop
        if box is None:
            return
        is_box = isinstance(box, list | tuple) and len(box) == 4 and all(map(_is_number, box))
        if not (is_box and 0 <= box[0] < box[2] and 0 <= box[1] < box[3]):
            raise InputError(f"crop is {box!r}; give left, top, right and bottom, in pixels or as shares from 0 to 1.")

    def __bool__(self) -> bool:
        return bool(self.rotate % 360 or self.crop)

    def picture(self, picture: Picture) -> Picture:
        size, box = self._box(picture.size, picture.name)
        origin = picture, partial(self._point_before, picture.size, box)
        return Picture(picture.name, size, lambda: self._cut(picture.load(), box), cut_from=origin)

    def video(self, video: Video) -> Video:
        size, box = self._box(video.size, video.name)
        return replace(video, size=size, read=lambda numbers: (self._cut(each, box) for each in video.read(numbers)))

    def _box(self, size: Size, name: str) -> tuple[Size, tuple[slice, slice]]:
        size = Size(*size[::-1]) if self.rotate % 180 else size
        box = np.array(self.crop or (0, 0, 1, 1), float)
        edges = np.rint(box * [*size[::-1], *size[::-1]] if box.max() <= 1 else box)
        left, top, right, bottom = map(int, edges)
        if not (left < right <= size.width and top < bottom <= size.height):
            raise InputError(
                f"crop is {left},{top},{right},{bottom}, which is empty or not within the {size} of {name}. "
                "Give left, top, right and bottom; shares from 0 to 1 suit any size."
            )
        return Size(bottom - top, right - left), (slice(top, bottom), slice(left, right))

    def _point_before(self, size: Size, box: tuple[slice, slice], x: float, y: float) -> tuple[float, float]:
        x = x + box[1].start
        y = y + box[0].start
        (height, width) = size
        return [(x, y), (y, height - x), (width - x, height - y), (width - y, x)][int(self.rotate) // 90 % 4]

    def _cut(self, pixels: np.ndarray, box: tuple[slice, slice]) -> np.ndarray:
        return np.ascontiguousarray(np.rot90(pixels, -int(self.rotate) // 90)[box])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
