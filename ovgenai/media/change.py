"""Tells whether a frame differs from an earlier one."""

import numpy as np
from PIL import Image

_CELLS = 48


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """The mean colour of each cell of a grid. Averaging takes out sensor and codec noise."""
    cells = min(_CELLS, frame.shape[1]), min(_CELLS, frame.shape[0])
    return np.asarray(Image.fromarray(frame).resize(cells, Image.Resampling.BOX), np.int16)


def change(before: np.ndarray, after: np.ndarray) -> int:
    """Between two thumbnails, in levels of 255: that of the cell that changed most, so that a small object counts."""
    return int(np.abs(after - before).max())
