"""Preprocessing that is all in the plan: a picture has views, each cropped, resized, framed and cut."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ovgenai.errors import InputError
from ovgenai.families.processing.plans import Tile
from ovgenai.graphs.fusion import Preprocessing
from ovgenai.graphs.pixels import Colour, Frames, PixelOps
from ovgenai.media.images import MAX_PIXELS, MAX_SIDE, Size
from ovgenai.settings import Settings


class Window(NamedTuple):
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
    source: Window | None = None
    """Of the picture; by default all of it."""
    frame: Window | None = None
    """Of the resized source; by default all of it."""
    tile: Size | None = None
    """What the frame is cut into; by default it stays whole."""

    def tiles(self, grid: Size, *, is_pooled: bool = False) -> list[Tile]:
        """In reading order. Each gives `grid` tokens."""
        source, frame = self.source or Window(0, 0, *self.picture), self.frame or Window(0, 0, *self.size)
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
    """For a family whose tiles come from `View.tiles`."""

    def __init__(self, processor: Settings, fill: Colour = (0, 0, 0)) -> None:
        super().__init__(processor)
        self.fill = fill

    def framed(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.window(ops.resize(ops.window(frames, sizes, 0, self.fill), sizes, 2), sizes, 3, self.fill)

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.cut(self.framed(ops, frames, sizes), sizes, 5)
