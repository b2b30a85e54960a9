"""The load-time pass that turns a stateful decoder into one with paged attention and paged recurrent states."""

from collections.abc import Sequence

import openvino as ov
import openvino.opset15 as op
from openvino._offline_transformations import paged_attention_transformation

from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import CONVOLUTION, RECURRENT, variable_for
from ovgenai.graphs.ops import END, Node, dim, f32, i64, pick, shape, take

_KEY_CACHE, _WINDOW, _TOKEN_TYPES = 3, 10, 25
"""Inputs of a PagedAttention node."""


def page(graph: ov.Model, windows: Sequence[int | None], columns: Columns) -> None:
    widths = [port.get_partial_shape()[2] for port in graph.inputs if "inputs_embeds" in port.get_names()]
    for sink in graph.get_sinks():
        if sink.get_variable_id().startswith(RECURRENT + CONVOLUTION):
            _widen_convolution_state(graph, sink)
    paged_attention_transformation(graph)
    for width in widths:  # the pass forgets it, and the first norm is not fused without it
        graph.input("inputs_embeds").get_node().set_partial_shape(ov.PartialShape([-1, width.get_length()]))
    if columns.two_way:
        _restore_two_way_mask(graph, windows, columns)


def _widen_convolution_state(graph: ov.Model, assign: Node) -> None:
    """Rebuild a causal convolution in the one form that OpenVINO pages.

    That form's state has a token for each tap, one more than is needed. It is joined on the axis -1, and the surplus
    output is sliced off.
    """
    name = assign.get_variable_id()
    joined = _source(_source(assign))
    readers = (port.get_node() for port in joined.output(0).get_target_inputs())
    [convolution] = (node for node in readers if node.get_type_name() == "GroupConvolution")
    beams = _source(joined).input_value(1)
    new = joined.input_value(1)
    kernel = convolution.input_value(1)
    channels, _, _, taps = kernel.get_shape()

    zeros = op.broadcast(f32(0), shape(dim(new.get_node(), 0), channels, taps))
    variable = variable_for(name, zeros, [-1, channels, taps])
    past = op.gather(op.read_value(zeros, variable), beams, i64(0))
    widened = op.concat([past, new], -1)
    output = take(op.group_convolution(widened, kernel, [1], [0], [0], [1]), 1, END, 2)

    convolution.output(0).replace(output.output(0))
    graph.remove_sink(assign)
    graph.remove_variable(graph.get_variable_by_id(name))
    graph.add_variables([variable])
    graph.add_sinks([op.assign(take(widened, -taps, END, 2), variable)])


def _source(node: Node) -> Node:
    return node.input_value(0).get_node()


def _restore_two_way_mask(graph: ov.Model, windows: Sequence[int | None], columns: Columns) -> None:
    """The pass discards a mask that it does not know, with its window."""
    types = op.convert(op.greater(pick(graph.input("inputs_embeds").get_node(), -1, axis=1), f32(0.5)), "i32")
    for node in graph.get_ordered_ops():
        if node.get_type_name().startswith("PagedAttention"):
            layer = int(node.input_value(_KEY_CACHE).any_name.rpartition(".")[2])
            node.input(_WINDOW).replace_source_output(op.constant(windows[layer] or 0, ov.Type.i32).output(0))
            if columns.is_two_way(windows[layer]):
                node.input(_TOKEN_TYPES).replace_source_output(types.output(0))
