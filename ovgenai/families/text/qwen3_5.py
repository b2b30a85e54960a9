"""Qwen3.5's text model: layers of gated DeltaNet, with gated attention in every few.

The recurrent layers do not read the attention mask. So rows are padded on the right, and a padded row cannot go on.
"""

from functools import partial

import numpy as np
import openvino.opset15 as op

from ovgenai.families.text.llama import FULL, Llama, Tables, Variant
from ovgenai.graphs.blocks import join_heads, linear, rms_norm, rotate, split_heads
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.delta_rule import chunked_delta_rule, stepwise_delta_rule
from ovgenai.graphs.ops import END, Node, f32, i64, pick, reshape, take
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_LINEAR = "linear_attention"
QWEN3_5 = Variant(
    {
        "vocab_size": 248320,
        "intermediate_size": 12288,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25,
    },
    norm_offset=1.0,
    kinds=(FULL, _LINEAR),
)


class Qwen35(Llama):
    unused_tensors = r"(^|\.)mtp\."  # it predicts a further token
    _delta_rule = staticmethod(stepwise_delta_rule)

    def __init__(self, config: Settings, variant: Variant = QWEN3_5) -> None:
        super().__init__(config, variant)
        config.choice("hidden_act", "silu", "swish")
        config.choice("attn_output_gate", True)
        config.choice("output_gate_type", "silu", "swish")
        config.choice("mlp_only_layers", [])
        self._key_heads = config.count("linear_num_key_heads", 16)
        self._value_heads = config.count("linear_num_value_heads", 32)
        if self._value_heads % self._key_heads:
            problem = f"is {self._key_heads}, which does not divide {self._value_heads} value heads"
            raise config.error("linear_num_key_heads", problem)
        self._key_size = config.count("linear_key_head_dim", 128)
        self._value_size = config.count("linear_value_head_dim", 128)
        self._taps = config.count("linear_conv_kernel_dim", 4)
        if self._taps == 1:
            raise config.error("linear_conv_kernel_dim", "is 1; ovgenai implements only 2 or more")

    def _default_kind(self, index: int) -> str:
        return _LINEAR if (index + 1) % self._config.count("full_attention_interval", 4) else FULL

    def _mixer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        if self._kinds[index] == FULL:
            return super()._mixer(graph, index, x, layer, tables)
        return self._delta_net(graph, index, x, layer / "linear_attn")

    def _attention(self, graph: DecoderGraph, index: int, x: Node, weights: Weights, tables: Tables) -> Node:
        bias = self._config.get("attention_bias", bool, False)
        size = self._head_size

        def project(name: str, heads: int, each: int) -> Node:
            return split_heads(linear(x, weights / name, heads * each, bias=bias), heads)

        both = project("q_proj", self._heads, 2 * size)  # each head's query, then its gate
        q = self._norm(take(both, 0, size, 3), weights / "q_norm")
        k = self._norm(project("k_proj", self._kv_heads, size), weights / "k_norm")
        y = graph.attend(index, rotate(q, *tables), rotate(k, *tables), project("v_proj", self._kv_heads, size))
        gate = op.sigmoid(join_heads(take(both, size, END, 3)))
        return linear(y * gate, weights / "o_proj", self.hidden_size, bias=bias)

    def _delta_net(self, graph: DecoderGraph, index: int, x: Node, weights: Weights) -> Node:
        heads = self._value_heads
        size = self._value_size
        keys = self._key_heads * self._key_size
        values = heads * size
        mixed = linear(x, weights / "in_proj_qkv", 2 * keys + values, bias=False)
        mixed = op.swish(graph.convolve(index, mixed, weights / "conv1d", self._taps))
        q = self._unit_heads(take(mixed, 0, keys, 2))
        k = self._unit_heads(take(mixed, keys, 2 * keys, 2))
        v = reshape(take(mixed, 2 * keys, END, 2), 0, 0, heads, size)

        exact = weights.at_least("f16")  # these two are small, and their errors add up along the row
        a, b = (linear(x, exact / name, heads, bias=False) for name in ("in_proj_a", "in_proj_b"))
        step = op.softplus(a + f32([[weights.array("dt_bias", heads)]]))
        decay = step * f32([[-np.exp(weights.array("A_log", heads))]])
        rate = op.sigmoid(b)
        update = partial(self._delta_rule, q, k, v, decay, rate)
        y = graph.recur(f"memory.{index}", (heads, self._key_size, size), update)

        y = rms_norm(y, weights / "norm", self._config.get("rms_norm_eps", float))  # the one norm with no offset
        gate = op.swish(linear(x, weights / "in_proj_z", values, bias=False))
        return linear(reshape(y, 0, 0, values) * gate, weights / "out_proj", self.hidden_size, bias=False)

    def _unit_heads(self, x: Node) -> Node:
        """Queries or keys of length 1, repeated for the value heads that share them."""
        x = reshape(x, 0, 0, self._key_heads, self._key_size)
        x = pick(x, np.arange(self._key_heads).repeat(self._value_heads // self._key_heads), axis=2)
        # This comes last, since the delta rule is not fused straight after a Gather.
        return x * op.power(op.reduce_sum(x * x, i64([-1]), keep_dims=True) + f32(1e-6), f32(-0.5))


class Qwen35Backbone(Qwen35):
    """Qwen3.5 for scoring, where every call has many tokens."""

    _delta_rule = staticmethod(chunked_delta_rule)
