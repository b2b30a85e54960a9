"""The load-time pass that turns a stateful decoder into one with paged attention."""

from collections.abc import Sequence

import openvino as ov
import openvino.opset15 as op
from openvino._offline_transformations import paged_attention_transformation

from ovgenai.graphs.columns import Columns
from ovgenai.graphs.ops import f32, pick

_KEY_CACHE, _WINDOW, _TOKEN_TYPES = 3, 10, 25
"""Inputs of a PagedAttention node."""


def page(graph: ov.Model, windows: Sequence[int | None], columns: Columns) -> None:
    widths = [port.get_partial_shape()[2] for port in graph.inputs if "inputs_embeds" in port.get_names()]
    paged_attention_transformation(graph)
    for width in widths:  # the pass forgets it, and the first norm is not fused without it
        graph.input("inputs_embeds").get_node().set_partial_shape(ov.PartialShape([-1, width.get_length()]))
    if columns.two_way:
        _restore_two_way_mask(graph, windows, columns)


def _restore_two_way_mask(graph: ov.Model, windows: Sequence[int | None], columns: Columns) -> None:
    """The pass discards a mask that it does not know, with its window."""
    types = op.convert(op.greater(pick(graph.input("inputs_embeds").get_node(), -1, axis=1), f32(0.5)), "i32")
    for node in graph.get_ordered_ops():
        if node.get_type_name().startswith("PagedAttention"):
            layer = int(node.input_value(_KEY_CACHE).any_name.rpartition(".")[2])
            node.input(_WINDOW).replace_source_output(op.constant(windows[layer] or 0, ov.Type.i32).output(0))
            if columns.is_two_way(windows[layer]):
                node.input(_TOKEN_TYPES).replace_source_output(types.output(0))
