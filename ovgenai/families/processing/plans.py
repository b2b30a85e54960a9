"""Tile plans and layouts: how a picture is resized, cut and written into a prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ovgenai.errors import InputError
from ovgenai.graphs.fusion import Preprocessing
from ovgenai.graphs.pixels import Colour, Frames, PixelOps
from ovgenai.media.images import MAX_PIXELS, MAX_SIDE, Size
from ovgenai.settings import Settings


@dataclass(frozen=True)
class Tile:
    """What one encoder call sees."""

    index: int
    """The tile's place among the tiles that preprocessing makes."""
    grid: Size
    """The tokens that it gives, in rows and columns."""
    box: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    """Left, top, right and bottom, as fractions of the picture."""
    time: int = 0
    """The tile's position in time within a video, for decoders whose positions have such an axis."""
    sizes: tuple[Size, ...] = ()
    """The sizes with which preprocessing runs for this tile, if not the plan's."""
    is_pooled: bool = False
    """Whether each token sums up the whole tile, and has no place in it."""

    @property
    def tokens(self) -> int:
        return self.grid.height * self.grid.width


def run_of(tokens: int) -> Tile:
    """A layout's entry for the plan's next `tokens` tokens, whichever tiles they come from."""
    return Tile(0, Size(1, tokens))


def mark(index: int) -> int:
    """An entry of a plan's order for a learned embedding, such as a newline, that the encoder puts after a tile's
    tokens.
    """
    return -1 - index


@dataclass(frozen=True)
class Plan:
    """How a picture is resized and cut."""

    sizes: tuple[Size, ...]
    """The target of each resize in the family's preprocessing."""
    tiles: tuple[Tile, ...]
    order: tuple[int, ...] = field(default=(), repr=False)
    """What each of the picture's tokens in the prompt is, if given: a `mark`, or a token counted through all the tiles.
    """

    @property
    def tokens(self) -> int:
        return len(self.order) or sum(tile.tokens for tile in self.tiles)

    @property
    def is_mark(self) -> np.ndarray:
        return np.array(self.order) < 0 if self.order else np.zeros(self.tokens, bool)

    def cut(self, preprocess: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        """The pixels `[1, height, width, 3]` of each tile. `preprocess` is called once for each table of sizes."""
        tables = [tile.sizes or self.sizes for tile in self.tiles]
        made = {table: preprocess(np.array(table, np.int64)) for table in dict.fromkeys(tables)}
        return [made[table][tile.index, None] for table, tile in zip(tables, self.tiles, strict=True)]

    def arrange(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """The picture's rows in the prompt, from what the encoder gave for each tile."""
        if not self.order:
            return np.concatenate(outputs)
        tokens = [rows[: tile.tokens] for rows, tile in zip(outputs, self.tiles, strict=True)]
        return np.concatenate([*tokens, outputs[0][self.tiles[0].tokens :][::-1]])[list(self.order)]


def with_newlines(table: np.ndarray, newline: int) -> list[int]:
    """A plan's order for a table of tokens, with `newline` after each of its rows."""
    return np.pad(table, ((0, 0), (0, 1)), constant_values=newline).ravel().tolist()


def mosaic(first: int, tiles: Size, grid: Size) -> np.ndarray:
    """The tokens of a picture's tiles as they lie on it, where the first tile's start at `first`."""
    tokens = first + np.arange(np.prod([*tiles, *grid])).reshape(*tiles, *grid)
    return tokens.swapaxes(1, 2).reshape(tiles.height * grid.height, -1)


Layout: TypeAlias = list[str | Tile]
"""A picture as the prompt holds it: all its rows in order, as tiles or runs, and the special tokens around them."""


class Rect(NamedTuple):
    """A rectangle in pixels. Where it lies outside a picture, that is padded."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def centred(cls, picture: Size, size: Size) -> Self:
        """An odd pixel is cropped from the bottom and the right, or added there."""
        return cls(int((picture.height - size.height) / 2), int((picture.width - size.width) / 2), *size)

    @property
    def size(self) -> Size:
        return Size(self.height, self.width)


@dataclass(frozen=True)
class View:
    picture: Size
    size: Size
    """What the source is resized to."""
    source: Rect | None = None
    """The part of the picture that is resized; by default all of it."""
    frame: Rect | None = None
    """The part of the resized source that is kept; by default all of it."""
    tile: Size | None = None
    """What the frame is cut into; by default it stays whole."""

    def tiles(self, grid: Size, *, is_pooled: bool = False) -> list[Tile]:
        """The view's tiles, in reading order. Each gives `grid` tokens."""
        source = self.source or Rect(0, 0, *self.picture)
        frame = self.frame or Rect(0, 0, *self.size)
        tile = self.tile or frame.size
        for size in (source.size, self.size, frame.size):
            if min(size) < 1 or max(size) > MAX_SIDE or size.height * size.width > 2 * MAX_PIXELS:
                raise InputError(f"its size is {self.picture}, which this model would make into {size}. Crop it.")

        def fraction(axis: int, tiles: int) -> float:
            resized = frame[axis] + tiles * tile[axis]
            return (source[axis] + resized * source.size[axis] / self.size[axis]) / self.picture[axis]

        sizes = (Size(*source[:2]), source.size, self.size, Size(*frame[:2]), frame.size, tile)
        cells = [(y, x) for y in range(frame.height // tile.height) for x in range(frame.width // tile.width)]
        boxes = [(fraction(1, x), fraction(0, y), fraction(1, x + 1), fraction(0, y + 1)) for y, x in cells]
        return [Tile(index, grid, box, sizes=sizes, is_pooled=is_pooled) for index, box in enumerate(boxes)]


class ViewPreprocessing(Preprocessing):
    """Preprocessing for a family whose tiles come from `View.tiles`."""

    def __init__(self, processor: Settings, fill: Colour = (0, 0, 0)) -> None:
        super().__init__(processor)
        self.fill = fill

    def framed(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.window(ops.resize(ops.window(frames, sizes, 0, self.fill), sizes, 2), sizes, 3, self.fill)

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.cut(self.framed(ops, frames, sizes), sizes, 5)
