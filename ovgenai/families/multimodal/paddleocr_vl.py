"""PaddleOCR-VL: Qwen2-VL's geometry and positions, with a SigLIP tower that has both learned positions and RoPE."""

from dataclasses import replace

import openvino as ov

from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL, pixel_limits, smart_plan, with_mrope
from ovgenai.families.processing.patches import MergedPatches
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.graphs import blocks
from ovgenai.graphs.ops import build_model, reshape, unsqueeze, width
from ovgenai.graphs.rope import base_frequencies
from ovgenai.graphs.vit import clip_layer, stretched_positions
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_VISION_DEFAULTS = {
    **{"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16},
    **{"image_size": 384, "patch_size": 14, "spatial_merge_size": 2, "layer_norm_eps": 1e-6},
}


class PaddleOcrVL(VisionFamily):
    placeholder = "<|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>"
    unused_tensors = r"vision_model\.(head|embeddings\.packing_position_embedding)\."
    positions = Qwen2VL.positions

    def __init__(self, config: Settings, processor: Settings) -> None:
        text = config.section("text_config") if "text_config" in config else config
        text.choice("use_bias", False)
        self.text_config = with_mrope(
            replace(text, values={**text.values, "model_type": "paddleocr_vl_text"}), [16, 24, 24]
        )
        self._vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS)
        sides = map(self._vision.count, ("patch_size", "spatial_merge_size"))
        self.preprocessing = self._patches = MergedPatches(processor, *sides)
        self._pixels = pixel_limits(processor, 384 * 384, 1536 * 1536)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        tower = weights.find("visual.vision_model", "model.visual.vision_model", holding="post_layernorm.weight")
        vision = self._vision
        patches = self._patches
        embeddings = (tower / "embeddings").at_least("f16")
        hidden = vision.count("hidden_size")
        (pixels, grid) = patches.parameters()
        table = embeddings.array(
            "position_embedding.weight", (vision.count("image_size") // patches.patch) ** 2, hidden
        )
        x = blocks.linear(unsqueeze(pixels, 0), embeddings / "patch_embedding", hidden)
        x = x + stretched_positions(table, grid, patches.merge, antialias=False)
        frequencies = base_frequencies(hidden // vision.count("num_attention_heads") // 2, 10000.0).tolist()
        tables = patches.rotary_tables(grid, frequencies, frequencies)
        for index in range(vision.count("num_hidden_layers")):
            x = clip_layer(x, tower / "encoder.layers" / index, vision, tables=tables)
        x = blocks.layer_norm(x, tower / "post_layernorm", vision.get("layer_norm_eps", float))

        projector = weights.find("mlp_AR", "model.projector", holding="pre_norm.weight")
        x = reshape(blocks.layer_norm(x, projector / "pre_norm", 1e-5), -1, hidden * patches.merge**2)
        x = blocks.mlp(x, projector / "linear_1", projector / "linear_2", width(x), blocks.gelu, hidden_size)
        return build_model("encoder", {"embeddings": x}, [pixels, grid])

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        for axis in (0, 1):  # one after the other, as the makers round them
            size = Size(*(round(side * max(self._patches.cell, size[axis]) / size[axis]) for side in size))
        return smart_plan(size, self._patches, self._pixels, detail, budget)

    def layout(self, plan: Plan) -> Layout:
        return ["<|IMAGE_START|>", *plan.tiles, "<|IMAGE_END|>"]
