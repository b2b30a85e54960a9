"""Encoder-decoder transformers: cross-attention, and the layers that Whisper and Marian share."""

from collections.abc import Callable
from dataclasses import dataclass

import openvino.opset15 as op

from ovgenai.graphs.blocks import MASKED, Activation, join_heads, layer_norm, linear, mlp, split_heads
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node, dim, f32, i64, parameter, reshape, unsqueeze, width
from ovgenai.graphs.weights import Weights

SOURCE, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"


def padding_mask(seen: Node) -> Node:
    """`[batch, tokens]`, with 0 for padding, to what attention adds to its scores."""
    return unsqueeze(op.select(op.equal(seen, i64(0)), f32(MASKED), f32(0)), 1, 2)


class CrossDecoderGraph(DecoderGraph):
    """A decoder that also attends to an encoder's output. Its keys and values are computed in the first call alone."""

    def __init__(self, source_width: int, *, is_batched: bool) -> None:
        """With `is_batched` each row starts on a padded source of its own. Otherwise all rows share one."""
        super().__init__()
        self.source, self._source_mask = parameter(SOURCE, [-1 if is_batched else 1, -1, source_width], "f32"), None
        self.inputs.append(self.source)
        if is_batched:
            self.inputs.append(seen := parameter(SOURCE_MASK, [-1, -1], "i64"))
            self._source_mask = self.carried("source_mask", padding_mask(seen), lambda past: past)

    def attend_source(self, layer: int, q: Node, k: Node, v: Node, heads: int) -> Node:
        """`k` and `v` are made from `source`. None of the three has its heads split yet."""
        names = (f"past_key_values.{layer}.encoder.{kind}" for kind in ("key", "value"))
        parts = zip(names, (split_heads(k, heads), split_heads(v, heads)), strict=True)
        if self._source_mask is not None:
            k, v = (self.carried(name, part, lambda past: past) for name, part in parts)
            return join_heads(op.scaled_dot_product_attention(split_heads(q, heads), k, v, self._source_mask))
        k, v = (self.computed_once(name, part) for name, part in parts)
        as_one_row = split_heads(reshape(q, 1, -1, width(q)), heads)  # so that beams read the source once
        return reshape(join_heads(op.scaled_dot_product_attention(as_one_row, k, v)), dim(q, 0), -1, width(q))


@dataclass(frozen=True)
class Layers:
    """With transformers' tensor names for BART and its kin."""

    heads: int
    inner: int
    act: Activation
    norm_first: bool
    key_bias: bool = True
    eps: float = 1e-5

    def encoder_layer(self, x: Node, weights: Weights, mask: Node | None = None) -> Node:
        def attention(x: Node) -> Node:
            q, k, v = (split_heads(part, self.heads) for part in self._project(x, x, weights / "self_attn"))
            y = join_heads(op.scaled_dot_product_attention(q, k, v, mask))
            return linear(y, weights / "self_attn.out_proj", width(x))

        return self._feed_forward(self._residual(x, weights / "self_attn_layer_norm", attention), weights)

    def decoder_layer(self, graph: CrossDecoderGraph, index: int, x: Node, weights: Weights) -> Node:
        def attention(x: Node) -> Node:
            y = graph.attend_source(index, *self._project(x, graph.source, weights / "encoder_attn"), self.heads)
            return linear(y, weights / "encoder_attn.out_proj", width(x))

        x = self._residual(x, weights / "self_attn_layer_norm", lambda x: self.look_back(graph, index, x, weights))
        x = self._residual(x, weights / "encoder_attn_layer_norm", attention)
        return graph.end_layer(index, self._feed_forward(x, weights))

    def look_back(self, graph: CrossDecoderGraph, index: int, x: Node, weights: Weights) -> Node:
        """How a decoder layer sees earlier tokens."""
        q, k, v = (split_heads(part, self.heads) for part in self._project(x, x, weights / "self_attn"))
        return linear(graph.attend(index, q, k, v), weights / "self_attn.out_proj", width(x))

    def _project(self, x: Node, source: Node, weights: Weights) -> tuple[Node, Node, Node]:
        k = linear(source, weights / "k_proj", width(x), bias=self.key_bias)
        return linear(x, weights / "q_proj", width(x)), k, linear(source, weights / "v_proj", width(x))

    def _feed_forward(self, x: Node, weights: Weights) -> Node:
        return self._residual(
            x, weights / "final_layer_norm", lambda x: mlp(x, weights / "fc1", weights / "fc2", self.inner, self.act)
        )

    def _residual(self, x: Node, norm: Weights, block: Callable[[Node], Node]) -> Node:
        if self.norm_first:
            return x + block(layer_norm(x, norm, self.eps))
        return layer_norm(x + block(x), norm, self.eps)
