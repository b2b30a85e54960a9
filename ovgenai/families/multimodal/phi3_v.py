"""Phi-3-vision and Phi-3.5-vision: crops and an overview through CLIP, merged 2x2, with learned separators."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset15 as op
from PIL.Image import Resampling

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.plans import Layout, Plan, Rect, Tile, View, mark, mosaic, run_of, with_newlines
from ovgenai.graphs.blocks import gelu, mlp
from ovgenai.graphs.fusion import Preprocessing
from ovgenai.graphs.ops import END, build_model, f32, permute, reshape, take, width
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.vit import CLIP, CLIP_NORMALISATION, ClipTower
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_CLIP_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
_CLIP_LARGE |= {"image_size": 336, "patch_size": 14}
"""Released configs only name the tower. A `vision_config` may describe another."""
_EMBEDDING = {
    "embedding_cls": "image",
    "projection_cls": "mlp",
    "hd_transform_order": "sub_glb",
    "use_hd_transform": True,
    "with_learnable_separator": True,
}
_NEWLINE = mark(0)
_SEPARATOR = mark(1)


class _CropsAndOverview(Preprocessing):
    """Preprocessing that makes the crops of a `View`, and then the overview."""

    tile_type = "f32"

    def __init__(self, processor: Settings, side: int) -> None:
        processor.choice("resample", int(Resampling.BILINEAR))
        super().__init__(processor.with_defaults(CLIP_NORMALISATION))
        self._side = side

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        canvas = ops.window(ops.resize(frames, sizes, 2, as_landscape=True), sizes, 3, (255, 255, 255))
        return ops.join([ops.as_f32(ops.split(canvas, self._side)), ops.overview(canvas, self._side)])


class Phi3V(VisionFamily):
    placeholder = "<|image_{}|>"
    template_takes_parts = False
    stop_tokens = ("<|end|>", "<|endoftext|>")

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = replace(config, values={**config.values, "model_type": "phi3"})
        config.section("rope_scaling").choice("type", "su", "longrope")  # this model's "yarn" is not Phi-3's
        for key, value in _EMBEDDING.items():
            config.section("embd_layer").get(key, type(value))  # what is left out would default to another design
            config.section("embd_layer").choice(key, value)
        self._tower = tower = ClipTower(config.section("vision_config").with_defaults(_CLIP_LARGE), CLIP)
        if tower.patches % 2:
            raise tower.config.error("image_size", f"makes {tower.patches} patches a side, which do not merge in twos")
        features = config.section("img_processor")
        features.choice("name", CLIP)
        features.choice("model_name", "openai/clip-vit-large-patch14-336")
        features.choice("type_feature", "patch")
        features.choice("image_dim_out", tower.config.count("hidden_size"))
        self._layer = features.get("layer_idx", int, -2)
        if not -tower.depth - 1 <= self._layer <= tower.depth:
            raise features.error("layer_idx", f"is {self._layer}, but the tower has {tower.depth} layers")
        self.unused_tensors = rf"{tower.unused_tensors([self._layer])}|vision_embed_tokens\.wte\."
        self.preprocessing = _CropsAndOverview(processor, tower.side)
        self._most_crops = processor.count("num_crops", 1)
        self._grid = Size(tower.patches // 2, tower.patches // 2)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        pixels = self._tower.pixels()
        weights = weights / "model.vision_embed_tokens"
        [x] = self._tower.hidden_states(pixels, weights / "img_processor.vision_model", [self._layer])
        merged = 4 * width(x)
        x = reshape(permute(reshape(take(x, 1, END, 1), -1, 2, self._grid.width, merged // 2), 0, 2, 1, 3), -1, merged)
        marks = np.vstack([weights.array("sub_GN", 1, 1, 1, merged)[0, 0], weights.array("glb_GN", 1, 1, merged)[0]])
        projection = weights / "img_projection"
        x = mlp(op.concat([x, f32(marks)], 0), projection / 0, projection / 2, hidden_size, gelu, hidden_size)
        return build_model("encoder", {"embeddings": x}, [pixels])

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        along = 1
        aspect = max(size) / min(size)
        while detail != "low" and (along + 1) * math.ceil((along + 1) / aspect) <= self._most_crops:
            along += 1
        if detail == "native":
            along = min(along, max(1, math.floor(max(size) / self._tower.side + 0.5)))
        plan = self._plan(size, along)
        while budget is not None and plan.tokens > budget and along > 1:
            along = along - 1
            plan = self._plan(size, along)
        return plan

    def _plan(self, size: Size, along: int) -> Plan:
        """The plan with `along` crops on the longer side."""
        side = self._tower.side
        shorter = max(1, int(along * side / (max(size) / min(size))))
        scaled = Size(shorter, along * side) if size.width >= size.height else Size(along * side, shorter)
        counts = Size(*(math.ceil(length / side) for length in scaled))
        frame = Rect.centred(scaled, Size(counts.height * side, counts.width * side))
        crops = View(size, scaled, frame=frame, tile=Size(side, side)).tiles(self._grid)
        overview = Tile(len(crops), self._grid, (*crops[0].box[:2], *crops[-1].box[2:]), sizes=crops[0].sizes)
        return Plan((scaled, frame.size), (*crops, overview), crops_then_overview(counts, self._grid))

    def layout(self, plan: Plan) -> Layout:
        return [run_of(plan.tokens), "<s>"]  # the processor encodes each stretch of text by itself, so each gets a BOS


def crops_then_overview(crops: Size, grid: Size) -> tuple[int, ...]:
    """A plan's order, where the overview is the last tile and the encoder's marks are `sub_GN` and `glb_GN`."""
    return table_then_overview(mosaic(0, crops, grid), grid)


def table_then_overview(table: np.ndarray, grid: Size) -> tuple[int, ...]:
    """The same, from the crops' tokens as they lie on the picture."""
    overview = mosaic(table.size, Size(1, 1), grid)
    return (*with_newlines(table, _NEWLINE), _SEPARATOR, *with_newlines(overview, _NEWLINE))
