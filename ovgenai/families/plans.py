"""How a picture is resized, cut and written into a prompt."""

from dataclasses import dataclass
from typing import TypeAlias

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

    @property
    def tokens(self) -> int:
        return self.grid.height * self.grid.width


@dataclass(frozen=True)
class Plan:
    """How a picture is resized and cut."""

    sizes: tuple[Size, ...]
    """The target of each resize in the family's preprocessing."""
    tiles: tuple[Tile, ...]

    @property
    def tokens(self) -> int:
        return sum(tile.tokens for tile in self.tiles)


Layout: TypeAlias = list[str | Tile]
"""A picture as the prompt holds it: its tiles in the plan's order, and the control tokens around them."""
