"""The load-time pass that makes a decoder give some of its cross-attention scores in place of logits."""

from collections.abc import Sequence

import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import build_model, f32, pick
from ovgenai.graphs.surgery import parameters_of, rewire

_SCALE = 4
"""An attention node's optional input."""


def cross_attention_scores(decoder: ov.Model, heads: Sequence[Sequence[int]]) -> ov.Model:
    """`[1, heads, tokens, source]` before the softmax, for the given (layer, head) pairs. It keeps no state."""
    for node in decoder.get_ordered_ops():
        if node.get_type_name() == "ReadValue":
            rewire(node.output(0), node.input_value(0).get_node())
    nodes = [node for node in decoder.get_ordered_ops() if node.get_type_name() == "ScaledDotProductAttention"]
    layers, maps = nodes[1::2], []  # each layer attends to its own tokens first
    for layer, head in heads:
        if not (0 <= layer < len(layers) and 0 <= head < layers[0].get_input_partial_shape(0)[1].get_max_length()):
            raise ModelError(f"alignment_heads has [{layer}, {head}], which the decoder lacks. Mend them.")
        inputs = [port.get_node() for port in layers[layer].input_values()]
        size = layers[layer].get_input_partial_shape(0)[3].get_length()
        scale = inputs[_SCALE] if len(inputs) > _SCALE else f32(size**-0.5)
        maps.append(op.matmul(pick(inputs[0], [head], axis=1), pick(inputs[1], [head], axis=1), False, True) * scale)
    scores = op.concat(maps, 1)
    return build_model("alignment", {"scores": scores}, parameters_of([scores]))
