"""GLM-4 and GLM-Edge: Llama whose RoPE turns neighbouring values, and whose attention has no bias on its output."""

import numpy as np

from ovgenai.families.text.llama import Llama, Tables, Variant
from ovgenai.graphs.blocks import linear, rotate, split_heads
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node, pick, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_VARIANT = Variant(
    {
        "vocab_size": 151552,
        "intermediate_size": 13696,
        "num_hidden_layers": 40,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "partial_rotary_factor": 0.5,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1.5625e-7,
        "attention_bias": True,
    }
)
_OCR = Variant(
    {"vocab_size": 59392, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 16}
    | {"num_attention_heads": 16, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5}
)


class Glm(Llama):
    def __init__(self, config: Settings, variant: Variant = _VARIANT) -> None:
        super().__init__(config, variant)

    def _attention(self, graph: DecoderGraph, index: int, x: Node, weights: Weights, tables: Tables) -> Node:
        size = self._head_size
        turned = width(tables[0])
        bias = self._config.get("attention_bias", bool, False)

        def project(name: str, heads: int) -> Node:
            return linear(x, weights / name, heads * size, bias=bias)

        def rotated(name: str, heads: int) -> Node:
            # Even values before odd ones make this Llama's RoPE, and scores do not depend on an order that Q and K
            # share. The weights keep theirs, so that adapters fit them.
            order = np.arange(heads)[:, None] * size + np.r_[0:turned:2, 1:turned:2, turned:size]
            return rotate(split_heads(pick(project(name, heads), order.ravel(), axis=2), heads), *tables)

        q = rotated("q_proj", self._heads)
        k = rotated("k_proj", self._kv_heads)
        v = split_heads(project("v_proj", self._kv_heads), self._kv_heads)
        y = graph.attend(index, q, k, v, window=self.windows[index], scale=self._scale)
        return linear(y, weights / "o_proj", self.hidden_size, bias=False)


class GlmOcrText(Glm):
    """GLM-OCR's decoder, which has a norm after each block as well as before it."""

    def __init__(self, config: Settings) -> None:
        config.choice("attention_bias", False)
        super().__init__(config, _OCR)
        self.unused_tensors = rf"language_model\.layers\.{len(self._kinds)}\."  # it predicts a further token

    def _mixer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        return self._norm(super()._mixer(graph, index, x, layer, tables), layer / "post_self_attn_layernorm")

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        return self._norm(super()._feed_forward(index, x, layer), layer / "post_mlp_layernorm")
