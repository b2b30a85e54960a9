"""Gemma 3: the picture squeezed into one SigLIP tile, whose pooled tokens see each other in both directions."""

import math

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.plans import Layout, Plan, Rect, Tile, View, ViewPreprocessing
from ovgenai.graphs.blocks import rms_norm
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.ops import build_model, f32, i64, reshape, width
from ovgenai.graphs.vit import SIGLIP, TOWERS, ClipTower
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_PROCESSOR_DEFAULTS = {"resample": 2, "image_mean": 0.5, "image_std": 0.5}


class Gemma3Vision(VisionFamily):
    placeholder = "<start_of_image>"

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = config.section("text_config").with_defaults({"model_type": "gemma3_text"})
        self.preprocessing = ViewPreprocessing(processor.with_defaults(_PROCESSOR_DEFAULTS))
        self._processor = processor
        self._tower = tower = ClipTower(config.section("vision_config"), SIGLIP)
        self.unused_tensors = tower.unused_tensors()
        tokens = config.count("mm_tokens_per_image", 256)
        self._side = math.isqrt(tokens)
        if self._side**2 != tokens or tower.patches % self._side:
            raise config.error("mm_tokens_per_image", f"is {tokens}, which {tower.patches**2} patches do not pool to")
        self.columns = Columns(two_way=True, longest_run=tokens)
        processor.choice("do_resize", True)
        for key in ("height", "width"):
            processor.section("size").choice(key, tower.side)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        tower = self._tower
        pixels = self._tower.pixels()
        pool = self._tower.patches // self._side
        x = tower.last_hidden_state(pixels, weights.find(*TOWERS, holding="post_layernorm.weight"))
        x = reshape(op.reduce_mean(reshape(x, -1, pool, self._side, pool, width(x)), i64([1, 3])), -1, width(x))
        projector = weights.find(
            "multi_modal_projector", "model.multi_modal_projector", holding="mm_soft_emb_norm.weight"
        )
        x = rms_norm(x, projector / "mm_soft_emb_norm", tower.eps, offset=1.0)
        matrix = projector.matrix(hidden_size, width(x), transposed=True, name="mm_input_projection_weight")
        x = op.pad(op.matmul(x, matrix, False, True), i64([0, 0]), i64([0, 1]), "constant", f32(1))
        return build_model("encoder", {"embeddings": x}, [pixels])

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        scans = detail != "low" and self._processor.get("do_pan_and_scan", bool, False)
        return self.pan_and_scan(size, budget) if scans else self._plan(size, [])

    def pan_and_scan(self, size: Size, budget: int | None) -> Plan:
        """The whole picture, and crops side by side along its longer side."""
        least = self._processor.count("pan_and_scan_min_crop_size", 256)
        most = self._processor.count("pan_and_scan_max_num_crops", 4)
        long = max(size)
        short = min(size)
        count = min(max(2, min(math.floor(long / short + 0.5), long // least)), most)
        is_long = long / short >= self._processor.get("pan_and_scan_min_ratio_to_activate", float, 1.2)
        if budget is not None and budget // self._side**2 <= count:
            count = budget // self._side**2 - 1
            is_long &= count > 1
        if not is_long or min(step := math.ceil(long / count), short) < least:
            return self._plan(size, [])
        spans = [(start, min(step, long - start)) for start in range(0, long, step)]
        if size.width >= size.height:
            return self._plan(size, [Rect(0, start, short, length) for start, length in spans])
        return self._plan(size, [Rect(start, 0, length, short) for start, length in spans])

    def _plan(self, size: Size, crops: list[Rect]) -> Plan:
        square = Size(self._tower.side, self._tower.side)
        grid = Size(self._side, self._side)
        return Plan((square,), tuple(View(size, square, crop).tiles(grid)[0] for crop in [None, *crops]))

    def layout(self, plan: Plan) -> Layout:
        whole, *crops = plan.tiles
        if not crops:
            return _fenced(whole)
        parts = ["Here is the original image ", *_fenced(whole), " and here are some crops to help you see better"]
        return parts + [part for crop in crops for part in [" ", *_fenced(crop)]]


def _fenced(tile: Tile) -> Layout:
    return ["\n\n<start_of_image>", tile, "<end_of_image>\n\n"]
