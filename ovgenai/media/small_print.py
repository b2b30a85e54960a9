"""Tells a picture of small print, such as a page, a screen or a chart, from a photograph.

Print is thin strokes on a plain ground, and it comes in lines. Fur, grass and spokes have the strokes, but not the
same ground from one block to the next.
"""

import numpy as np
from PIL import Image

_BLOCK = 16
"""Pixels a side. Letters much taller than this have too few strokes in a block to count, and need no enlarging."""
_LEAST_CONTRAST = 40
_GROUND_SHARE = 0.4
"""The least share of a block of print that is background."""
_GROUND_TOLERANCE = 0.15
"""How near background lies to the block's lightest or darkest level, as a share of its contrast."""
_SAME_GROUND = 8
_FEW_RUNS = 3
_MANY_RUNS = 16
_SHARE_OF_DETAIL = 0.04
"""A few words count where the picture has little else. A time stamp or a caption leaves a photograph what it is."""


def has_small_print(pixels: np.ndarray) -> bool:
    """Whether a picture shows small print. `pixels` is uint8 `[height, width, 3]`."""
    grey = np.asarray(Image.fromarray(pixels).convert("L"))
    rows, columns = (side // _BLOCK for side in grey.shape)
    blocks = grey[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK).swapaxes(1, 2)
    has_detail = np.ptp(blocks, (2, 3)) >= _LEAST_CONTRAST
    grounds = np.full((rows, columns), np.nan, np.float32)
    grounds[has_detail] = _grounds(blocks[has_detail].astype(np.float32))
    continues = np.abs(np.diff(grounds)) <= _SAME_GROUND
    runs = np.count_nonzero(continues[:, 1:] & continues[:, :-1])  # of three blocks side by side
    return bool(runs >= np.clip(_SHARE_OF_DETAIL * has_detail.sum(), _FEW_RUNS, _MANY_RUNS))


def _grounds(blocks: np.ndarray) -> np.ndarray:
    """The ground's level of each block that looks like letters, negative where it is the darker part; else NaN."""
    low = blocks.min((1, 2))
    high = blocks.max((1, 2))
    levels = (blocks - low[:, None, None]) / (high - low)[:, None, None]
    light = (levels > 1 - _GROUND_TOLERANCE).mean((1, 2))
    dark = (levels < _GROUND_TOLERANCE).mean((1, 2))
    across, down = (np.diff(levels < 0.5, axis=axis).sum(axis) for axis in (2, 1))
    has_strokes = ((across >= 3).sum(1) >= 3) & ((down >= 2).sum(1) >= 3)
    is_print = has_strokes & (np.maximum(light, dark) >= _GROUND_SHARE)
    return np.where(is_print, np.where(light > dark, high, -low), np.nan)
