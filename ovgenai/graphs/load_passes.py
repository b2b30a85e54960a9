"""Load-time passes, which fit a saved graph to its device and its use. `paging.py` has the one for paged attention.

- Some of a decoder's cross-attention scores become outputs.
- The CPU plugin is kept from fusing a gated MLP where that would kill the process. With AMX, in bf16 or f16, the
  fused kernel shares its work among pairs of threads, and with one thread it divides by zero.
- A product that the GPU plugin gets wrong is given another form.
- The output head is spared all positions but those that are asked for.
- Positions and their angles stay in f32 on a device that computes in 16 bits.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node, build_model, f32, i64, parameter, pick, unsqueeze
from ovgenai.graphs.seq2seq import cross_attentions
from ovgenai.graphs.surgery import parameters_of, rewire, upstream

_SCALE = 4
"""An attention node's optional input."""


def cross_attention_scores(decoder: ov.Model, heads: Sequence[Sequence[int]]) -> ov.Model:
    """A graph that gives cross-attention scores for the given (layer, head) pairs, and keeps no state.

    They are `[1, heads, tokens, source]`, before the softmax.
    """
    for node in decoder.get_ordered_ops():
        if node.get_type_name() == "ReadValue":
            rewire(node.output(0), node.input_value(0).get_node())
    layers = cross_attentions(decoder)
    maps = []
    for layer, head in heads:
        if not (0 <= layer < len(layers) and 0 <= head < layers[0].get_input_partial_shape(0)[1].get_max_length()):
            raise ModelError(f"alignment_heads has [{layer}, {head}], which the decoder lacks. Mend them.")
        inputs = [port.get_node() for port in layers[layer].input_values()]
        size = layers[layer].get_input_partial_shape(0)[3].get_length()
        scale = inputs[_SCALE] if len(inputs) > _SCALE else f32(size**-0.5)
        maps.append(op.matmul(pick(inputs[0], [head], axis=1), pick(inputs[1], [head], axis=1), False, True) * scale)
    scores = op.concat(maps, 1)
    return build_model("alignment", {"scores": scores}, parameters_of([scores]))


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
    """Whether some stream has one thread.

    Only the plugin knows what the properties, the affinity and hyper-threading come to.
    """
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


def batch_shape_products(graph: ov.Model) -> None:
    """Gives a batch axis to each matrix that is made of shapes alone and then multiplied, as stretched positions are.

    Without one, the GPU plugin gets the product wrong in f16.
    """
    of_data: set[int] = set()
    for node in graph.get_ordered_ops():
        kind = node.get_type_name()
        sources = [port.get_node().get_instance_id() for port in node.input_values()]
        if kind in ("Parameter", "ReadValue") or (kind != "ShapeOf" and of_data.intersection(sources)):
            of_data.add(node.get_instance_id())
        elif kind == "MatMul" and all(port.get_partial_shape().rank == 2 for port in node.inputs()):
            flags = node.get_attributes()
            batched = op.matmul(
                unsqueeze(node.input_value(0), 0), node.input_value(1), flags["transpose_a"], flags["transpose_b"]
            )
            rewire(node.output(0), op.squeeze(batched, i64([0])))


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
    head = output_head(decoder)
    rows = parameter(LOGIT_ROWS, [-1], "i64")
    head.input(0).replace_source_output(pick(head.input_value(0), rows, axis).output(0))
    decoder.add_parameters([rows])
    decoder.validate_nodes_and_infer_types()


F32_PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
"""Properties that make a device compute in f32 throughout."""
KEEP_PRECISION = "DisablePrecisionConversion_0"
"""The key of OpenVINO's mark in a node's `rt_info`. The GPU's f16 and the CPU's bf16 both spare such a node."""

# Python cannot construct the mark, and a string under its key will not do. So it is read from the smallest IR.
_MARKED = b"""<net name="mark" version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="" element_type="f32"/>
<rt_info><attribute name="DisablePrecisionConversion" version="0" value="dynamic:f16"/></rt_info>
<output><port id="0" precision="FP32"/></output></layer>
<layer id="1" name="y" type="Result" version="opset1"><input><port id="0"/></input></layer>
</layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""


def keep_angles_in_f32(graph: ov.Model, core: ov.Core) -> None:
    """Mark the way from integers to each Sin and Cos. f16 holds whole numbers only to 2,048, and bf16 to 256."""
    for wave in graph.get_ordered_ops():
        if wave.get_type_name() not in ("Sin", "Cos") or KEEP_PRECISION in wave.get_rt_info():
            continue
        nodes = _from_integers(wave)
        if not nodes:
            continue
        mark = core.read_model(_MARKED).get_parameters()[0].get_rt_info()[KEEP_PRECISION]
        for node in nodes:
            node.set_rt_info(mark, KEEP_PRECISION)
        # The GPU spreads a mark downstream as far as a Convert. Without one it would reach the KV cache.
        readers = wave.output(0).get_target_inputs()
        boundary = op.convert(wave, wave.get_output_element_type(0))
        for reader in readers:
            reader.replace_source_output(boundary.output(0))


def _from_integers(end: Node) -> list[Node]:
    """The floating-point nodes that lead to `end`; none if they depend on activations."""
    nodes = []
    for node in upstream([end], through=lambda port: port.get_element_type().is_real()):
        if node.get_type_name() in ("Parameter", "ReadValue"):
            return []
        nodes.append(node)
    return nodes
