"""GLM-Edge-V: the picture fitted into one SigLIP tile, merged 2x2, between two learned rows."""

import math

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.plans import Layout, Plan, Rect, View, ViewPreprocessing, mark, run_of
from ovgenai.graphs.blocks import gelu, layer_norm, linear
from ovgenai.graphs.ops import build_model, f32, permute, reshape, width
from ovgenai.graphs.vit import SIGLIP, ClipTower
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_MLLAMA_DEFAULTS = {"resample": 2, "image_mean": 0.5, "image_std": 0.5, "max_image_tiles": 4}
_ADAPTER_EPS = 1e-5


class GlmEdgeV(VisionFamily):
    placeholder = "<|begin_of_image|>"

    def __init__(self, config: Settings, processor: Settings) -> None:
        processor = processor.with_defaults(_MLLAMA_DEFAULTS)
        self.text_config = config
        self.preprocessing = ViewPreprocessing(processor)
        self._tower = tower = ClipTower(config.section("vision_config"), SIGLIP)
        self.unused_tensors = tower.unused_tensors()
        if tower.patches % 2:
            raise tower.config.error("image_size", f"makes {tower.patches} patches a side, which do not merge in twos")
        self._grid = Size(tower.patches // 2, tower.patches // 2)
        self._order = (mark(0), *range(math.prod(self._grid)), mark(1))
        self.placeholder_repeats = len(self._order)
        processor.choice("image_processor_type", "MllamaImageProcessor", "MllamaImageProcessorFast")
        processor.choice("max_image_tiles", 1)
        for key in ("do_resize", "do_pad"):
            processor.choice(key, True)
        for key in ("height", "width"):
            processor.section("size").choice(key, tower.side)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        pixels = self._tower.pixels()
        adapter = weights / "model.vision.adapter"
        x = self._tower.last_hidden_state(pixels, weights / "model.vision.vit.model.vision_model")
        cells = permute(reshape(x, -1, 2, self._grid.width, 2, width(x)), 0, 2, 4, 1, 3)
        x = linear(reshape(cells, -1, 4 * width(x)), adapter / "conv", hidden_size)
        glu = adapter / "linear_proj"
        inner = self.text_config.count("intermediate_size")
        x = gelu(layer_norm(linear(x, glu / "linear_proj", hidden_size, bias=False), glu / "norm1", _ADAPTER_EPS))
        gate, up = (linear(x, glu / name, inner, bias=False) for name in ("gate_proj", "dense_h_to_4h"))
        x = linear(op.swish(gate) * up, glu / "dense_4h_to_h", hidden_size, bias=False)
        marks = np.vstack([adapter.array(name, 1, 1, hidden_size)[0] for name in ("boi", "eoi")])
        return build_model("encoder", {"embeddings": op.concat([x, f32(marks)], 0)}, [pixels])

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        side = self._tower.side
        shorter = max(1, math.floor(min(size) * (side / max(size))))  # a square can come out one pixel narrow
        fitted = Size(shorter, side) if size.width > size.height else Size(side, shorter)
        tiles = View(size, fitted, frame=Rect(0, 0, side, side)).tiles(self._grid)
        return Plan((fitted,), tuple(tiles), self._order)

    def layout(self, plan: Plan) -> Layout:
        return [run_of(plan.tokens)]
