"""What every stateful decoder has: its inputs, attention masks and KV cache.

The names are optimum-intel's. The cache's form is the one that the CPU plugin fuses and that the paged-attention
and NPU transformations recognise, so change it only with the fusion tests in view.
"""

from collections.abc import Callable, Sequence

import openvino as ov
import openvino.opset15 as op
from openvino.op.util import Variable, VariableInfo
from openvino.utils.node_factory import NodeFactory

from ovgenai.graphs.blocks import MASKED, join_heads
from ovgenai.graphs.columns import EXTRA_COLUMNS, PLAIN, Columns
from ovgenai.graphs.ops import (
    END,
    Node,
    arange,
    build_model,
    dim,
    f32,
    i64,
    named,
    parameter,
    permute,
    pick,
    reshape,
    shape,
    take,
    unsqueeze,
    width,
)
from ovgenai.graphs.weights import Weights

HIDDEN_STATES, LAST_HIDDEN_STATE = "hidden_states", "last_hidden_state"
RECURRENT = "recurrent."
"""Starts the name of each state that has a fixed size, and so cannot give a token back."""
CONVOLUTION = "convolution."
"""Follows `RECURRENT` in the name of a causal convolution's state."""


class DecoderGraph:
    def __init__(
        self,
        *,
        embeddings_width: int | None = None,
        position_axes: int = 1,
        columns: Columns = PLAIN,
        tokens: Node | None = None,
    ) -> None:
        """The graph takes `tokens`, by default ids; or with `embeddings_width` embeddings and further `columns`."""
        if embeddings_width is None:
            self._input = tokens or parameter("input_ids", [-1, -1], "i64")
        else:
            self._input = parameter("inputs_embeds", [-1, -1, columns.width(embeddings_width)], "f32")
        self.tokens, self._columns = self._input, columns
        if embeddings_width and width(self._input) > embeddings_width:
            self.tokens = take(self._input, 0, embeddings_width, 2)
            self.extra = named(take(self._input, embeddings_width, END, 2), EXTRA_COLUMNS)
        self.positions = parameter("position_ids", [-1, -1] if position_axes == 1 else [position_axes, -1, -1], "i64")
        self._attention_mask = parameter("attention_mask", [-1, -1], "i64")
        self._beams = parameter("beam_idx", [-1], "i32")
        self._batch, self._new = dim(self._input, 0), dim(self._input, 1)
        self.inputs = [self._input, self._attention_mask, self.positions, self._beams]
        self._masks: dict[int | None, Node] = {}
        self.sinks: list[Node] = []

    def attend(
        self,
        layer: int,
        q: Node,
        k: Node,
        v: Node,
        *,
        window: int | None = None,
        scale: float | None = None,
        sinks: Node | None = None,
    ) -> Node:
        """Causal attention over the KV cache and the new keys. Heads come in split and go out joined.

        `sinks` has a score for each head, which takes part in the softmax and has no value.
        """
        heads = q.get_output_partial_shape(0)[1].get_length()
        k = repeated_heads(self._remember(layer, "key", k), heads)
        v = repeated_heads(self._remember(layer, "value", v), heads)
        return join_heads(self._attention(q, k, v, window, scale, sinks))

    def _attention(
        self, q: Node, k: Node, v: Node, window: int | None, scale: float | None, sinks: Node | None
    ) -> Node:
        if window not in self._masks:
            self._masks[window] = self._mask(window)
        if sinks is None:
            return op.scaled_dot_product_attention(q, k, v, self._masks[window], f32(scale) if scale else None)
        inputs = (q, k, v, self._masks[window], f32(scale or width(q) ** -0.5), sinks)
        return NodeFactory("opset13").create(
            "ScaledDotProductAttention", [x.output(0) for x in inputs], {"causal": False}
        )

    def end_layer(self, layer: int, x: Node) -> Node:
        """The next layer's input, named as transformers counts it, for extra outputs and for splitting."""
        if layer < self._columns.deep_layers:
            x = x + take(self.extra, layer * width(x), (layer + 1) * width(x), 2)
        return named(x, f"{HIDDEN_STATES}.{layer + 1}")

    def finish(self, logits: Node) -> ov.Model:
        return build_model("decoder", {"logits": logits}, self.inputs, self.sinks)

    def zeros(self, *form: int) -> Node:
        """With a row for each sequence."""
        return op.broadcast(f32(0), shape(self._batch, *form))

    def state(self, name: str, initial: Node, form: Sequence[int] = ()) -> tuple[Node, Callable[[Node], None]]:
        """What the last call left, or else `initial`; and a function that leaves a value for the next call."""
        variable = variable_for(name, initial, form)
        return op.read_value(initial, variable), lambda value: self.sinks.append(op.assign(value, variable))

    def carried(self, name: str, initial: Node, update: Callable[[Node], Node], form: Sequence[int] = ()) -> Node:
        """A state with a row for each sequence, which follows the beams. Returns it as `update` leaves it."""
        past, keep = self.state(name, initial, form)
        keep(present := update(op.gather(past, self._beams, i64(0))))
        return present

    def recur(self, name: str, form: tuple[int, ...], step: Callable[[Node], tuple[Node, Node]]) -> Node:
        """The output of `step`, which takes a state that starts as zeros, and gives an output and the next state."""
        outputs = []

        def update(past: Node) -> Node:
            output, present = step(past)
            outputs.append(output)
            return present

        self.carried(RECURRENT + name, self.zeros(*form), update, [-1, *form])
        return outputs[0]

    def convolve(self, layer: int, x: Node, weights: Weights, taps: int) -> Node:
        """A causal convolution of each channel on its own, over a token and the few before it."""
        kernel = f32(weights.array("weight", width(x), 1, taps)[:, None])

        def step(past: Node) -> tuple[Node, Node]:
            joined = op.concat([past, permute(x, 0, 2, 1)], 2)
            return op.group_convolution(joined, kernel, [1], [0], [0], [1]), take(joined, 1 - taps, END, 2)

        return permute(self.recur(f"{CONVOLUTION}{layer}", (width(x), taps - 1), step), 0, 2, 1)

    def computed_once(self, name: str, value: Node) -> Node:
        """`value` as it was in a sequence's first call. The plugins then skip the nodes that made it."""
        kept, keep = self.state(name, value)
        keep(kept)
        return kept

    def _remember(self, layer: int, kind: str, new: Node) -> Node:
        heads, size = (new.get_output_partial_shape(0)[axis].get_length() for axis in (1, 3))
        name, empty = f"past_key_values.{layer}.{kind}present.{layer}.{kind}", self.zeros(heads, 0, size)
        return self.carried(name, empty, lambda past: op.concat([past, new], 2), [-1, heads, -1, size])

    def _mask(self, window: int | None) -> Node:
        total = dim(self._attention_mask, 1)

        def queries_and_keys(places: Node) -> tuple[Node, Node]:
            return unsqueeze(take(places, total - self._new, END, 1), 1, 3), unsqueeze(places, 1, 2)

        queries, keys = queries_and_keys(unsqueeze(arange(total), 0))
        earlier = op.greater_equal(queries - keys, i64(0))
        visible = op.logical_and(earlier, op.not_equal(unsqueeze(self._attention_mask, 1, 2), i64(0)))
        if self._columns.is_two_way(window):
            visible = op.logical_or(visible, self._same_run(total))
        if window is not None:  # counted in live tokens: padding and dropped tokens leave holes in the cache
            visible = _within_window(visible, *queries_and_keys(op.cum_sum(self._attention_mask, i64(1))), window)
        return op.select(visible, f32(0), f32(MASKED))

    def _same_run(self, total: Node) -> Node:
        """Which pairs of new tokens belong to one picture. A picture is never split between calls."""
        is_media = op.convert(op.greater(pick(self.extra, -1, axis=2), f32(0.5)), "i32")
        runs = (op.cum_sum(op.constant(1, ov.Type.i32) - is_media, i64(1)) + op.constant(1, ov.Type.i32)) * is_media
        keys = op.pad(runs, shape(0, total - self._new), i64([0, 0]), "constant")
        queries = unsqueeze(runs + is_media - op.constant(1, ov.Type.i32), 1, 3)  # -1 for text, which no key has
        return op.equal(queries, unsqueeze(keys, 1, 2))


def repeated_heads(x: Node, query_heads: int) -> Node:
    heads, size = (x.get_output_partial_shape(0)[axis].get_length() for axis in (1, 3))
    if heads == query_heads:
        return x
    repeated = op.broadcast(unsqueeze(x, 2), i64([1, 1, query_heads // heads, 1, 1]), broadcast_spec="BIDIRECTIONAL")
    return reshape(repeated, 0, query_heads, -1, size)


def variable_for(name: str, initial: Node, form: Sequence[int] = ()) -> Variable:
    """The variable of a state that starts as `initial`, whose shape it has unless `form` is given."""
    info = VariableInfo()
    info.variable_id, info.data_type = name, initial.get_output_element_type(0)
    info.data_shape = ov.PartialShape(form) if form else initial.get_output_partial_shape(0)
    return Variable(info)


def _within_window(visible: Node, queries: Node, keys: Node, window: int) -> Node:
    """The paged-attention pass discards the mask, and keeps its window only if it has just this chain of nodes."""
    always = op.constant(True)
    near = op.bitwise_and(always, op.greater(keys, queries + i64(-window)))
    visible = op.bitwise_and(op.bitwise_and(always, op.bitwise_and(near, visible)), always)
    return op.broadcast(visible, i64([1, 1, 1, 1]), broadcast_spec="BIDIRECTIONAL")
