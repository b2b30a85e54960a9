"""Tile plans and layouts: how a picture is resized, cut and written into a prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ovgenai.media.images import Size


@dataclass(frozen=True)
class Tile:
    """What one encoder call sees."""

    index: int
    """Its place among the tiles that preprocessing makes."""
    grid: Size
    """The tokens that it gives, in rows and columns."""
    box: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    """Left, top, right and bottom, as fractions of the picture."""
    time: int = 0
    """Its position in time within a video, for decoders whose positions have such an axis."""
    sizes: tuple[Size, ...] = ()
    """Where given, preprocessing runs with these in place of the plan's."""
    is_pooled: bool = False
    """Whether each token sums up the whole tile, and has no place in it."""

    @property
    def tokens(self) -> int:
        return self.grid.height * self.grid.width


def run_of(tokens: int) -> Tile:
    """For a layout: the plan's next rows, whichever tiles they come from."""
    return Tile(0, Size(1, tokens))


def mark(index: int) -> int:
    """For a plan's order: one of the learned rows, such as a newline, that the encoder puts after a tile's tokens."""
    return -1 - index


@dataclass(frozen=True)
class Plan:
    """How a picture is resized and cut."""

    sizes: tuple[Size, ...]
    """The target of each resize in the family's preprocessing."""
    tiles: tuple[Tile, ...]
    order: tuple[int, ...] = field(default=(), repr=False)
    """Where given, what each row in the prompt is: a `mark`, or a token counted through all the tiles."""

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
    """For a plan's order: a table of tokens, with `newline` after each of its rows."""
    return np.pad(table, ((0, 0), (0, 1)), constant_values=newline).ravel().tolist()


def mosaic(first: int, tiles: Size, grid: Size) -> np.ndarray:
    """The tokens of a picture's tiles as they lie on it, where the first tile's start at `first`."""
    tokens = first + np.arange(np.prod([*tiles, *grid])).reshape(*tiles, *grid)
    return tokens.swapaxes(1, 2).reshape(tiles.height * grid.height, -1)


Layout: TypeAlias = list[str | Tile]
"""A picture as the prompt holds it: all its rows in order, as tiles or runs, and the special tokens around them."""
