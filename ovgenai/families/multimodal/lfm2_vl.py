"""LFM2-VL: a small picture at nearly its own size, and a large one as tiles with a thumbnail, through SigLIP 2."""

import math
from typing import Any

import openvino as ov

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.patches import MergedPatches, shrunk
from ovgenai.families.processing.plans import Layout, Plan, Tile
from ovgenai.graphs import blocks
from ovgenai.graphs.ops import build_model, reshape
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.vit import SIGLIP_DEFAULTS, TOWERS, naflex_states
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_PROCESSOR_DEFAULTS = {
    **{"resample": 2, "image_mean": 0.5, "image_std": 0.5, "do_image_splitting": True, "use_thumbnail": True},
    **{"min_tiles": 2, "max_tiles": 10, "min_image_tokens": 64, "max_image_tokens": 256, "max_pixels_tolerance": 2.0},
}


class _TiledPatches(MergedPatches):
    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.cut(super().tiles(ops, frames, sizes), sizes, 1)


class Lfm2VL(VisionFamily):
    placeholder = "<image>"
    unused_tensors = r"vision_tower\.(vision_model\.)?head\."

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = config.section("text_config").with_defaults({"model_type": "lfm2"})
        self._config = config
        self._processor = processor.with_defaults(_PROCESSOR_DEFAULTS)
        self._vision = config.section("vision_config").with_defaults(SIGLIP_DEFAULTS | {"num_patches": 256})
        sides = self._vision.count("patch_size"), config.count("downsample_factor", 2)
        self.preprocessing = self._patches = _TiledPatches(self._processor, *sides)
        self._side = processor.count("tile_size", 512)
        if self._side % self._patches.cell:
            raise processor.error("tile_size", f"is {self._side}, which {self._patches.cell} does not divide")

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        config = self._config
        vision = self._vision
        patches = self._patches
        tower = weights.find(*TOWERS, holding="post_layernorm.weight")
        hidden = vision.count("hidden_size")
        (pixels, grid) = patches.parameters()
        x = naflex_states(patches.channels_last(pixels), grid, patches.merge, tower, vision)

        projector = weights.find("model.multi_modal_projector", "multi_modal_projector", holding="linear_1.weight")
        x = reshape(x, -1, hidden * patches.merge**2)
        bias = config.get("projector_bias", bool, True)
        if config.get("projector_use_layernorm", bool, True):
            x = blocks.layer_norm(x, projector / "layer_norm", 1e-5)
        x = blocks.linear(x, projector / "linear_1", config.count("projector_hidden_size", 2560), bias=bias)
        x = blocks.activation(config, "projector_hidden_act", "gelu")(x)
        x = blocks.linear(x, projector / "linear_2", hidden_size, bias=bias)
        return build_model("encoder", {"embeddings": x}, [pixels, grid])

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        processor = self._processor
        cell = self._patches.cell
        side = self._side
        if detail == "low":
            budget = min(budget or math.inf, processor.count("min_image_tokens"))  # type: ignore[assignment]
        plan = self._patches.plan(size, self._whole_grid(size), budget)
        [resized] = plan.sizes
        [whole] = plan.tiles
        thumbnail = Tile(0, whole.grid, sizes=(resized, resized))
        extra = (thumbnail,) if processor.get("use_thumbnail", bool) else ()
        grid = Size(side // cell, side // cell)
        room = math.inf if budget is None else (budget - len(extra) * whole.tokens) // (grid.height * grid.width)
        tiles = self._tiling(size, room)
        if tiles == (1, 1):
            return Plan(thumbnail.sizes, (thumbnail,))
        rows, columns = tiles
        corners = [(x, y) for y in range(rows) for x in range(columns)]
        boxes = [(x / columns, y / rows, (x + 1) / columns, (y + 1) / rows) for x, y in corners]
        sizes = Size(rows * side, columns * side), Size(side, side)
        return Plan(sizes, (*(Tile(index, grid, box) for index, box in enumerate(boxes)), *extra))

    def _whole_grid(self, size: Size) -> Size:
        """The cells of the picture in one piece."""
        least, most = (self._processor.count(f"{end}_image_tokens") for end in ("min", "max"))
        cell = self._patches.cell
        grid = Size(*(max(1, round(side / cell)) for side in size))
        if grid.height * grid.width > most:
            return shrunk(size, cell, most * cell**2)
        if grid.height * grid.width < least:
            factor = math.sqrt(least * cell**2 / (size.height * size.width))
            return Size(*(math.ceil(side * factor / cell) for side in size))
        return grid

    def _tiling(self, size: Size, room: float) -> Size:
        """The rows and columns of tiles that are nearest to the picture's shape."""
        processor = self._processor
        cell = self._patches.cell
        pixels = math.prod(max(self._patches.patch, round(side / cell) * cell) for side in size)
        fits = pixels <= processor.count("max_image_tokens") * cell**2 * processor.get("max_pixels_tolerance", float)
        best = Size(1, 1)
        least_gap = math.inf
        if fits or not processor.get("do_image_splitting", bool):
            return best
        least = processor.count("min_tiles")
        most = int(min(processor.count("max_tiles"), room))
        for count in range(least, most + 1):
            for tiles in (Size(count // columns, columns) for columns in range(1, count + 1) if not count % columns):
                gap = abs(size.width / size.height - tiles.width / tiles.height)
                if gap < least_gap or (gap == least_gap and 2 * size.height * size.width > count * self._side**2):
                    best = tiles
                    least_gap = gap
        return best

    def layout(self, plan: Plan) -> Layout:
        rows, columns = (whole // part for whole, part in zip(*plan.sizes, strict=True))
        names = [f"<|img_row_{y + 1}_col_{x + 1}|>" for y in range(rows) for x in range(columns)]
        labels = [*names, "<|img_thumbnail|>"] if len(names) > 1 else [""]
        parts = [part for pair in zip(labels, plan.tiles, strict=False) for part in pair if part != ""]
        return ["<|image_start|>", *parts, "<|image_end|>"]
