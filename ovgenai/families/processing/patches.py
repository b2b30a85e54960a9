"""For towers that take a picture at nearly its own size. A cell is the square of patches that gives one token."""

import math
from typing import Any

import openvino.opset15 as op

from ovgenai.families.processing.plans import Plan, Tile
from ovgenai.graphs.fusion import PIXEL_VALUES, Preprocessing
from ovgenai.graphs.ops import Node, parameter, permute, reshape, width
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.rope import Rope
from ovgenai.graphs.vit import CLIP_NORMALISATION, merge_order_places
from ovgenai.media.images import Size
from ovgenai.settings import Settings

GRID = "grid"

_PROCESSOR_DEFAULTS = {"resample": 3, **CLIP_NORMALISATION}


class MergedPatches(Preprocessing):
    """One resize, then a row for each patch, cell by cell."""

    encoder_input_names = (PIXEL_VALUES, GRID)

    def __init__(self, processor: Settings, patch: int, merge: int, depth: int = 1) -> None:
        super().__init__(processor.with_defaults(_PROCESSOR_DEFAULTS))
        processor.choice("do_resize", True)
        self.patch = patch
        self.merge = merge
        self.depth = depth
        self.cell = patch * merge

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.resize(frames, sizes, 0)

    def encoder_inputs(self, ops: PixelOps, tiles: Frames) -> dict[str, Any]:
        rows, grid = ops.patches(super().encoder_inputs(ops, tiles)[PIXEL_VALUES], self.patch, self.merge, self.depth)
        return {PIXEL_VALUES: rows, GRID: grid}

    def parameters(self) -> tuple[Node, Node]:
        """The encoder's inputs."""
        return parameter(PIXEL_VALUES, [-1, 3 * self.depth * self.patch**2], "f32"), parameter(GRID, [2], "i64")

    def channels_last(self, pixels: Node) -> Node:
        """Reorders the pixels for a tower that takes a patch pixel by pixel, and not channel by channel."""
        return reshape(permute(reshape(pixels, 0, 3, self.patch**2), 0, 2, 1), 0, width(pixels))

    def cells_by_channel(self, x: Node) -> Node:
        """A row for each cell, as a convolution over its patches takes it."""
        return reshape(permute(reshape(x, -1, self.merge**2, width(x)), 0, 2, 1), -1, width(x) * self.merge**2)

    def at_least_a_cell(self, size: Size) -> Size:
        return Size(*(int(side * max(1, self.cell / min(size))) for side in size))

    def rotary_tables(self, grid: Node, by_row: list[float], by_column: list[float]) -> tuple[Node, Node]:
        """RoPE's tables for the frequencies that turn with a patch's row, and those that turn with its column."""
        places = op.concat([reshape(axis, 1, 1, -1) for axis in merge_order_places(grid, self.merge)], 0)
        return Rope((*by_row, *by_column), sections=(len(by_row), len(by_column))).tables(places)

    def plan(self, size: Size, grid: Size, budget: int | None) -> Plan:
        """The plan for `grid` cells, or as many as the budget has."""
        if budget is not None and grid.height * grid.width > budget:
            budget = max(budget, 1)
            # A side that is raised to one cell would otherwise take a narrow picture past the budget.
            grid = Size(*(min(cells, budget) for cells in shrunk(size, self.cell, budget * self.cell**2)))
        return Plan((Size(grid.height * self.cell, grid.width * self.cell),), (Tile(0, grid),))


def shrunk(size: Size, cell: int, pixels: float, frames: int = 1) -> Size:
    """The cells of each frame, when all of them together have about `pixels`."""
    factor = math.sqrt(frames * size.height * size.width / pixels)
    return Size(*(max(1, math.floor(side / factor / cell)) for side in size))
