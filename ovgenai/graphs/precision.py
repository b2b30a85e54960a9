"""The load-time pass that keeps positions and their angles in f32 on a device that computes in 16 bits."""

import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.ops import Node
from ovgenai.graphs.surgery import upstream

F32_PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
"""They make a device compute in f32 throughout."""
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
        if not (nodes := _from_integers(wave)):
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
