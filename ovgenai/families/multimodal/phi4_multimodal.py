"""Phi-4-multimodal: crops and an overview through SigLIP, pooled 2x2; audio; and a LoRA for each of the two."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset15 as op
from PIL.Image import Resampling

from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.minicpmv_encoder import buckets
from ovgenai.families.multimodal.phi3_v import table_then_overview
from ovgenai.families.multimodal.phi4_audio import Phi4Audio
from ovgenai.families.processing.audio import AudioFamily
from ovgenai.families.processing.plans import Layout, Plan, Tile, run_of
from ovgenai.graphs.blocks import MASKED, gelu, mlp
from ovgenai.graphs.fusion import PIXEL_VALUES, Preprocessing
from ovgenai.graphs.ops import Node, build_model, dim, f32, i64, parameter, pick, reshape, shape, unsqueeze
from ovgenai.graphs.pixels import Frames, PixelOps
from ovgenai.graphs.vit import clip_layer, embed_patch_grid
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_TEXT = {"vocab_size": 200064, "num_key_value_heads": 8, "max_position_embeddings": 131072}
_SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
_TOWER = _SIGLIP | {"image_size": 448, "patch_size": 14, "layer_norm_eps": 1e-6}
"""The makers' code has these built in. A `vision_config` may describe another tower."""
_RELEASED_EMBEDDING = {
    "projection_cls": "mlp",
    "hd_transform_order": "sub_glb",
    "image_token_compression_cls": "avg_pool_2d",
    "use_hd_transform": True,
    "with_learnable_separator": True,
}
_WHITE = 255


class _CropsAndOverview(Preprocessing):
    """Sizes: the resized picture, the canvas's corner and size, and how much of a tile is not masked."""

    tile_type = "f32"

    def __init__(self, processor: Settings, side: int) -> None:
        processor.choice("resample", int(Resampling.BICUBIC))  # the overview's: the picture's own is always bilinear
        values = {"image_mean": 0.5, "image_std": 0.5, **processor.values, "resample": int(Resampling.BILINEAR)}
        super().__init__(replace(processor, values=values))
        self._side = side

    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        canvas = ops.window(ops.resize(frames, sizes, 0), sizes, 1, (_WHITE,) * 3)
        tiles = ops.join([ops.as_f32(ops.split(canvas, self._side)), ops.overview(canvas, self._side)])
        return ops.corner(tiles, sizes, 3)


class Phi4Multimodal(VisionFamily):
    placeholder = "<|image_{}|>"
    template_takes_parts = False
    media_end_lines = False
    stop_tokens = ("<|end|>", "<|endoftext|>")
    modes = ("vision", "speech")

    def __init__(self, config: Settings, processor: Settings) -> None:
        self._config = config
        self.text_config = replace(config, values={**_TEXT, **config.values, "model_type": "phi3"})
        config.choice("lm_head_bias", False)
        self._tower = tower = config.section("vision_config").with_defaults(_TOWER)
        tower.choice("num_channels", 3)
        self._side = side = tower.count("image_size")
        self._patch = patch = tower.count("patch_size")
        if side % (2 * patch):
            raise tower.error("image_size", f"is {side}, which is not an even number of patches")
        features = tower
        key = "feature_layer"
        crops = tower
        if config.get("model_type", str) == "phi4mm":
            features = config.section("img_processor")
            key = "layer_idx"
            crops = config.section("embd_layer").section("image_embd_layer")
            features.choice("type_feature", "patch")
            for name, value in _RELEASED_EMBEDDING.items():
                crops.get(name, type(value))  # what is left out would default to another design
                crops.choice(name, value)
        crops.choice("crop_size", side)
        processor.choice("size", {"height": side, "width": side})
        processor.choice("patch_size", patch)
        layer = features.get(key, int, -2)
        depth = tower.count("num_hidden_layers")
        if not -depth - 1 <= layer <= depth:
            raise features.error(key, f"is {layer}, but the tower has {depth} layers")
        self._depth = layer % (depth + 1)
        self._most_crops = processor.count("dynamic_hd", 36)
        later = [rf"encoder\.layers\.{index}" for index in range(self._depth, depth)]
        self.unused_tensors = rf"img_processor\.({'|'.join(['post_layernorm', 'head', *later])})\."
        self.preprocessing = _CropsAndOverview(processor, side)

    def audio(self, processor: Settings) -> AudioFamily:
        return Phi4Audio(self._config, processor)

    def mode(self, *, has_images: bool, has_audio: bool) -> str | None:
        return "vision" if has_images else "speech" if has_audio else None

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        """A tile comes without the patches that the reference masks, so its shape is its mask."""
        pixels = parameter(PIXEL_VALUES, [1, 3, -1, -1], "f32")
        size = self._tower.count("hidden_size")
        weights = weights / "model.embed_tokens_extend.image_embed"
        unmasked = dim(pixels, 2, 3) / i64(self._patch)
        pooled = (unmasked + i64(1)) / i64(2)
        x = self._tower_states(pixels, unmasked, pooled * i64(2), weights / "img_processor")
        x = op.reduce_mean(reshape(x, -1, 2, pick(pooled, [1]), 2, size), i64([1, 3]))
        is_released = "sub_GN" in weights
        newline = weights.array("sub_GN" if is_released else "sub_img_feature_extensor", 1, 1, 1, size)
        separator = weights.array("glb_GN" if is_released else "global_img_feature_extensor", 1, 1, size)
        x = op.concat([reshape(x, -1, size), f32(np.vstack([newline[0, 0], separator[0]]))], 0)
        up = weights.find("img_projection_up", "img_projection.0", holding="weight")
        down = weights.find("img_projection_down", "img_projection.2", holding="weight")
        return build_model("encoder", {"embeddings": mlp(x, up, down, hidden_size, gelu, hidden_size)}, [pixels])

    def _tower_states(self, pixels: Node, unmasked: Node, grid: Node, weights: Weights) -> Node:
        """Pooling takes in the masked patches beside an odd row or column. They are white, and at position 0."""
        size = self._tower.count("hidden_size")
        trained = self._side // self._patch
        steps = self.preprocessing

        white = f32(np.reshape(_WHITE * steps.scale + steps.shift, (1, 3, 1, 1)))
        margin = shape(0, 0, (grid - unmasked) * i64(self._patch))
        planes = op.pad(pixels - white, i64([0] * 4), margin, "constant", f32(0)) + white
        rows, columns = (buckets(pick(unmasked, [axis]), trained) for axis in (0, 1))
        places = unsqueeze(rows * i64(trained), 1) + columns
        places = reshape(op.pad(places, i64([0, 0]), grid - unmasked, "constant", i64(-1)), 1, -1)
        mask = unsqueeze(op.select(op.less(places, i64(0)), f32(MASKED), f32(0)), 1, 2)
        table = (weights / "embeddings.position_embedding").at_least("f16").matrix(trained**2, size)
        x = embed_patch_grid(planes, weights / "embeddings.patch_embedding", grid, self._patch, size)
        x = x + pick(table, op.maximum(places, i64(0)))
        for index in range(self._depth):
            x = clip_layer(x, weights / "encoder.layers" / index, self._tower, mask)
        return x

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        """The reference never adds crops that the picture's pixels do not reach into, so `native` is the same."""
        counts = self._crops(size, 1 if detail == "low" else self._most_crops)
        plan = self._plan(size, counts)
        while budget is not None and plan.tokens > budget and math.prod(counts) > 1:
            counts = self._crops(size, math.prod(counts) - 1)
            plan = self._plan(size, counts)
        return plan

    def _crops(self, size: Size, most: int) -> Size:
        """The crops that cover the picture; or else the largest that it half fills of those nearest in shape."""
        covering = Size(*(math.ceil(length / self._side) for length in size))
        if math.prod(covering) <= most:
            return covering
        grids = [Size(rows, columns) for rows in range(1, most + 1) for columns in range(1, most // rows + 1)]
        best = grids[0]
        least = math.inf
        for grid in sorted(grids, key=math.prod):
            error = abs(size.width / size.height - grid.width / grid.height)
            if error < least or (error == least and 2 * math.prod(size) > self._side**2 * math.prod(grid)):
                best = grid
                least = error
        return best

    def _plan(self, size: Size, counts: Size) -> Plan:
        side = self._side
        patch = self._patch
        canvas = Size(counts.height * side, counts.width * side)
        down = canvas.height / size.height
        across = canvas.width / size.width
        if across < down:
            scaled = Size(max(1, int(size.height * across)), canvas.width)
        else:
            scaled = Size(canvas.height, max(1, int(size.width * down)))
        unmasked = Size(*(math.ceil(length / patch) * patch for length in scaled))

        def tile(index: int, top: int, left: int, part: Size, stretch: Size) -> Tile:
            grid = Size(*(math.ceil(length / (2 * patch)) for length in part))
            bottom, right = (2 * patch * grid[axis] * stretch[axis] + start for axis, start in enumerate((top, left)))
            box = (left / scaled.width, top / scaled.height, right / scaled.width, bottom / scaled.height)
            return Tile(index, grid, box, sizes=(scaled, Size(0, 0), canvas, part))

        crops = []
        first = 0
        table = np.empty([math.ceil(length / (2 * patch)) for length in unmasked], np.int64)
        for top, left in product(range(0, unmasked.height, side), range(0, unmasked.width, side)):
            part = Size(min(side, unmasked.height - top), min(side, unmasked.width - left))
            crop = tile(top // side * counts.width + left // side, top, left, part, Size(1, 1))
            crops.append(crop)
            cells = table[top // (2 * patch) :, left // (2 * patch) :][: crop.grid.height, : crop.grid.width]
            cells[:] = np.arange(first, first + crop.tokens).reshape(crop.grid)
            first += crop.tokens
        overview = tile(math.prod(counts), 0, 0, Size(side, side), counts)
        return Plan((scaled, canvas), (*crops, overview), table_then_overview(table, overview.grid))

    def layout(self, plan: Plan) -> Layout:
        return [run_of(plan.tokens)]
