"""Qwen3-VL: Qwen2-VL with learned positions, features from inner layers (DeepStack), and a video's times as text."""

import math
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any, ClassVar

import numpy as np
import openvino.opset15 as op

from ovgenai.families.multimodal.qwen2_vl import FramePairs, Qwen2VL, smart_grid, with_mrope
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.processing.video import VideoFormat
from ovgenai.graphs import blocks
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.ops import Node, f32, i64, pick, unsqueeze, width
from ovgenai.graphs.vit import merge_order_places
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings

_TAPS = "deepstack_visual_indexes"
_PLACES = "num_position_embeddings"


class Qwen3VL(Qwen2VL):
    _defaults: ClassVar[dict[str, Any]] = {
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "patch_size": 16,
        _PLACES: 2304,
        _TAPS: [8, 16, 24],
    }
    _width_key = "hidden_size"
    _decoder = "qwen3_vl_text"
    _sections = (24, 20, 20)

    def __init__(self, config: Settings, processor: Settings) -> None:
        super().__init__(config, processor)
        self._taps = self._read_taps()
        depth = self._vision.count("depth")
        if self._taps != [index for index in range(depth) if index in self._taps]:
            raise self._vision.error(_TAPS, f"is {self._taps}, but must be rising numbers of the {depth} layers")
        self.columns = Columns(deep_layers=len(self._taps))
        places = self._vision.count(_PLACES)
        self._side = math.isqrt(places)
        if self._side**2 != places:
            raise self._vision.error(_PLACES, f"is {places}, which is not a square")

    def _read_taps(self) -> list[int]:
        return self._vision.get(_TAPS, list)

    def _read_text(self, text: Settings) -> Settings:
        text = replace(text, values={**text.values, "model_type": self._decoder})
        return with_mrope(text, list(self._sections), is_interleaved=True)

    def _embed(self, pixels: Node, grid: Node, tower: Weights, hidden: int) -> Node:
        """The square table of positions is stretched over the picture bilinearly, corner to corner."""
        tower = tower.at_least("f16")
        side = self._side
        places = merge_order_places(grid, self._patches.merge)
        rows, columns = (_neighbours(places[axis], pick(grid, [axis]), side) for axis in (0, 1))
        table = (tower / "pos_embed").matrix(side**2, hidden)
        corners = (
            pick(table, y * i64(side) + x) * (down * across) for (y, down), (x, across) in product(rows, columns)
        )
        return blocks.linear(pixels, tower / "patch_embed.proj", hidden) + reduce(op.add, corners)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        act = blocks.activation(self._vision, "hidden_act", "gelu_pytorch_tanh")
        return _two_layers(x, weights, self._vision.count("intermediate_size"), act, width(x))

    def _merge(self, states: list[Node], tower: Weights, hidden_size: int) -> Node:
        """The last layer's merger norms each patch, and the others norm each cell."""
        parts = [(self._cells(self._norm(states[-1], tower / "merger.norm")), tower / "merger")]
        for index, layer in enumerate(self._taps):
            merger = tower / "deepstack_merger_list" / index
            parts.append((self._norm(self._cells(states[int(layer)]), merger / "norm"), merger))
        return op.concat([_two_layers(x, merger, width(x), blocks.gelu, hidden_size) for x, merger in parts], 1)

    def video_format(self, processor: Settings) -> VideoFormat:
        return _TimedPairs(self, processor)


class Qwen3VLMoe(Qwen3VL):
    _decoder = "qwen3_vl_moe_text"


class Qwen35VL(Qwen3VL):
    """Qwen3.5 and 3.6 have Qwen3-VL's tower without DeepStack."""

    _decoder = "qwen3_5_text"
    _sections = (11, 11, 10)

    def _read_taps(self) -> list[int]:
        return []


class Qwen35VLMoe(Qwen35VL):
    _decoder = "qwen3_5_moe_text"


def _two_layers(x: Node, weights: Weights, inner: int, act: blocks.Activation, out: int) -> Node:
    return blocks.mlp(x, weights / "linear_fc1", weights / "linear_fc2", inner, act, out)


def _neighbours(places: Node, length: Node, side: int) -> list[tuple[Node, Node]]:
    """The two nearest of `side` entries for places along `length`, with their shares. Integers stay exact in bf16."""
    steps = op.maximum(length - i64(1), i64(1))
    scaled = places * i64(side - 1)
    rest = op.floor_mod(scaled, steps)
    before = (scaled - rest) / steps
    share = unsqueeze(op.convert(rest, "f32") / op.convert(steps, "f32"), 1)
    return [(before, f32(1) - share), (op.minimum(before + i64(1), i64(side - 1)), share)]


class _TimedPairs(FramePairs):
    """The pixel limits are for the whole video, with the frame that fills its last pair."""

    list_rate = 24.0
    _default_pixels = (128 * 32 * 32, 768 * 32 * 32)

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        count = min(max(int(len(video) / (video.rate or fps) * fps), self._min_frames), max_frames, len(video))
        return np.linspace(0, len(video) - 1, count).round().astype(np.int64)

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        enlarged = self._patches.at_least_a_cell(size)
        grid = smart_grid(enlarged, self._patches.cell, *self._pixels, frames + -frames % self.depth)
        plan = self._patches.plan(size, grid, budget)
        if detail == "low":  # as for a picture: the video's own lower limit is a token or two for a frame group
            return min(plan, self._family.plan(size, detail, budget), key=lambda plan: plan.tokens)
        return plan

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        times = np.pad(video.times, (0, -len(video) % self.depth), "edge").reshape(-1, self.depth)[groups]
        middles = (times[:, 0] + times[:, -1]) / 2
        return [part for seconds in middles for part in [f"<{seconds:.1f} seconds>", *self._family.layout(plan)]]
