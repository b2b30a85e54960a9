"""The load-time pass that keeps the CPU plugin from fusing a gated MLP where that would kill the process.

With AMX, in bf16 or f16, the fused kernel shares its work among pairs of threads. With one thread it divides by zero.
"""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.ops import Node

_OF_THREADS = (
    "INFERENCE_NUM_THREADS",
    "NUM_STREAMS",
    "PERFORMANCE_HINT",
    "PERFORMANCE_HINT_NUM_REQUESTS",
    "ENABLE_HYPER_THREADING",
)


def unfuse_for_one_thread(graph: ov.Model, properties: Mapping[str, Any]) -> None:
    """The plugin's pattern asks for a product that may broadcast, which the two halves of an MLP never need."""
    products = [node for node in graph.get_ops() if _is_gated(node)]
    given = {name: value for name, value in properties.items() if name in _OF_THREADS and isinstance(value, Hashable)}
    if products and _has_one_thread(**given):
        for product in products:
            product.set_attribute("auto_broadcast", "none")


@cache
def _has_one_thread(**properties: Any) -> bool:
    """In some stream. Only the plugin knows what the properties, the affinity and hyper-threading come to."""
    x = op.parameter([1], ov.Type.f32)
    read = ov.Core().compile_model(ov.Model([op.result(x)], [x]), "CPU", properties).get_property
    return bool(read("INFERENCE_NUM_THREADS") < 2 * read("NUM_STREAMS"))


def _is_gated(node: Node) -> bool:
    """Whether it is `act(gate) * up` before a matrix. Experts have a stack of matrices, and another fusion."""
    if node.get_type_name() != "Multiply" or node.get_input_partial_shape(0) != node.get_input_partial_shape(1):
        return False
    readers = (port.get_node() for port in node.output(0).get_target_inputs())
    return any(port.get_node().get_type_name() in ("Swish", "Gelu") for port in node.input_values()) and any(
        reader.get_type_name() == "MatMul" and reader.get_input_partial_shape(1).rank == 2 for reader in readers
    )
