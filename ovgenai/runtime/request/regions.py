"""The regions of a picture or video whose tokens pruning kept."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ovgenai.errors import InputError
from ovgenai.families.processing.plans import Plan
from ovgenai.media import markup
from ovgenai.media.images import Size

_DIMMED, _SHOWN_FRAMES = 0.2, 8


@dataclass(frozen=True, eq=False)
class KeptRegions:
    name: str
    size: Size
    """Of the original, upright."""
    token_boxes: np.ndarray = field(repr=False)
    """`[tokens, 4]`: the left, top, right and bottom of each token of a frame, in the original's pixels."""
    kept: np.ndarray = field(repr=False)
    """bool `[frames, tokens]`. A picture is one frame, and frames that were encoded together count as their first."""
    times: list[float]
    """Of each frame, in seconds."""
    _load: Callable[[int], np.ndarray] | None = field(repr=False)

    @property
    def boxes(self) -> np.ndarray:
        """Of the kept tokens, frame after frame."""
        return self.token_boxes[np.nonzero(self.kept)[1]]

    def draw(self, frame: int = 0, *, on: Image.Image | None = None) -> Image.Image:
        """The picture, dark where tokens were dropped; half dark where only the tile's or the overview's was."""
        if frame not in range(len(self.kept)):
            raise InputError(f"frame is {frame}, but {self.name} has {len(self.kept)}.")
        if on is not None:
            pixels = np.asarray(on.convert("RGB").resize(self.size[::-1]))
        elif self._load is None:
            raise InputError("An encoded image no longer has its pixels. Pass the picture as `on`.")
        else:
            pixels = self._load(frame)
        covered, lit = np.zeros((2, *self.size), np.uint8)
        boxes = np.rint(self.token_boxes).astype(int)
        for (left, top, right, bottom), is_kept in zip(boxes, self.kept[frame], strict=True):
            covered[top:bottom, left:right] += 1
            lit[top:bottom, left:right] += is_kept
        brightness = _DIMMED + (1 - _DIMMED) * lit.astype(np.float32) / np.maximum(covered, 1)
        return Image.fromarray(np.rint(pixels * brightness[..., None]).astype(np.uint8))

    def _repr_html_(self) -> str:
        """Nothing is drawn if the pixels are no longer there."""
        drawn = []
        with suppress(InputError):
            count = min(len(self.kept), _SHOWN_FRAMES)
            drawn = [markup.picture(self.draw(frame), 420 if count == 1 else 240) for frame in range(count)]
        return "".join([*drawn, markup.note(f"{self.name}: {self.kept.sum()} of {self.kept.size} tokens kept")])


def token_boxes(plan: Plan, size: Size) -> np.ndarray:
    """Of the plan's rows but its marks. A token on padding has an empty box at the picture's edge."""
    boxes = []
    for tile in plan.tiles:
        left, top, right, bottom = tile.box
        xs, ys = np.linspace(left, right, tile.grid.width + 1), np.linspace(top, bottom, tile.grid.height + 1)
        row, column = np.indices(tile.grid).reshape(2, -1)
        cells = np.stack([xs[column], ys[row], xs[column + 1], ys[row + 1]], 1)
        boxes.append(np.broadcast_to(tile.box, cells.shape) if tile.is_pooled else cells)
    shown = [token for token in plan.order if token >= 0] or slice(None)
    return np.concatenate(boxes)[shown].clip(0, 1) * (size.width, size.height, size.width, size.height)
