"""Pixtral and Mistral 3: a picture at nearly its own size, with a special token after each row of tokens."""

import math

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.llava import projector
from ovgenai.families.processing.patches import MergedPatches
from ovgenai.families.processing.plans import Layout, Plan, run_of
from ovgenai.graphs import blocks
from ovgenai.graphs.ops import Node, build_model, reshape, unsqueeze, width
from ovgenai.graphs.rope import base_frequencies
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_VISION_DEFAULTS = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 1024,
    "patch_size": 16,
    "rope_theta": 10000.0,
}
_EPS = 1e-5
_LOW_DETAIL = 4
"""`detail="low"` divides the longest side that the model takes by this."""


class Pixtral(VisionFamily):
    placeholder = "[IMG]"

    def __init__(self, config: Settings, processor: Settings) -> None:
        self._config = config
        self._vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS)
        self.text_config = config.section("text_config").with_defaults({"model_type": "llama"})
        self._vision.choice("model_type", "pixtral")
        config.with_defaults({"vision_feature_layer": -2}).choice("vision_feature_layer", -1)
        rope = self._vision.section("rope_parameters")
        rope.choice("rope_type", "default", "axial")  # two names for the same
        self._theta = rope.get("rope_theta", float, self._vision.get("rope_theta", float))
        patch = self._vision.count("patch_size")
        most = self._vision.count("image_size")
        self.preprocessing = self._patches = MergedPatches(processor, patch, self._read_merge())
        size = processor.section("size")
        for key in ("height", "width"):
            size.choice(key, None)
        self._longest = size.count("longest_edge", 1024)
        if self._longest > most:
            raise size.error("longest_edge", f"is {self._longest}, but the vision tower takes at most {most}")

    def _read_merge(self) -> int:
        """How many patches along each side give one token."""
        key = "vision_feature_select_strategy"
        self._config.with_defaults({key: "default"}).choice(key, "full")
        return 1

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        tower = weights.find("vision_tower", "model.vision_tower", holding="patch_conv.weight")
        vision = self._vision
        (pixels, grid) = self._patches.parameters()
        hidden = vision.count("hidden_size")
        heads = vision.count("num_attention_heads")
        inner = vision.count("intermediate_size")
        act = blocks.activation(vision, "hidden_act", "gelu")
        frequencies = base_frequencies(hidden // heads, self._theta).tolist()
        tables = self._patches.rotary_tables(grid, frequencies[::2], frequencies[1::2])
        x = blocks.linear(unsqueeze(pixels, 0), (tower / "patch_conv").at_least("f16"), hidden, bias=False)
        x = blocks.rms_norm(x, tower / "ln_pre", _EPS)
        for index in range(vision.count("num_hidden_layers")):
            layer = tower / "transformer.layers" / index
            x = x + _attention(blocks.rms_norm(x, layer / "attention_norm", _EPS), layer / "attention", heads, tables)
            normed = blocks.rms_norm(x, layer / "ffn_norm", _EPS)
            x = x + blocks.gated_mlp(normed, layer / "feed_forward", inner, act, bias=False)
        rows = projector(self._merge(reshape(x, -1, hidden), weights), weights, self._config, hidden_size)
        return build_model("encoder", {"embeddings": rows}, [pixels, grid])

    def _merge(self, x: Node, weights: Weights) -> Node:
        return x

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        ratio = max(1.0, max(size) / (self._longest / _LOW_DETAIL if detail == "low" else self._longest))
        grid = Size(*(max(1, math.ceil(math.floor(side / ratio) / self._patches.cell)) for side in size))
        return self._patches.plan(size, grid, budget)

    def layout(self, plan: Plan) -> Layout:
        rows, columns = plan.tiles[0].grid
        row: Layout = [run_of(columns), "[IMG_BREAK]"]
        return [*row * (rows - 1), run_of(columns), "[IMG_END]"]


class Mistral3(Pixtral):
    def __init__(self, config: Settings, processor: Settings) -> None:
        defaults = {"vision_feature_layer": -1, "multimodal_projector_bias": False}
        super().__init__(config.with_defaults(defaults), processor)
        self.text_config = config.section("text_config").with_defaults({"model_type": "mistral"})

    def _read_merge(self) -> int:
        return self._config.count("spatial_merge_size", 2)

    def _merge(self, x: Node, weights: Weights) -> Node:
        module = weights.find("multi_modal_projector", "model.multi_modal_projector", holding="norm.weight")
        x = blocks.rms_norm(x, module / "norm", self.text_config.get("rms_norm_eps", float, 1e-6))
        cells = self._patches.cells_by_channel(x)
        return blocks.linear(cells, module / "patch_merger.merging_layer", width(x), bias=False)


def _attention(x: Node, weights: Weights, heads: int, tables: tuple[Node, Node]) -> Node:
    q, k, v = (blocks.split_heads(blocks.linear(x, weights / f"{c}_proj", width(x), bias=False), heads) for c in "qkv")
    y = op.scaled_dot_product_attention(blocks.rotate(q, *tables), blocks.rotate(k, *tables), v)
    return blocks.linear(blocks.join_heads(y), weights / "o_proj", width(x), bias=False)
