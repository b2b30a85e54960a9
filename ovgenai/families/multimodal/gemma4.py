"""Gemma 4: a picture scaled to a fixed number of tokens in its own shape, each the mean of a square of patches."""

import math

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.patches import MergedPatches
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.text.gemma4 import Gemma4
from ovgenai.graphs import blocks
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.ops import Node, build_model, dim, f32, i64, pick, reshape, shape, unsqueeze, width
from ovgenai.graphs.rope import base_frequencies
from ovgenai.graphs.vit import merge_order_places
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_VISION_DEFAULTS = {
    **{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12},
    **{"head_dim": 64, "patch_size": 16, "pooling_kernel_size": 3, "position_embedding_size": 10240},
}
_LOW_DETAIL_TOKENS = 70
"""The fewest that it was trained with."""


class _Gemma4Pictures(VisionFamily):
    placeholder = "<|image|>"
    unused_tensors = r"(^|\.)(audio_tower|embed_audio)\."
    _patches: MergedPatches
    _tokens: int

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        tokens = max(1, min(self._tokens, _LOW_DETAIL_TOKENS if detail == "low" else math.inf, budget or math.inf))
        cell = self._patches.cell
        factor = math.sqrt(tokens * cell**2 / (size.height * size.width))
        grid = Size(*(math.floor(factor * side / cell) for side in size))
        if not min(grid):
            grid = Size(*(min(side // min(size), int(tokens)) for side in size))
        return self._patches.plan(size, grid, None)

    def layout(self, plan: Plan) -> Layout:
        return ["<|image>", *plan.tiles, "<image|>"]


class Gemma4Unified(_Gemma4Pictures):
    """Gemma 4 12B has no tower: each square of pixels is projected to one token."""

    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = config.section("text_config").with_defaults({"model_type": "gemma4_unified_text"})
        self._vision = vision = config.section("vision_config")
        side = vision.count("patch_size", 16) * vision.count("pooling_kernel_size", 3)
        self.preprocessing = self._patches = MergedPatches(processor.with_defaults({"do_normalize": False}), side, 1)
        self._tokens = processor.count("max_soft_tokens", 280)
        two_way = self.text_config.values.get("use_bidirectional_attention", "vision") == "vision"
        self.columns = Columns(two_way=two_way, longest_run=self._tokens * two_way, is_two_way_local=True)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        vision = self._vision
        embedder = weights.find("model.vision_embedder", "model.embed_vision", holding="pos_embedding")
        last = weights.find(
            "model.embed_vision", "model.embed_vision.multimodal_embedder", holding="embedding_projection.weight"
        )
        size = vision.count("mm_embed_dim", 3840)
        pixels, grid = self._patches.parameters()
        x = blocks.layer_norm(self._patches.channels_last(pixels), embedder / "patch_ln1", 1e-5)
        x = blocks.layer_norm(
            blocks.linear(x, (embedder / "patch_dense").at_least("f16"), size), embedder / "patch_ln2", 1e-5
        )
        table = embedder.array("pos_embedding", vision.count("mm_posemb_size", 1120), 2, size)[: self._tokens]
        rows, columns = merge_order_places(grid, 1)
        x = x + pick(f32(table[:, 0]), columns) + pick(f32(table[:, 1]), rows)
        x = blocks.rms_norm(
            blocks.layer_norm(x, embedder / "pos_norm", 1e-5), None, vision.get("rms_norm_eps", float, 1e-6)
        )
        x = blocks.linear(x, last / "embedding_projection", hidden_size, bias=False)
        if self.columns.two_way:
            x = op.concat([x, op.broadcast(f32(1), shape(dim(x, 0), 1))], 1)
        return build_model("encoder", {"embeddings": x}, [pixels, grid])


class Gemma4Vision(_Gemma4Pictures):
    def __init__(self, config: Settings, processor: Settings) -> None:
        self.text_config = config.section("text_config").with_defaults({"model_type": "gemma4_text"})
        self._vision = vision = config.section("vision_config").with_defaults(_VISION_DEFAULTS)
        self._heads = vision.count("num_attention_heads")
        self._eps = vision.get("rms_norm_eps", float, 1e-6)
        vision.choice("num_key_value_heads", self._heads)
        vision.section("rope_parameters").choice("rope_type", "default", "axial")  # two names for the same
        sides = vision.count("patch_size"), vision.count("pooling_kernel_size")
        self.preprocessing = self._patches = MergedPatches(processor.with_defaults({"do_normalize": False}), *sides)
        self._tokens = processor.count("max_soft_tokens", 280)
        self._text = Gemma4(self.text_config)
        two_way = self.text_config.choice("use_bidirectional_attention", None, "vision") is not None
        self.columns = Columns(
            two_way=two_way,
            longest_run=self._tokens * two_way,
            is_two_way_local=True,
            per_layer=self._text.per_layer_width,
        )

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        root = weights.find("model", "", holding="embed_vision.embedding_projection.weight")
        vision = self._vision
        tower = root / "vision_tower"
        (pixels, grid) = self._patches.parameters()
        theta = vision.section("rope_parameters").get("rope_theta", float, 100.0)
        frequencies = base_frequencies(vision.count("head_dim") // 2, theta).tolist()
        tables = self._patches.rotary_tables(grid, frequencies, frequencies)
        x = self._embed(pixels, grid, tower / "patch_embedder")
        for index in range(vision.count("num_hidden_layers")):
            layer = tower / "encoder.layers" / index
            y = self._attention(self._norm(x, layer / "input_layernorm"), layer / "self_attn", tables)
            x = x + self._norm(y, layer / "post_attention_layernorm")
            y = self._mlp(self._norm(x, layer / "pre_feedforward_layernorm"), layer / "mlp")
            x = x + self._norm(y, layer / "post_feedforward_layernorm")
        x = self._standardised(op.reduce_mean(reshape(x, -1, self._patches.merge**2, width(x)), i64([1])), tower)
        x = blocks.linear(x, root / "embed_vision.embedding_projection", hidden_size, bias=False)
        if further := self._text.media_columns(weights) + [1.0] * self.columns.two_way:
            x = op.concat([x, op.broadcast(f32(further), shape(dim(x, 0), len(further)))], 1)
        return build_model("encoder", {"embeddings": x}, [pixels, grid])

    def _embed(self, pixels: Node, grid: Node, weights: Weights) -> Node:
        hidden = self._vision.count("hidden_size")
        places = self._vision.count("position_embedding_size")
        x = unsqueeze(self._patches.channels_last(pixels) * f32(2) - f32(1), 0)
        x = blocks.linear(x, (weights / "input_proj").at_least("f16"), hidden, bias=False)
        longest = self._tokens * self._patches.merge  # the tables are longer than any picture
        by_column, by_row = weights.array("position_embedding_table", 2, places, hidden)[:, :longest]
        rows, columns = merge_order_places(grid, self._patches.merge)
        return x + pick(f32(by_column), columns) + pick(f32(by_row), rows)

    def _attention(self, x: Node, weights: Weights, tables: tuple[Node, Node]) -> Node:
        heads = self._heads
        size = self._vision.count("head_dim")
        q, k, v = (blocks.split_heads(self._linear(x, weights / f"{name}_proj", heads * size), heads) for name in "qkv")
        # A head's first half turns with the column and its second with the row. In this order it is the usual RoPE.
        order = np.arange(size).reshape(4, -1)[[2, 0, 3, 1]].ravel()
        q, k = (pick(self._norm(y, weights / name), order, axis=3) for y, name in ((q, "q_norm"), (k, "k_norm")))
        q = blocks.rotate(q, *tables)
        k = blocks.rotate(k, *tables)
        y = op.scaled_dot_product_attention(q * f32(size**0.5), k, self._norm(v, None))
        return self._linear(blocks.join_heads(y), weights / "o_proj", width(x))

    def _mlp(self, x: Node, weights: Weights) -> Node:
        act = blocks.activation(self._vision, "hidden_activation", "gelu_pytorch_tanh")
        inner = self._vision.count("intermediate_size")
        gate, up = (self._linear(x, weights / name, inner) for name in ("gate_proj", "up_proj"))
        return self._linear(act(gate) * up, weights / "down_proj", width(x))

    def _linear(self, x: Node, weights: Weights, out: int) -> Node:
        def clipped(y: Node, side: str) -> Node:
            if not self._vision.get("use_clipped_linears", bool, False):
                return y
            return op.clamp(y, *(float(np.nan_to_num(weights.array(f"{side}_{end}"))) for end in ("min", "max")))

        return clipped(blocks.linear(clipped(x, "input"), weights / "linear", out, bias=False), "output")

    def _standardised(self, x: Node, tower: Weights) -> Node:
        """The reference first multiplies by the root of the width, which would overflow f16."""
        root = width(x) ** 0.5
        if not self._vision.get("standardize", bool, False):
            return blocks.rms_norm(x, None, self._eps / root**2)
        shift, scale = (tower.array(name, width(x)) for name in ("std_bias", "std_scale"))
        return self._norm((x - f32([shift / root])) * f32([scale * root]), None)

    def _norm(self, x: Node, weights: Weights | None) -> Node:
        return blocks.rms_norm(x, weights, self._eps)
