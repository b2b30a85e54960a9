"""Qwen2-VL and Qwen2.5-VL: a picture at nearly its own size, with positions in time, rows and columns."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import InputError
from ovgenai.families.base import VisionFamily
from ovgenai.families.plans import Layout, Plan, Tile
from ovgenai.families.video import VideoFormat, evenly
from ovgenai.graphs import blocks
from ovgenai.graphs.fusion import PIXEL_VALUES, Preprocessing
from ovgenai.graphs.ops import Node, build_model, parameter, reshape, unsqueeze, width
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.rope import Rope, base_frequencies
from ovgenai.graphs.vit import Windows, merge_order_places
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings

GRID = "grid"
MAX_ASPECT = 200

_PROCESSOR_DEFAULTS = {
    "resample": 3,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_VISION_DEFAULTS = {"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2}
_EPS = 1e-6


class _MergedPatches(Preprocessing):
    encoder_input_names = (PIXEL_VALUES, GRID)

    def __init__(self, processor: Settings, vision: Settings) -> None:
        super().__init__(processor.with_defaults(_PROCESSOR_DEFAULTS))
        processor.choice("do_resize", True)
        self.patch, self.merge = vision.count("patch_size"), vision.count("spatial_merge_size")
        self.depth = vision.count("temporal_patch_size")

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        return ops.resize(frames, sizes, 0)

    def encoder_inputs(self, ops: PixelOps, tiles: Frames) -> dict[str, Any]:
        rows, grid = ops.patches(super().encoder_inputs(ops, tiles)[PIXEL_VALUES], self.patch, self.merge, self.depth)
        return {PIXEL_VALUES: rows, GRID: grid}


class Qwen2VL(VisionFamily):
    placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
    _defaults: ClassVar[dict[str, Any]] = {"embed_dim": 1280, "mlp_ratio": 4}
    _width_key = "embed_dim"

    def __init__(self, config: Settings, processor: Settings) -> None:
        text = config.section("text_config") if "text_config" in config else config
        self.text_config = replace(text, values={**text.values, "model_type": "qwen2_vl_text"})
        self._vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS | self._defaults)
        self.preprocessing = self._patches = _MergedPatches(processor, self._vision)
        self._cell = self._patches.patch * self._patches.merge
        self._pixels = _pixel_limits(processor, 56 * 56, 1280 * 28 * 28)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        tower = weights.find("visual", "model.visual", holding="patch_embed.proj.weight")
        patches, hidden, heads = self._patches, self._vision.count(self._width_key), self._vision.count("num_heads")
        pixels = parameter(PIXEL_VALUES, [-1, 3 * patches.depth * patches.patch**2], "f32")
        grid = parameter(GRID, [2], "i64")
        tables, windows = self._rotary_tables(grid, hidden // heads), self._windows(grid)
        x = blocks.linear(unsqueeze(pixels, 0), (tower / "patch_embed.proj").at_least("f16"), hidden, bias=False)
        for index in range(self._vision.count("depth")):
            block = tower / "blocks" / index
            joined = blocks.joined_linear(self._norm(x, block / "norm1"), block / "attn.qkv", [hidden] * 3)
            q, k, v = (blocks.split_heads(part, heads) for part in joined)
            q, k = blocks.rotate(q, *tables), blocks.rotate(k, *tables)
            if index in windows:
                y = windows[index].attend(q, k, v)
            else:
                y = blocks.join_heads(op.scaled_dot_product_attention(q, k, v))
            x = x + blocks.linear(y, block / "attn.proj", hidden)
            x = x + self._mlp(self._norm(x, block / "norm2"), block / "mlp")
        x = reshape(self._norm(x, tower / "merger.ln_q"), -1, hidden * patches.merge**2)
        x = blocks.mlp(x, tower / "merger.mlp.0", tower / "merger.mlp.2", width(x), blocks.gelu, hidden_size)
        return build_model("encoder", {"embeddings": x}, [pixels, grid])

    def _rotary_tables(self, grid: Node, head_size: int) -> tuple[Node, Node]:
        """Half of a head's frequencies turn with the patch's row, and half with its column."""
        frequencies = base_frequencies(head_size // 2, 10000.0).tolist()
        places = op.concat([reshape(axis, 1, 1, -1) for axis in merge_order_places(grid, self._patches.merge)], 0)
        return Rope(tuple(frequencies * 2), sections=(len(frequencies),) * 2).tables(places)

    def _windows(self, grid: Node) -> dict[int, Windows]:
        """The layers that attend within windows."""
        return {}

    def _norm(self, x: Node, weights: Weights) -> Node:
        return blocks.layer_norm(x, weights, _EPS)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        inner = int(width(x) * self._vision.get("mlp_ratio", float))
        act = blocks.activation(self._vision, "hidden_act", "quick_gelu")
        return blocks.mlp(x, weights / "fc1", weights / "fc2", inner, act)

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        return _plan(size, self._cell, self._pixels, detail, budget)

    def layout(self, plan: Plan) -> Layout:
        return ["<|vision_start|>", *plan.tiles, "<|vision_end|>"]

    def positions(self, tiles: list[Tile]) -> np.ndarray:
        return np.hstack([np.indices((1, *tile.grid)).reshape(3, -1) + np.c_[[tile.time, 0, 0]] for tile in tiles])

    def video_format(self, processor: Settings) -> VideoFormat:
        return _FramePairs(self, processor)

    def _time_step(self, seconds: float) -> int:
        """How far the time position moves for a shot that lasts `seconds`."""
        return 1


class Qwen25VL(Qwen2VL):
    _defaults: ClassVar[dict[str, Any]] = {
        "hidden_size": 3584,
        "intermediate_size": 3420,
        "window_size": 112,
        "fullatt_block_indexes": [7, 15, 23, 31],
        "tokens_per_second": 4,
    }
    _width_key = "hidden_size"

    def _windows(self, grid: Node) -> dict[int, Windows]:
        merge, whole = self._patches.merge, self._vision.get("fullatt_block_indexes", list)
        windows = Windows(grid, merge, self._vision.count("window_size") // self._cell * merge)
        return {index: windows for index in range(self._vision.count("depth")) if index not in whole}

    def _norm(self, x: Node, weights: Weights) -> Node:
        return blocks.rms_norm(x, weights, _EPS)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        act = blocks.activation(self._vision, "hidden_act", "silu")
        return blocks.gated_mlp(x, weights, self._vision.count("intermediate_size"), act, bias=True)

    def _time_step(self, seconds: float) -> int:
        """transformers 4.57 rounds a shot's length down to whole seconds."""
        return int(int(np.float32(seconds)) * self._vision.get("tokens_per_second", float))


class _FramePairs(VideoFormat):
    tag = "<|vision_start|><|video_pad|><|vision_end|>"
    list_rate = 2.0

    def __init__(self, family: Qwen2VL, processor: Settings) -> None:
        super().__init__(family)
        self.depth, self.kernel = family._patches.depth, family._patches.kernel
        self.fps, self.max_frames = processor.get("fps", float, 2.0), processor.count("max_frames", 768)
        self._min_frames = processor.count("min_frames", 4)
        self._pixels = _pixel_limits(processor, 128 * 28 * 28, 768 * 28 * 28)
        self._cell, self._time_step = family._cell, family._time_step

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        count = min(max(len(video) / (video.rate or fps) * fps, self._min_frames), max_frames, len(video))
        count = max(1, int(count // self.depth * self.depth))
        return evenly(len(video), count)

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        return _plan(size, self._cell, self._pixels, detail, budget)

    def layout(self, plan: Plan, video: Video, shots: list[int]) -> Layout:
        assert video.rate is not None
        step = self._time_step(self.depth * video.stride / video.rate)
        return self._family.layout(Plan(plan.sizes, tuple(replace(plan.tiles[0], time=shot * step) for shot in shots)))


def _pixel_limits(processor: Settings, least: int, most: int) -> tuple[int, int]:
    size = processor.section("size")
    least, most = size.count("shortest_edge", least), size.count("longest_edge", most)
    return processor.count("min_pixels", least), processor.count("max_pixels", most)


def _plan(size: Size, cell: int, pixels: tuple[int, int], detail: str, budget: int | None) -> Plan:
    if max(size) > MAX_ASPECT * min(size):
        raise InputError(f"its size is {size}, and this model takes sides of at most {MAX_ASPECT} to 1. Crop it.")
    grid = smart_grid(size, cell, *pixels)
    if detail == "low":
        cheapest = max(1, pixels[0] // cell**2)
        budget = cheapest if budget is None else min(budget, cheapest)
    if budget is not None and grid.height * grid.width > budget:
        grid = _grid_within(size, cell, max(budget, 1))
    return Plan((Size(grid.height * cell, grid.width * cell),), (Tile(0, grid),))


def smart_grid(size: Size, cell: int, min_pixels: float, max_pixels: float) -> Size:
    """The reference's "smart resize", in cells: the nearest whole number, scaled to stay within the pixel limits."""
    grid, area = Size(*(round(side / cell) for side in size)), size.height * size.width
    pixels = grid.height * grid.width * cell**2
    if pixels > max_pixels:
        return _shrunk(size, cell, max_pixels)
    if pixels < min_pixels:
        return Size(*(math.ceil(side * math.sqrt(min_pixels / area) / cell) for side in size))
    return grid


def _shrunk(size: Size, cell: int, pixels: float) -> Size:
    factor = math.sqrt(size.height * size.width / pixels)
    return Size(*(max(1, math.floor(side / factor / cell)) for side in size))


def _grid_within(size: Size, cell: int, budget: int) -> Size:
    """A side that is raised to one cell would otherwise take a narrow picture past the budget."""
    return Size(*(min(cells, budget) for cells in _shrunk(size, cell, budget * cell**2)))
