"""GLM-OCR: Qwen2-VL's geometry and positions, with normed queries and keys, and a convolution that merges patches."""

from dataclasses import replace
from typing import Any, ClassVar

from ovgenai.families.multimodal.qwen2_vl import Qwen2VL, smart_plan, with_mrope
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.processing.video import VideoFormat
from ovgenai.graphs import blocks
from ovgenai.graphs.ops import Node
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings


class GlmOcr(Qwen2VL):
    placeholder = "<|begin_of_image|><|image|><|end_of_image|>"
    _defaults: ClassVar[dict[str, Any]] = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096}
    _default_pixels = (112 * 112, 28 * 28 * 15000)
    _width_key = "hidden_size"
    boxes = None

    def __init__(self, config: Settings, processor: Settings) -> None:
        super().__init__(config, processor)
        self._vision.choice("attention_bias", True)
        self._act = blocks.activation(self._vision, "hidden_act", "silu")

    def _read_text(self, text: Settings) -> Settings:
        return with_mrope(replace(text, values={**text.values, "model_type": "glm_ocr_text"}), [8, 12, 12])

    def _embed(self, pixels: Node, grid: Node, tower: Weights, hidden: int) -> Node:
        return blocks.linear(pixels, (tower / "patch_embed.proj").at_least("f16"), hidden)

    def _norm(self, x: Node, weights: Weights) -> Node:
        return blocks.rms_norm(x, weights, self._vision.get("rms_norm_eps", float, 1e-5))

    def _normed_heads(self, q: Node, k: Node, weights: Weights) -> tuple[Node, Node]:
        return self._norm(q, weights / "q_norm"), self._norm(k, weights / "k_norm")

    def _mlp(self, x: Node, weights: Weights) -> Node:
        return blocks.gated_mlp(x, weights, self._vision.count("intermediate_size"), self._act, bias=True)

    def _merge(self, states: list[Node], tower: Weights, hidden_size: int) -> Node:
        x = self._patches.cells_by_channel(self._norm(states[-1], tower / "post_layernorm"))
        x = blocks.linear(x, tower / "downsample", hidden_size)
        merger = tower / "merger"
        x = blocks.linear(x, merger / "proj", hidden_size, bias=False)
        x = blocks.gelu(blocks.layer_norm(x, merger / "post_projection_norm", 1e-5))
        return blocks.gated_mlp(x, merger, 3 * hidden_size, self._act, bias=False)

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        """Plans a picture. GLM-OCR's pixel limits count it once for each frame of a pair."""
        (least, most) = self._pixels
        depth = self._patches.depth
        return smart_plan(
            self._patches.at_least_a_cell(size), self._patches, (least / depth, most / depth), detail, budget
        )

    def layout(self, plan: Plan) -> Layout:
        return ["<|begin_of_image|>", *plan.tiles, "<|end_of_image|>"]

    def video_format(self, processor: Settings) -> VideoFormat:
        return VideoFormat(self)
