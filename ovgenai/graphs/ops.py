"""Short forms of the opset's calls, for the shapes and constants that builders write most."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset15 as op

Node: TypeAlias = ov.Node
Dim: TypeAlias = int | Node
"""A number, or a 1-D i64 node that holds one or more."""

END = np.iinfo(np.int64).max


def f32(value: Any) -> Node:
    return op.constant(np.asarray(value, np.float32))


def i64(value: Any) -> Node:
    return op.constant(np.asarray(value, np.int64))


def named(node: Node, name: str) -> Node:
    """Name a node and its tensor, so that passes and callers can find it."""
    node.set_friendly_name(name)
    node.output(0).get_tensor().set_names({name})
    return node


def parameter(name: str, shape: Sequence[int] | ov.PartialShape, dtype: str) -> Node:
    return named(op.parameter(shape, getattr(ov.Type, dtype)), name)


def dim(x: Node, *axes: int) -> Node:
    """The lengths of some of x's axes, as a 1-D node."""
    return op.gather(op.shape_of(x), i64(axes), i64(0))


def pick(x: Node, index: Any, axis: int = 0) -> Node:
    return op.gather(x, index if isinstance(index, ov.Node) else i64(index), i64(axis))


def width(x: Node) -> int:
    return x.get_output_partial_shape(0)[-1].get_length()


def shape(*dims: Dim) -> Node:
    if not any(isinstance(length, ov.Node) for length in dims):
        return i64(dims)
    return op.concat([length if isinstance(length, ov.Node) else i64([length]) for length in dims], 0)


def reshape(x: Node, *dims: Dim) -> Node:
    """Reshapes `x`. 0 keeps an axis's length and -1 takes the rest."""
    return op.reshape(x, shape(*dims), special_zero=True)


def permute(x: Node, *order: int) -> Node:
    return op.transpose(x, i64(order))


def unsqueeze(x: Node, *axes: int) -> Node:
    return op.unsqueeze(x, i64(axes))


def take(x: Node, start: Dim, stop: Dim, axis: int) -> Node:
    return op.slice(x, shape(start), shape(stop), i64([1]), i64([axis]))


def arange(length: Node, dtype: str = "i64") -> Node:
    return op.range(i64(0), op.squeeze(length), i64(1), dtype)


def build_model(name: str, outputs: Mapping[str, Node], inputs: Sequence[Node], sinks: Sequence[Node] = ()) -> ov.Model:
    results = [op.result(node) for node in outputs.values()]
    model = ov.Model(results, list(sinks), list(inputs), name)
    for port, output_name in zip(model.outputs, outputs, strict=True):
        port.get_tensor().set_names({output_name})
    return model


def branch(condition: Node, inputs: Sequence[Node], then: Callable[..., Node], otherwise: Callable[..., Node]) -> Node:
    """An If, whose two bodies are functions of `inputs`."""
    node = op.if_op(condition.output(0))
    bodies = []
    for body in (then, otherwise):
        parameters = [op.parameter(x.get_output_partial_shape(0), x.get_output_element_type(0)) for x in inputs]
        for index, port in enumerate(parameters):
            named(port, f"input.{index}")
        bodies.append(ov.Model([named(op.result(body(*parameters)), "output")], parameters))
    node.set_then_body(bodies[0])
    node.set_else_body(bodies[1])
    for index, x in enumerate(inputs):
        node.set_input(x.output(0), *(body.get_parameters()[index] for body in bodies))
    return node.set_output(*(body.get_results()[0] for body in bodies)).get_node()
