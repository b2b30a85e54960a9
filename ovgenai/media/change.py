"""Change detection: whether a frame differs from an earlier one."""

from functools import cached_property

import numpy as np
from PIL import Image

_CELLS = 48
_SCENE_CELLS = 96
_SMALLEST_CELL = 6
_MOST_GAIN = 3
_MOST_SHIFT = 80
"""A larger gain or shift of the levels is not taken for a change of light: the lens may be covered."""
_CURVE = 0.25
"""A sensor is not linear, so this share of what light is thought to add may be wrong."""
_MOST_NOISE = 12
_CLIPPED = [255 * (level < 3 or level > 252) for level in range(256)] * 3


def thumbnail(frame: np.ndarray | Image.Image, cells: int = _CELLS, smallest: int = 1) -> np.ndarray:
    """The mean colour of each cell of a grid. Averaging takes out sensor and codec noise."""
    image = frame if isinstance(frame, Image.Image) else Image.fromarray(frame)
    columns, rows = (max(1, min(cells, side // smallest)) for side in image.size)
    return np.asarray(image.resize((columns, rows), Image.Resampling.BOX), np.int16)


def change(before: np.ndarray, after: np.ndarray) -> int:
    """The change between two thumbnails in levels of 255.

    It is that of the cell that changed most, so that a small object counts.
    """
    return int(np.abs(after - before).max())


class Scene:
    """A camera's frame, for telling what neither noise nor a change of light explains."""

    def __init__(self, frame: np.ndarray) -> None:
        self._image = Image.fromarray(frame)
        self._cells = thumbnail(self._image, _SCENE_CELLS, _SMALLEST_CELL)

    @cached_property
    def _is_clipped(self) -> np.ndarray:
        return thumbnail(self._image.point(_CLIPPED), _SCENE_CELLS, _SMALLEST_CELL) > 12

    def differs(self, later: "Scene", levels: float) -> bool:
        """Whether a later scene differs by more than its light.

        Light either multiplies or adds. To fit both at once would explain away an object on a plain ground.
        """
        if later._image.size != self._image.size:
            return True
        if change(self._cells, later._cells) < levels:
            return False
        before = self._cells.astype(np.float32)
        after = later._cells.astype(np.float32)
        is_clipped = self._is_clipped | later._is_clipped
        gain = _smooth((after + 1) / (before + 1), (before + 1) * np.where(is_clipped, 0.01, 1))
        if _unexplained(before, after, before * gain.clip(1 / _MOST_GAIN, _MOST_GAIN), is_clipped) < levels:
            return False
        shift = _smooth(after - before, np.where(is_clipped, 0.01, 1))
        return _unexplained(before, after, before + shift.clip(-_MOST_SHIFT, _MOST_SHIFT), is_clipped) >= levels


def _smooth(values: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """The plane over the picture that is nearest to most `values`, the same for all colours."""
    y, x, _ = np.meshgrid(*(np.linspace(-1, 1, length) for length in values.shape), indexing="ij")
    terms = np.stack([np.ones(x.size), x.ravel(), y.ravel()], 1)
    flat = values.ravel()
    trust = trust.ravel()
    plane = np.full(x.size, np.median(flat))
    for _ in range(6):  # least absolute deviations, by reweighting
        weighted = terms.T * (trust**2 / np.maximum(np.abs(flat - plane) * trust, 0.5))
        plane = terms @ np.linalg.lstsq(weighted @ terms, weighted @ flat, rcond=None)[0]
    return plane.reshape(values.shape)


def _unexplained(before: np.ndarray, after: np.ndarray, lit: np.ndarray, is_clipped: np.ndarray) -> float:
    """The change that the light does not explain.

    Pixels at black or white follow the light only in part, so their cell may lie anywhere on the way to `lit`.
    """
    shift = lit - before
    nearest = np.where(is_clipped, after.clip(np.minimum(before, lit), np.maximum(before, lit)), lit).clip(0, 255)
    error = np.abs(after - nearest)
    return float((error - _CURVE * np.abs(shift)).max() - min(4 * np.median(error), _MOST_NOISE))
