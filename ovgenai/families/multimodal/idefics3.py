"""Idefics3 and SmolVLM: square tiles and an overview, each through SigLIP and a pixel shuffle. SmolVLM2 adds video."""

import math
from datetime import timedelta
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.boxes import DOCTAGS
from ovgenai.families.processing.plans import Layout, Plan, Tile
from ovgenai.families.processing.video import VideoFormat, spread
from ovgenai.graphs.blocks import layer_norm, linear
from ovgenai.graphs.fusion import PIXEL_VALUES, Preprocessing
from ovgenai.graphs.ops import build_model, f32, parameter, permute, reshape
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.rotation import record_norms, rotate_back, rotated
from ovgenai.graphs.vit import clip_layer, embed_patches
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings

_VISION_DEFAULTS = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
}
_PROCESSOR_DEFAULTS = {"resample": 1, "image_mean": 0.5, "image_std": 0.5}
_LONGEST_SIDE = 4096
_FENCE = "<fake_token_around_image>"


class _TilesAndOverview(Preprocessing):
    def __init__(self, processor: Settings) -> None:
        super().__init__(processor.with_defaults(_PROCESSOR_DEFAULTS))
        self.side = processor.section("max_image_size").count("longest_edge", 364)

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        canvas = ops.resize(ops.resize(frames, sizes, 0), sizes, 1)
        return ops.join([ops.split(canvas, self.side), ops.resize(canvas, sizes, 2)])


class Idefics3(VisionFamily):
    placeholder = "<image>"
    boxes = DOCTAGS

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = config.section("text_config").with_defaults({"model_type": "llama"})
        self.preprocessing = preprocessing = _TilesAndOverview(processor)
        self._vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS)
        self._side = preprocessing.side
        self._shuffle = config.count("scale_factor", 2)
        self._patches = self._side // self._vision.count("patch_size")
        self._longest = min(processor.section("size").count("longest_edge", 4 * 364), _LONGEST_SIDE)
        self._splits = processor.get("do_image_splitting", bool, True)
        self._resizes = processor.get("do_resize", bool, True)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        vision = self._vision
        tower = weights / "model.vision_model"
        hidden = vision.count("hidden_size")
        patch = vision.count("patch_size")
        pixels = parameter(PIXEL_VALUES, [-1, 3, self._side, self._side], "f32")
        is_rotated = weights.form.kind == "int8"
        stream = rotated(tower) if is_rotated else tower
        x = embed_patches(pixels, stream / "embeddings.patch_embedding", self._side, patch, hidden)
        trained = vision.count("image_size") // patch
        table = (stream / "embeddings.position_embedding").array("weight", trained * trained, hidden)
        x = x + f32(table[position_ids(self._patches, trained)][None])
        for index in range(vision.count("num_hidden_layers")):
            x = clip_layer(x, stream / "encoder.layers" / index, vision)
        if is_rotated:
            x = rotate_back(x)
        x = layer_norm(x, tower / "post_layernorm", vision.get("layer_norm_eps", float))
        shuffle = self._shuffle
        x = permute(reshape(x, -1, shuffle, self._patches // shuffle, shuffle * hidden), 0, 2, 1, 3)
        x = reshape(x, -1, shuffle * shuffle * hidden)
        x = linear(x, weights / "model.connector.modality_projection.proj", hidden_size, bias=False)
        graph = build_model("encoder", {"embeddings": x}, [pixels])
        if is_rotated:
            record_norms(graph, tower)
        return graph

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        side = self._side
        longest = self._longest
        if detail == "low":
            longest = side
        elif detail == "native":
            longest = min(longest, side * max(1, math.floor(max(size) / side + 0.5)))
        plan = self._plan(with_longest_side(size, longest) if self._resizes or detail == "low" else size)
        while budget is not None and plan.tokens > budget and len(plan.tiles) > 1:
            plan = self._plan(with_longest_side(size, max(plan.sizes[1]) - side))
        return plan

    def _plan(self, scaled: Size) -> Plan:
        side = self._side
        grid = Size(*[self._patches // self._shuffle] * 2)
        rows, columns = _tile_counts(scaled, side) if self._splits else (1, 1)
        cells = [(row, column) for row in range(rows) for column in range(columns)] if rows * columns > 1 else []
        tiles = [
            Tile(row * columns + column, grid, (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows))
            for row, column in cells
        ]
        return Plan((scaled, Size(rows * side, columns * side), Size(side, side)), (*tiles, Tile(rows * columns, grid)))

    def layout(self, plan: Plan) -> Layout:
        *tiles, overview = plan.tiles
        columns = plan.sizes[1].width // self._side if tiles else 1
        parts: Layout = []
        for tile in tiles:
            row, column = divmod(tile.index, columns)
            parts += [f"{_FENCE}<row_{row + 1}_col_{column + 1}>", tile, "\n" if column == columns - 1 else ""]
        return [*parts, "\n" if tiles else "", f"{_FENCE}<global-img>", overview, _FENCE]


def position_ids(patches: int, trained: int) -> np.ndarray:
    """The position embedding of each patch: 0, 1, 2 and so on, where a tile has the size that was trained."""
    buckets = np.arange(patches) * trained // patches
    return (buckets[:, None] * trained + buckets).ravel()


def _shorter_side(size: Size, longer: int) -> int:
    """The shorter side, computed in the reference's order of operations, which decides how the quotient rounds."""
    aspect = size.width / size.height
    return int(longer / aspect) if size.width >= size.height else int(longer * aspect)


def with_longest_side(size: Size, longest: int) -> Size:
    shorter = _shorter_side(size, longest)
    shorter = max(1, shorter + shorter % 2)
    return Size(shorter, longest) if size.width >= size.height else Size(longest, shorter)


def _tile_counts(size: Size, side: int) -> tuple[int, int]:
    many = math.ceil(max(size) / side)
    few = max(1, math.ceil(_shorter_side(size, many * side) / side))
    return (few, many) if size.width >= size.height else (many, few)


class SmolVLM(Idefics3):
    def video_format(self, processor: Settings) -> VideoFormat:
        return _TimedFrames(self, processor)


class _TimedFrames(VideoFormat):
    tag = "<video>"
    list_rate = 24.0

    def __init__(self, family: SmolVLM, processor: Settings) -> None:
        super().__init__(family)
        self.kernel = family.preprocessing.kernel
        sampling = processor.section("video_sampling")
        self.fps = sampling.get("fps", float, 1.0)
        self.max_frames = sampling.count("max_frames", 64)
        size = processor.section("size") if "size" in processor else sampling.section("video_size")
        self._longest = size.count("longest_edge", 4 * 364)

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        """A long video loses its first and last second."""
        assert video.rate and video.duration
        first = 0
        last = len(video) - 1
        if video.duration - 2 > max_frames * fps:
            first = int(video.rate)
            last = min(last, int(len(video) - video.rate))
        return spread(first, last, min(round(fps * video.duration), max_frames))

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        """The reference enlarges a frame before it shrinks it to a tile."""
        plan = self._family.plan(size, "low")
        steps = [with_longest_side(size, self._longest)] if detail == "reference" else []
        return Plan((*steps, plan.sizes[-1]), plan.tiles)

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        from num2words import num2words

        length = timedelta(seconds=int(video.times[-1] if video.duration is None else video.duration))
        count = num2words(len(groups))
        parts: Layout = [f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"]
        for seconds in video.times[groups]:
            parts += ["\nFrame from {:02d}:{:02d}:".format(*divmod(int(seconds), 60)), *self._family.layout(plan)]
        return [*parts, "\n\n"]
