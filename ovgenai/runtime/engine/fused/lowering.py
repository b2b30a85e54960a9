"""Lowers a saved decoder graph to a program for the kernels. It reads the nodes, and knows no family.

A tensor's batch and token axes are its dynamic ones. What is left is one row for each token, so reshapes and the
transposes of heads cost nothing. Norms, RoPE, attention and experts are matched whole. Whatever depends only on the
positions, such as RoPE's tables, is evaluated by OpenVINO's reference operators and fed in.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import InputError
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import RECURRENT
from ovgenai.graphs.load_passes import output_head
from ovgenai.graphs.surgery import tensors
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.matrices import Matrix, constant
from ovgenai.runtime.engine.fused.program import Feed, Program, Value
from ovgenai.runtime.engine.fused.records import Activation, Op

Pattern: TypeAlias = Any
"""A node's type with patterns for its first inputs; a name, which captures; a number, for a constant; or None."""
Lowered: TypeAlias = Generator[ov.Output, Value, Value]
"""It yields each tensor that it needs and is sent its value, so that a deep graph needs no deep recursion."""

_MEAN_SQUARE = ("ReduceMean", ("Power", "x", 2), -1)
_RMS_NORM = ("Multiply", "x", ("Power", ("Sqrt", ("Add", _MEAN_SQUARE, "epsilon")), -1))
_SWAPPED = ("Concat", ("Multiply", ("Slice", "x", "half", "end", 1, 3), -1), ("Slice", "x", 0, "middle", 1, 3))
ROPE = ("Add", ("Multiply", "x", "cos"), ("Multiply", _SWAPPED, "sin"))
_PARTIAL_ROPE = ("Concat", "turned", ("Slice", "x", "start", None, 1, 3))
_CACHED = ("Concat", ("Gather", ("ReadValue",)), "new")
_REPEATED = ("Reshape", ("Broadcast", ("Unsqueeze", _CACHED, 2)))
_TO_EXPERTS = ("Reshape", ("Tile", "x"))
_EXPERT_OUTPUTS = ("Reshape", ("MatMul", ("Multiply", "activated", ("MatMul", _TO_EXPERTS, "up")), "down"))
_SHARES = ("Unsqueeze", ("Reshape", ("Transpose", ("ScatterElementsUpdate", None, "experts", "shares", 1))))
_EXPERTS = ("ReduceSum", ("Multiply", _EXPERT_OUTPUTS, _SHARES), 0)
_ACTIVATIONS = {
    "Swish": Activation.SILU,
    "Relu": Activation.RELU,
    "Tanh": Activation.TANH,
    "Sigmoid": Activation.SIGMOID,
}
_POSITIONS = "position_ids"
_TABLE_ROWS = 256


def lower(
    graph: ov.Model, windows: Sequence[int | None], columns: Columns, outputs: Sequence[str] = ("logits",)
) -> tuple[Program, list[Value]]:
    """The program, and the values of the named tensors. Raises `Declined` for what the kernels cannot compute."""
    if any(sink.get_variable_id().startswith(RECURRENT) for sink in graph.get_sinks()):
        raise Declined("it has recurrent layers")
    lowering = Lowering(graph, windows, columns, output_head(graph))
    ports = tensors(graph)
    values = [lowering.value_of(ports[name]) for name in outputs]
    program = lowering.program
    if 2 * len(program.layers) != len(graph.get_sinks()):
        raise Declined("it has states other than its KV cache")
    if not any(matrix.is_quantised for matrix, _ in program.matrices):
        raise Declined("its weights are not int8 or int4")
    return program, values


class Lowering:
    def __init__(self, graph: ov.Model, windows: Sequence[int | None], columns: Columns, head: ov.Node | None) -> None:
        self.program = Program()
        self._graph = graph
        self._windows = windows
        self._columns = columns
        self._head = head and head.get_instance_id()
        self._values: dict[tuple[int, int], Value] = {}
        self._positional = _positional_nodes(graph)

    def feed(self, port: ov.Output, feed: Feed) -> None:
        """Let Python give a tensor, in place of the nodes that compute it."""
        self._values[_key(port)] = self.program.fed(width_of(port), feed)

    def value_of(self, port: ov.Output) -> Value:
        stack = [(_key(port), self._lower(port))]
        value = None
        while stack:
            key, lowering = stack[-1]
            try:
                needed = lowering.send(value)  # type: ignore[arg-type]
            except StopIteration as end:
                value = self._values[key] = end.value
                stack.pop()
                continue
            value = self._values.get(_key(needed))
            if value is None:
                stack.append((_key(needed), self._lower(needed)))
        assert value is not None
        return value

    def _lower(self, port: ov.Output) -> Lowered:
        node = port.get_node()
        kind = node.get_type_name()
        if _key(port) in self._values:
            return self._values[_key(port)]
        if node.get_instance_id() in self._positional:
            return self.program.fed(width_of(port), _PositionTable(self._graph, port).rows)
        if kind == "Parameter" and "inputs_embeds" in port.get_names():
            return self.program.fed(width_of(port), lambda inputs, _: inputs)
        if kind in _ACTIVATIONS or kind == "Gelu":
            return self._activated(node, (yield node.input_value(0)))
        rule = getattr(self, f"_{kind}", None) if kind[0].isupper() else None
        value = None
        with suppress(TypeError, ValueError):  # the node has other inputs, or larger constants, than the rule knows
            value = (yield from rule(port, *node.input_values())) if rule else None
        if value is None or value.width != width_of(port):
            raise Declined(f"the kernels lack its {kind} node {node.get_friendly_name()}")
        return value

    def cached(self, port: ov.Output) -> dict[str, ov.Output] | None:
        """The match of an attention's keys or values, with those of this step as "new"."""
        return match(port, _REPEATED) or match(port, _CACHED)

    def _activated(self, node: ov.Node, x: Value) -> Value:
        kind = _ACTIVATIONS.get(node.get_type_name())
        if node.get_type_name() == "Gelu":
            is_tanh = str(node.get_attributes()["approximation_mode"]).lower() == "tanh"
            kind = Activation.GELU_TANH if is_tanh else Activation.GELU
        if kind is None or (node.get_input_size() > 1 and not _is_number(node.input_value(1), 1)):
            raise Declined(f"the kernels lack its activation {node.get_friendly_name()}")
        return self.program.elementwise(Op.ACTIVATE, x, size=kind)

    def _elementwise(self, kind: Op, port: ov.Output, *inputs: ov.Output) -> Lowered:
        shape = _shape(port)
        operands = []
        for source in inputs:
            if match(source, ("Constant",)) or match(source, ("Convert", ("Constant",))):
                operands.append(self.program.constant(np.broadcast_to(constant(source), shape)))
                continue
            value = yield source
            if value.width != math.prod(shape):
                value = self.program.gather(value, np.broadcast_to(_places(source), shape))
            operands.append(value)
        return self.program.elementwise(kind, *operands)

    # Each rule is named for a node's type, takes its output and inputs, and gives None for a form that it lacks.

    def _Result(self, port: ov.Output, x: ov.Output) -> Lowered:
        return (yield x)

    def _Reshape(self, port: ov.Output, x: ov.Output, _: ov.Output) -> Lowered:
        return (yield x)

    def _Transpose(self, port: ov.Output, x: ov.Output, order: ov.Output) -> Lowered:
        return self.program.gather((yield x), _places(x).transpose(constant(order)))

    def _Slice(self, port: ov.Output, x: ov.Output, *bounds: ov.Output) -> Any:
        start, stop, step, axis = (constant(bound).item() for bound in bounds)
        if x.get_partial_shape()[axis].is_dynamic:
            return None
        places = _places(x)
        return self.program.gather((yield x), places.take(np.arange(places.shape[axis])[start:stop:step], axis))

    def _Gather(self, port: ov.Output, x: ov.Output, chosen: ov.Output, axis_port: ov.Output) -> Any:
        axis = constant(axis_port).item()
        if "input_ids" in chosen.get_names() and axis == 0:
            return self.program.fed(width_of(port), partial(_embedded, Matrix.read(x)))
        if x.get_partial_shape().is_static:
            return self.program.look_up(constant(x), (yield chosen))
        if x.get_partial_shape()[axis].is_dynamic:
            return None
        return self.program.gather((yield x), _places(x).take(constant(chosen), axis))

    def _Concat(self, port: ov.Output, *parts: ov.Output) -> Any:
        found = match(port, _PARTIAL_ROPE)
        rope = found and match(found["turned"], ROPE)
        start = rope and match(rope["x"], ("Slice", "x", 0, None, 1, 3))
        if found and rope and start and _key(start["x"]) == _key(found["x"]):
            return (yield from self._rotated(found["x"], rope))
        if len(parts) == 2 and _shape(port)[-1] == width_of(port):
            return self.program.join((yield parts[0]), (yield parts[1]))
        return None

    def _Add(self, port: ov.Output, *inputs: ov.Output) -> Any:
        if rope := match(port, ROPE):
            return (yield from self._rotated(rope["x"], rope))
        return (yield from self._elementwise(Op.ADD, port, *inputs))

    def _rotated(self, x: ov.Output, rope: dict[str, ov.Output]) -> Any:
        turned = _shape(rope["x"])[-1]
        halves = _is_number(rope["half"], turned / 2) and _is_number(rope["middle"], turned / 2)
        if not (halves and width_of(rope["cos"]) == _shape(rope["cos"])[-1] == turned):
            return None
        return self.program.rotate((yield x), _shape(x)[-1], (yield rope["cos"]), (yield rope["sin"]))

    def _Multiply(self, port: ov.Output, *inputs: ov.Output) -> Lowered:
        if norm := match(port, _RMS_NORM):
            epsilon = constant(norm["epsilon"]).item()
            return self.program.normalise((yield norm["x"]), _shape(port)[-1], epsilon, is_centred=False)
        return (yield from self._elementwise(Op.MULTIPLY, port, *inputs))

    def _MVN(self, port: ov.Output, x: ov.Output, axes: ov.Output) -> Any:
        given = port.get_node().get_attributes()
        if not (_is_number(axes, -1) and given["normalize_variance"] and given["eps_mode"].lower() == "inside_sqrt"):
            return None
        return self.program.normalise((yield x), _shape(port)[-1], given["eps"], is_centred=True)

    def _MatMul(self, port: ov.Output, x: ov.Output, weights: ov.Output) -> Any:
        if not _multiplies_rows(port.get_node()) or _shape(x)[-1] != width_of(x):
            return None
        value = yield x
        if port.get_node().get_instance_id() == self._head:
            value = self.program.select(value)
        return self.program.linear(value, Matrix.read(weights))

    def _ScaledDotProductAttention(
        self, port: ov.Output, q: ov.Output, k: ov.Output, v: ov.Output, *mask_and_scale: ov.Output
    ) -> Any:
        """The mask is not read. As for paged attention, the manifest gives the windows and the two-way layers."""
        keys, values = map(self.cached, (k, v))
        scale = mask_and_scale[1:]
        if not (keys and values) or len(scale) > 1:
            return None
        operands = (yield q), (yield keys["new"]), (yield values["new"])
        size = _shape(q)[-1]
        if len(self.program.layers) == len(self._windows) or size != _shape(values["new"])[-1]:
            return None
        window = self._windows[len(self.program.layers)]
        factor = constant(scale[0]).item() if scale else size**-0.5
        return self.program.attend(*operands, size, factor, window or 0, is_two_way=self._columns.is_two_way(window))

    def _TopK(self, port: ov.Output, probabilities: ov.Output, count: ov.Output) -> Any:
        node = port.get_node()
        router = match(probabilities, ("Softmax", "logits"))
        if not router or len(_shape(port)) != 2 or node.get_attributes()["mode"].lower() != "max":
            return None
        both = self.program.route((yield router["logits"]), constant(count).item())
        self._values |= {_key(node.output(index)): value for index, value in enumerate(both)}
        return both[port.get_index()]

    def _Divide(self, port: ov.Output, *_: ov.Output) -> Any:
        found = match(port, ("Divide", "x", ("ReduceSum", "x", 1)))
        return self.program.elementwise(Op.RESCALE, (yield found["x"])) if found and len(_shape(port)) == 2 else None

    def _ReduceSum(self, port: ov.Output, *_: ov.Output) -> Any:
        found = match(port, _EXPERTS)
        activation = found and found["activated"].get_node()
        gate = activation and match(activation.input_value(0), ("MatMul", _TO_EXPERTS, "gate"))
        if not (found and activation and gate and _key(gate["x"]) == _key(found["x"])):
            return None
        program = self.program
        x = yield found["x"]
        table = program.sort((yield found["experts"]))
        gated = self._activated(activation, program.linear(x, Matrix.read(gate["gate"]), table))
        inner = program.elementwise(Op.MULTIPLY, gated, program.linear(x, Matrix.read(found["up"]), table))
        return program.mix(program.linear(inner, Matrix.read(found["down"]), table), (yield found["shares"]))


class _PositionTable:
    """A tensor that depends only on the positions. It is evaluated for runs of positions, of which some are kept."""

    def __init__(self, graph: ov.Model, port: ov.Output) -> None:
        positions = graph.input(_POSITIONS)
        lengths = list(port.get_partial_shape())
        last_dynamic = max(axis for axis, length in enumerate(lengths) if length.is_dynamic)
        if math.prod(_shape(port)[:last_dynamic]) > 1 or port.get_element_type() != ov.Type.f32:
            raise Declined(f"the kernels lack its node {port.get_node().get_friendly_name()}")
        part = ov.Model([op.result(port)], [positions.get_node()]).clone()
        self._evaluate = partial(_at_positions, part, _shape(positions)[:-2])
        self._run = lru_cache(128)(partial(_run_of_positions, self._evaluate))
        self._run(0)

    def rows(self, _: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if len(positions) > 1 and (positions != positions[0]).any():
            return self._evaluate(positions)
        return np.array([self._run(place // _TABLE_ROWS)[place % _TABLE_ROWS] for place in positions[0].tolist()])


def _run_of_positions(evaluate: Any, number: int) -> np.ndarray:
    return evaluate(np.arange(number * _TABLE_ROWS, (number + 1) * _TABLE_ROWS)[None])


def _at_positions(part: ov.Model, axes: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    tokens = positions.shape[1]
    given = np.broadcast_to(positions[:, None] if axes else positions, (*axes, 1, tokens)).astype(np.int64, order="C")
    return evaluated(part, given).reshape(tokens, -1)


def evaluated(part: ov.Model, *inputs: np.ndarray) -> np.ndarray:
    """The output of a graph of position tables, by OpenVINO's reference operators."""
    result = ov.Tensor(ov.Type.f32, [0])
    try:
        part.evaluate([result], list(map(ov.Tensor, inputs)))
    except RuntimeError as error:
        raise Declined("OpenVINO cannot evaluate its position tables apart") from error
    return result.data.copy()


def _embedded(table: Matrix, ids: np.ndarray, _: np.ndarray) -> np.ndarray:
    if ids.view(np.uint64).max() >= table.outputs:
        raise InputError(f"A token id is beyond the model's {table.outputs} tokens.")
    return table.rows(ids)


def _positional_nodes(graph: ov.Model) -> set[int]:
    """The nodes that depend on the positions and on no other input."""
    reached = {name: set[int]() for name in (_POSITIONS, "other")}
    for parameter in graph.get_parameters():
        seen = reached[_POSITIONS if _POSITIONS in parameter.output(0).get_names() else "other"]
        pending = [parameter]
        while pending:
            node = pending.pop()
            if node.get_instance_id() not in seen:
                seen.add(node.get_instance_id())
                pending += [reader.get_node() for port in node.outputs() for reader in port.get_target_inputs()]
    return reached[_POSITIONS] - reached["other"]


def match(port: ov.Output, pattern: Pattern, found: dict[str, ov.Output] | None = None) -> dict[str, ov.Output] | None:
    """The captured tensors, with the matched one under "", if the pattern fits."""
    found = {"": port} if found is None else found
    if isinstance(pattern, tuple):
        node = port.get_node()
        fits = node.get_type_name() == pattern[0] and node.get_input_size() >= len(pattern) - 1
        fits = fits and (pattern[0] != "MatMul" or _multiplies_rows(node))
        fits = fits and all(match(node.input_value(at), part, found) for at, part in enumerate(pattern[1:]))
    elif isinstance(pattern, str):
        fits = _key(found.setdefault(pattern, port)) == _key(port)
    else:
        fits = pattern is None or _is_number(port, pattern)
    return found if fits else None


def _multiplies_rows(node: ov.Node) -> bool:
    given = node.get_attributes()
    return given["transpose_b"] and not given["transpose_a"] and node.get_input_partial_shape(1).is_static


def _is_number(port: ov.Output, number: float) -> bool:
    try:
        return port.get_partial_shape().is_static and constant(port).ravel().tolist() == [number]
    except Declined:
        return False


def _key(port: ov.Output) -> tuple[int, int]:
    return port.get_node().get_instance_id(), port.get_index()


def _shape(port: ov.Output) -> tuple[int, ...]:
    """The shape of one token's part of a tensor."""
    return tuple(length.get_length() if length.is_static else 1 for length in port.get_partial_shape())


def width_of(port: ov.Output) -> int:
    return math.prod(_shape(port))


def _places(port: ov.Output) -> np.ndarray:
    return np.arange(width_of(port)).reshape(_shape(port))
