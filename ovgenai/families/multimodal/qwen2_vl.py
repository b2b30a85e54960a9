"""Qwen2-VL and Qwen2.5-VL: a picture at nearly its own size, with positions in time, rows and columns."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import InputError
from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.boxes import QWEN_GRID, QWEN_PIXELS, BoxFormat
from ovgenai.families.processing.patches import MergedPatches, shrunk
from ovgenai.families.processing.plans import Layout, Plan, Tile
from ovgenai.families.processing.video import VideoFormat, evenly
from ovgenai.graphs import blocks
from ovgenai.graphs.ops import Node, build_model, reshape, unsqueeze, width
from ovgenai.graphs.rope import base_frequencies, scaling_key
from ovgenai.graphs.vit import Windows
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings

MAX_ASPECT = 200

_VISION_DEFAULTS = {"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2}
_EPS = 1e-6
_LOW_DETAIL_TOKENS = 128
"""About 420x240 pixels: enough for what a photograph shows, and for a headline."""


class Qwen2VL(VisionFamily):
    placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
    _defaults: ClassVar[dict[str, Any]] = {"embed_dim": 1280, "mlp_ratio": 4}
    _default_pixels = (56 * 56, 1280 * 28 * 28)
    _width_key = "embed_dim"
    boxes: BoxFormat | None = QWEN_GRID

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = self._read_text(config.section("text_config") if "text_config" in config else config)
        self._vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS | self._defaults)
        sides = map(self._vision.count, ("patch_size", "spatial_merge_size", "temporal_patch_size"))
        self.preprocessing = self._patches = MergedPatches(processor, *sides)
        self._pixels = pixel_limits(processor, *self._default_pixels)

    def _read_text(self, text: Settings) -> Settings:
        text.section(scaling_key(text)).choice("mrope_interleaved", False)
        return replace(text, values={**text.values, "model_type": "qwen2_vl_text"})

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        tower = weights.find("visual", "model.visual", holding="patch_embed.proj.weight")
        hidden = self._vision.count(self._width_key)
        heads = self._vision.count("num_heads")
        pixels, grid = self._patches.parameters()
        frequencies = base_frequencies(hidden // heads // 2, 10000.0).tolist()
        tables = self._patches.rotary_tables(grid, frequencies, frequencies)
        windows = self._windows(grid)
        x = self._embed(unsqueeze(pixels, 0), grid, tower, hidden)
        states = []
        for index in range(self._vision.count("depth")):
            block = tower / "blocks" / index
            joined = blocks.joined_linear(self._norm(x, block / "norm1"), block / "attn.qkv", [hidden] * 3)
            q, k, v = (blocks.split_heads(part, heads) for part in joined)
            q, k = (blocks.rotate(y, *tables) for y in self._normed_heads(q, k, block / "attn"))
            if index in windows:
                y = windows[index].attend(q, k, v)
            else:
                y = blocks.join_heads(op.scaled_dot_product_attention(q, k, v))
            x = x + blocks.linear(y, block / "attn.proj", hidden)
            x = x + self._mlp(self._norm(x, block / "norm2"), block / "mlp")
            states.append(x)
        return build_model("encoder", {"embeddings": self._merge(states, tower, hidden_size)}, [pixels, grid])

    def _embed(self, pixels: Node, grid: Node, tower: Weights, hidden: int) -> Node:
        return blocks.linear(pixels, (tower / "patch_embed.proj").at_least("f16"), hidden, bias=False)

    def _normed_heads(self, q: Node, k: Node, weights: Weights) -> tuple[Node, Node]:
        return q, k

    def _merge(self, states: list[Node], tower: Weights, hidden_size: int) -> Node:
        """The tokens, from each layer's output."""
        x = self._cells(self._norm(states[-1], tower / "merger.ln_q"))
        return blocks.mlp(x, tower / "merger.mlp.0", tower / "merger.mlp.2", width(x), blocks.gelu, hidden_size)

    def _cells(self, x: Node) -> Node:
        return reshape(x, -1, width(x) * self._patches.merge**2)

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
        return smart_plan(size, self._patches, self._pixels, detail, budget)

    def layout(self, plan: Plan) -> Layout:
        return ["<|vision_start|>", *plan.tiles, "<|vision_end|>"]

    def positions(self, tiles: list[Tile]) -> np.ndarray:
        return np.hstack([np.indices((1, *tile.grid)).reshape(3, -1) + np.c_[[tile.time, 0, 0]] for tile in tiles])

    def video_format(self, processor: Settings) -> VideoFormat:
        return FramePairs(self, processor)

    def _time(self, group: int, seconds: float) -> int:
        """A frame group's position in time, when each lasts `seconds`."""
        return group


class Qwen25VL(Qwen2VL):
    _defaults: ClassVar[dict[str, Any]] = {
        "hidden_size": 3584,
        "intermediate_size": 3420,
        "window_size": 112,
        "fullatt_block_indexes": [7, 15, 23, 31],
        "tokens_per_second": 4,
    }
    _width_key = "hidden_size"
    boxes = QWEN_PIXELS

    def _windows(self, grid: Node) -> dict[int, Windows]:
        merge = self._patches.merge
        whole = self._vision.get("fullatt_block_indexes", list)
        windows = Windows(grid, merge, self._vision.count("window_size") // self._patches.cell * merge)
        return {index: windows for index in range(self._vision.count("depth")) if index not in whole}

    def _norm(self, x: Node, weights: Weights) -> Node:
        return blocks.rms_norm(x, weights, _EPS)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        act = blocks.activation(self._vision, "hidden_act", "silu")
        return blocks.gated_mlp(x, weights, self._vision.count("intermediate_size"), act, bias=True)

    def _time(self, group: int, seconds: float) -> int:
        """A frame group's position in time, computed in f32 as the makers do."""
        return int(np.float32(group) * (np.float32(seconds) * np.float32(self._vision.get("tokens_per_second", float))))


class FramePairs(VideoFormat):
    tag = "<|vision_start|><|video_pad|><|vision_end|>"
    list_rate = 2.0  # the makers' default; at transformers' 24, a dozen frames would share one position in time
    _default_pixels = (128 * 28 * 28, 768 * 28 * 28)

    def __init__(self, family: Qwen2VL, processor: Settings) -> None:
        super().__init__(family)
        self.depth = family._patches.depth
        self.kernel = family._patches.kernel
        self.fps = processor.get("fps", float, 2.0)
        self.max_frames = processor.count("max_frames", 768)
        self._min_frames = processor.count("min_frames", 4)
        self._pixels = pixel_limits(processor, *self._default_pixels)
        self._patches = family._patches
        self._time = family._time

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        count = min(max(len(video) / (video.rate or fps) * fps, self._min_frames), max_frames, len(video))
        count = max(1, int(count // self.depth * self.depth))
        return evenly(len(video), count)

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        return smart_plan(size, self._patches, self._pixels, detail, budget)

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        assert video.rate is not None
        seconds = self.depth * video.stride / video.rate
        tiles = tuple(replace(plan.tiles[0], time=self._time(group, seconds)) for group in groups)
        return self._family.layout(Plan(plan.sizes, tiles))


def with_mrope(text: Settings, sections: list[int], *, is_interleaved: bool = False) -> Settings:
    """A decoder's config with what its class takes for granted about M-RoPE."""
    key = scaling_key(text)
    scaling = text.section(key)
    rope = {
        "mrope_section": scaling.get("mrope_section", list, sections),
        "mrope_interleaved": scaling.choice("mrope_interleaved", is_interleaved),
    }
    return replace(text, values={**text.values, key: {**scaling.values, **rope}})


def pixel_limits(processor: Settings, least: int, most: int) -> tuple[int, int]:
    size = processor.section("size")
    least = size.count("shortest_edge", least)
    most = size.count("longest_edge", most)
    return processor.count("min_pixels", least), processor.count("max_pixels", most)


def smart_plan(
    size: Size, patches: MergedPatches, pixels: tuple[float, float], detail: str, budget: int | None
) -> Plan:
    if detail == "low":
        budget = _LOW_DETAIL_TOKENS if budget is None else min(budget, _LOW_DETAIL_TOKENS)
    return patches.plan(size, smart_grid(size, patches.cell, *pixels), budget)


def smart_grid(size: Size, cell: int, min_pixels: float, max_pixels: float, frames: int = 1) -> Size:
    """The reference's "smart resize", in cells: the nearest whole number, scaled to stay within the pixel limits.

    The limits are for `frames` together.
    """
    if max(size) > MAX_ASPECT * min(size):
        raise InputError(f"its size is {size}, and this model takes sides of at most {MAX_ASPECT} to 1. Crop it.")
    grid = Size(*(round(side / cell) for side in size))
    area = frames * size.height * size.width
    pixels = frames * grid.height * grid.width * cell**2
    if pixels > max_pixels:
        return shrunk(size, cell, max_pixels, frames)
    if pixels < min_pixels:
        return Size(*(math.ceil(side * math.sqrt(min_pixels / area) / cell) for side in size))
    return grid
