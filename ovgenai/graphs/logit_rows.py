"""The load-time pass that spares the output head all positions but those that are asked for."""

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node, parameter, pick

LOGIT_ROWS = "logit_rows"


def output_head(decoder: ov.Model) -> Node:
    """The MatMul that gives the logits. A bias, a scale or a soft cap may stand after it."""
    frontier = [decoder.output("logits").get_node()]
    while frontier:
        if head := next((node for node in frontier if node.get_type_name() == "MatMul"), None):
            return head
        frontier = [port.get_node() for node in frontier for port in node.input_values()]
    raise ModelError("The decoder has no MatMul before its logits. Export the model again.")


def select_logit_rows(decoder: ov.Model, axis: int = 1) -> None:
    """Add the input `logit_rows`: which of the new positions get logits. `axis` counts the positions."""
    head, rows = output_head(decoder), parameter(LOGIT_ROWS, [-1], "i64")
    head.input(0).replace_source_output(pick(head.input_value(0), rows, axis).output(0))
    decoder.add_parameters([rows])
    decoder.validate_nodes_and_infer_types()
