"""Encoder-decoder transformers: cross-attention, and the layers that Whisper and Marian share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.blocks import MASKED, Activation, join_heads, layer_norm, linear, mlp, split_heads
from ovgenai.graphs.decoder import DecoderGraph, variable_for
from ovgenai.graphs.ops import (
    Node,
    arange,
    build_model,
    dim,
    f32,
    i64,
    parameter,
    permute,
    pick,
    reshape,
    shape,
    take,
    unsqueeze,
    width,
)
from ovgenai.graphs.surgery import model_outputs, rewire
from ovgenai.graphs.weights import Weights

SOURCE = "encoder_hidden_states"
SOURCE_MASK = "encoder_attention_mask"
_SOURCE_INDEX = "source_rows"
_KEY_BLOCK = 64


def padding_mask(attention_mask: Node) -> Node:
    """`[batch, tokens]`, with 0 for padding, to what attention adds to its scores."""
    return unsqueeze(op.select(op.equal(attention_mask, i64(0)), f32(MASKED), f32(0)), 1, 2)


class _BeamGrid:
    """The decoder's rows as a grid of `[sources, max_beams]`, however they have forked and ended.

    The beams of one source attend to it as one row, so that its keys and values are read once and never copied.
    """

    def __init__(self, source_index: Node, sources: Node) -> None:
        """`source_index` has the source of each row, and `sources` is their number."""
        source_index = op.convert(source_index, "i64")
        rows = arange(dim(source_index, 0))
        is_sibling = op.equal(unsqueeze(source_index, 1), unsqueeze(source_index, 0))
        is_earlier = op.logical_and(is_sibling, op.greater(unsqueeze(rows, 1), unsqueeze(rows, 0)))
        beam_index = op.reduce_sum(op.convert(is_earlier, "i64"), i64([1]))
        max_beams = op.reduce_max(beam_index, i64([0]), keep_dims=True) + i64(1)
        self._cells = source_index * max_beams + beam_index
        self._size = sources * max_beams

    def group_beams_by_source(self, x: Node) -> Node:
        """`[rows, tokens, width]` to `[sources * max_beams, tokens, width]`, with zeros in the unused cells."""
        empty = op.broadcast(f32(0), shape(self._size, dim(x, 1), width(x)))
        return op.scatter_update(empty, self._cells, x, i64(0))

    def ungroup(self, x: Node) -> Node:
        return pick(x, self._cells)


class CrossDecoderGraph(DecoderGraph):
    """A decoder that also attends to an encoder's output, whose keys and values are computed in the first call."""

    def __init__(self, source_width: int, *, is_batched: bool) -> None:
        """With `is_batched` each row starts on a padded source of its own. Otherwise all rows share one."""
        super().__init__()
        self.source = parameter(SOURCE, [-1 if is_batched else 1, -1, source_width], "f32")
        self._source_mask = None
        self.inputs.append(self.source)
        if is_batched:
            attention_mask = parameter(SOURCE_MASK, [-1, -1], "i64")
            self.inputs.append(attention_mask)
            self._source_mask = padding_mask(attention_mask)
            sources = dim(self.source, 0)
            self._grid = _BeamGrid(self.carried(_SOURCE_INDEX, arange(sources, "i32"), lambda past: past), sources)

    def attend_source(self, layer: int, q: Node, k: Node, v: Node, heads: int) -> Node:
        """Cross-attention. `k` and `v` are made from `source`, and none of the three has its heads split yet."""
        k = self.computed_once(f"past_key_values.{layer}.encoder.key", split_heads(k, heads))
        v = self.computed_once(f"past_key_values.{layer}.encoder.value", split_heads(v, heads))

        def attend(q: Node, sources: int | Node) -> Node:
            # Left to scale by itself, the CPU plugin would scale and transpose all the keys at every step.
            scaled = reshape(q, sources, -1, width(q)) * f32((width(q) // heads) ** -0.5)
            y = op.scaled_dot_product_attention(split_heads(scaled, heads), k, v, self._source_mask, f32(1))
            return reshape(join_heads(y), dim(q, 0), -1, width(q))

        if self._source_mask is None:
            return attend(q, 1)
        return self._grid.ungroup(attend(self._grid.group_beams_by_source(q), dim(self.source, 0)))


def has_single_source(decoder: ov.Model) -> bool:
    """Whether the decoder is a `CrossDecoderGraph` whose rows all share one source."""
    names = {variable.get_info().variable_id for variable in decoder.get_variables()}
    return "past_key_values.0.encoder.key" in names and decoder.input(SOURCE).get_partial_shape()[0] == 1


def batch_sources(decoder: ov.Model) -> ov.Model:
    """The load-time pass that lets a decoder with a single source take several of one length, a row on each.

    It also keeps the keys in transposed blocks, which the CPU plugin reads twice as fast as whole matrices.
    """
    decoder = decoder.clone()
    source = decoder.input(SOURCE).get_node()
    source.set_partial_shape(ov.PartialShape([-1, -1, width(source)]))
    beams = decoder.input("beam_idx").get_node()
    sources = dim(source, 0)
    sinks = [sink for sink in decoder.get_sinks() if ".encoder." not in sink.get_attributes()["variable_id"]]

    def state(name: str, initial: Node, form: Sequence[int], update: Callable[[Node], Node] = lambda x: x) -> Node:
        variable = variable_for(name, initial, form)
        value = update(op.read_value(initial, variable))
        sinks.append(op.assign(value, variable))
        return value

    grid = _BeamGrid(state(_SOURCE_INDEX, arange(sources, "i32"), [-1], partial(pick, index=beams)), sources)
    for layer, attention in enumerate(cross_attentions(decoder)):
        q, k, v = (attention.input_value(index).get_node() for index in range(3))
        heads = q.get_output_partial_shape(0)[1].get_length()
        size = width(q)
        k = _key_blocks(k.input_value(0).get_node().input_value(0).get_node(), heads, size)
        k = state(f"past_key_values.{layer}.encoder.key", k, [-1, heads, -1, size, _KEY_BLOCK])
        v = state(f"past_key_values.{layer}.encoder.value", v.input_value(0).get_node(), [-1, heads, -1, size])
        rows = reshape(q.input_value(0).get_node(), dim(beams, 0), -1, heads * size)  # scaled, and not yet transposed
        grouped = grid.group_beams_by_source(rows)
        queries = split_heads(reshape(grouped, sources, -1, heads * size), heads)
        scores = op.matmul(unsqueeze(queries, 2), k, False, False)
        scores = take(reshape(permute(scores, 0, 1, 3, 2, 4), 0, 0, 0, -1), 0, dim(source, 1), 3)
        y = join_heads(op.matmul(op.softmax(scores, 3), v, False, False))
        y = grid.ungroup(reshape(y, dim(grouped, 0), -1, heads * size))
        [transpose] = attention.output(0).get_target_inputs()
        rewire(transpose.get_node().output(0), reshape(y, 1, -1, heads, size))
    batched = build_model(decoder.friendly_name, model_outputs(decoder), decoder.get_parameters(), sinks)
    batched.validate_nodes_and_infer_types()
    return batched


def _key_blocks(keys: Node, heads: int, size: int) -> Node:
    """`[sources, length, heads, size]` to `[sources, heads, blocks, size, _KEY_BLOCK]`, padded with zeros."""
    padding = op.floor_mod(op.negative(dim(keys, 1)), i64(_KEY_BLOCK))
    padded = op.pad(keys, i64([0, 0, 0, 0]), shape(0, padding, 0, 0), "constant")
    return permute(reshape(padded, 0, -1, _KEY_BLOCK, heads, size), 0, 3, 1, 4, 2)


def cross_attentions(decoder: ov.Model) -> list[Node]:
    """The decoder's cross-attention nodes. Each layer attends to its own tokens first."""
    return [node for node in decoder.get_ordered_ops() if node.get_type_name() == "ScaledDotProductAttention"][1::2]


@dataclass(frozen=True)
class Layers:
    """Builds encoder and decoder layers, with transformers' tensor names for BART and its kin."""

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
