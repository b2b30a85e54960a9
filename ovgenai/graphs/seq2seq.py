"""Encoder-decoder transformers: cross-attention, and the layers that Whisper and Marian share."""

from collections.abc import Callable
from dataclasses import dataclass

import openvino.opset15 as op

from ovgenai.graphs.blocks import MASKED, Activation, join_heads, layer_norm, linear, mlp, split_heads
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node, arange, dim, f32, i64, parameter, pick, reshape, shape, unsqueeze, width
from ovgenai.graphs.weights import Weights

SOURCE, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"


def padding_mask(attention_mask: Node) -> Node:
    """`[batch, tokens]`, with 0 for padding, to what attention adds to its scores."""
    return unsqueeze(op.select(op.equal(attention_mask, i64(0)), f32(MASKED), f32(0)), 1, 2)


class CrossDecoderGraph(DecoderGraph):
    """A decoder that also attends to an encoder's output. Its keys and values are computed in the first call alone."""

    def __init__(self, source_width: int, *, is_batched: bool) -> None:
        """With `is_batched` each row starts on a padded source of its own. Otherwise all rows share one."""
        super().__init__()
        self.source, self._source_mask = parameter(SOURCE, [-1 if is_batched else 1, -1, source_width], "f32"), None
        self.inputs.append(self.source)
        if is_batched:
            self.inputs.append(attention_mask := parameter(SOURCE_MASK, [-1, -1], "i64"))
            self._source_mask = padding_mask(attention_mask)
            self._seats, self._seat_count = self._seat_by_source()

    def attend_source(self, layer: int, q: Node, k: Node, v: Node, heads: int) -> Node:
        """`k` and `v` are made from `source`. None of the three has its heads split yet.

        The rows of one source attend as one row, so that its keys and values are read once and never copied.
        """
        k, v = (
            self.computed_once(f"past_key_values.{layer}.encoder.{kind}", split_heads(part, heads))
            for kind, part in (("key", k), ("value", v))
        )

        def attend(q: Node, sources: int | Node) -> Node:
            # Left to scale by itself, the CPU plugin would scale and transpose all the keys at every step.
            scaled = reshape(q, sources, -1, width(q)) * f32((width(q) // heads) ** -0.5)
            y = op.scaled_dot_product_attention(split_heads(scaled, heads), k, v, self._source_mask, f32(1))
            return reshape(join_heads(y), dim(q, 0), -1, width(q))

        if self._source_mask is None:
            return attend(q, 1)
        empty = op.broadcast(f32(0), shape(self._seat_count, dim(q, 1), width(q)))
        return pick(attend(op.scatter_update(empty, self._seats, q, i64(0)), dim(self.source, 0)), self._seats)

    def _seat_by_source(self) -> tuple[Node, Node]:
        """Each row's place in a grid with a line for each source, and the size of that grid. Rows fork and end."""
        sources = dim(self.source, 0)
        owners = op.convert(self.carried("source_rows", arange(sources, "i32"), lambda past: past), "i64")
        rows = arange(dim(owners, 0))
        is_sibling = op.equal(unsqueeze(owners, 1), unsqueeze(owners, 0))
        is_elder = op.logical_and(is_sibling, op.greater(unsqueeze(rows, 1), unsqueeze(rows, 0)))
        ranks = op.reduce_sum(op.convert(is_elder, "i64"), i64([1]))
        line = op.reduce_max(ranks, i64([0]), keep_dims=True) + i64(1)
        return owners * line + ranks, sources * line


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
