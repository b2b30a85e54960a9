"""Passes that cut a finished graph at its named tensors, or add to its ends."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node, build_model, parameter


def tensors(model: ov.Model) -> dict[str, ov.Output]:
    """Every named tensor of `model`."""
    return {name: port for node in model.get_ordered_ops() for port in node.outputs() for name in port.get_names()}


def upstream(ends: Iterable[Node], through: Callable[[ov.Output], bool] = lambda _: True) -> Iterator[Node]:
    """`ends` and every node that they depend on `through` some tensors, each once."""
    pending, seen = list(ends), set()
    while pending:
        node = pending.pop()
        if node.get_instance_id() not in seen:
            seen.add(node.get_instance_id())
            pending.extend(port.get_node() for port in node.input_values() if through(port))
            yield node


def rewire(source: ov.Output, replacement: Node) -> None:
    """Feed the consumers of `source` from `replacement`."""
    for consumer in source.get_target_inputs():
        consumer.replace_source_output(replacement.output(0))


def cut(model: ov.Model, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> ov.Model:
    """The part of a stateless `model` between named tensors. It shares its weights with `model`, which stays whole."""
    model = model.clone()
    known = tensors(model)
    if missing := [name for name in (*inputs, *outputs) if name not in known]:
        raise ModelError(f"The graph {model.friendly_name} has no tensor {missing[0]!r}. Export the model again.")
    for name in inputs:
        port = known[name]
        port.get_tensor().set_names(set())
        rewire(port, parameter(name, port.get_partial_shape(), port.get_element_type().get_type_name()))
    ends = {name: known[name].get_node() for name in outputs} or model_outputs(model)
    return build_model(model.friendly_name, ends, parameters_of(ends.values()))


def prepend(model: ov.Model, sources: Mapping[str, Node]) -> ov.Model:
    """Compute some inputs of a stateless `model` from other nodes. Their names stay behind as cut points."""
    for name, source in sources.items():
        port = model.input(name)
        rewire(port, source)
        source.output(0).get_tensor().set_names({name})
    ends = model_outputs(model)
    joined = build_model(model.friendly_name, ends, parameters_of(ends.values()))
    joined.validate_nodes_and_infer_types()
    return joined


def model_outputs(model: ov.Model) -> dict[str, Node]:
    return {port.any_name: port.get_node().input_value(0).get_node() for port in model.outputs}


def parameters_of(ends: Iterable[Node]) -> list[Node]:
    found = [node for node in upstream(ends) if node.get_type_name() == "Parameter"]
    return sorted(found, key=lambda node: node.get_friendly_name())


def number_nodes(model: ov.Model) -> None:
    """Replace automatic names, which count all the nodes that the process ever made. Exports then repeat exactly."""
    for index, node in enumerate(model.get_ordered_ops()):
        if re.fullmatch(rf"{node.get_type_name()}_\d+", node.get_friendly_name()):
            node.set_friendly_name(f"{node.get_type_name()}.{index}")
        if node.get_type_name() == "If":
            for body in (node.get_then_body(), node.get_else_body()):
                body.friendly_name = "body"
                number_nodes(body)
        if node.get_type_name() == "Loop":
            body = node.get_function()
            body.friendly_name = "body"
            number_nodes(body)
            for place, port in enumerate([*body.inputs, *body.outputs]):
                port.get_tensor().set_names({f"port.{place}"})
