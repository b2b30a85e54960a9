"""Passes that cut a finished graph at its named tensors, add to its ends, or split a decoder into stages."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise, takewhile

import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import InputError, ModelError
from ovgenai.graphs.columns import EXTRA_COLUMNS
from ovgenai.graphs.decoder import HIDDEN_STATES
from ovgenai.graphs.ops import END, Node, build_model, parameter, take, width


def tensors(model: ov.Model) -> dict[str, ov.Output]:
    """Every named tensor of `model`."""
    return {name: port for node in model.get_ordered_ops() for port in node.outputs() for name in port.get_names()}


def upstream(ends: Iterable[Node], through: Callable[[ov.Output], bool] = lambda _: True) -> Iterator[Node]:
    """`ends` and every node that they depend on `through` some tensors, each once."""
    pending = list(ends)
    seen = set()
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
    return _rebuilt(model, ends)


def prepend(model: ov.Model, sources: Mapping[str, Node]) -> ov.Model:
    """Compute some inputs of a stateless `model` from other nodes. Their names stay behind as cut points."""
    for name, source in sources.items():
        port = model.input(name)
        rewire(port, source)
        source.output(0).get_tensor().set_names({name})
    joined = _rebuilt(model, model_outputs(model))
    joined.validate_nodes_and_infer_types()
    return joined


def _rebuilt(model: ov.Model, ends: Mapping[str, Node]) -> ov.Model:
    """A graph with the model's name and `rt_info`, and with those inputs that `ends` need."""
    rebuilt = build_model(model.friendly_name, ends, parameters_of(ends.values()))
    for key, value in model.get_rt_info().items():
        rebuilt.set_rt_info(value, key)
    return rebuilt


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


_REMEDY = "Export it with stages=1."


def split_decoder(component: str, decoder: ov.Model, stages: int) -> dict[str, ov.Model]:
    """The stages by their component names, in order. Each after the first takes `inputs_embeds`."""
    if stages == 1:
        return {component: decoder}
    known = tensors(decoder)
    layers = next(index for index in count() if f"{HIDDEN_STATES}.{index + 1}" not in known)
    if not layers:
        raise InputError(f"This decoder has no {HIDDEN_STATES}.N tensors to split at; only native ones do. {_REMEDY}")
    if stages > layers:
        raise InputError(f"stages is {stages}, but the decoder has {layers} layers. Use at most {layers}.")
    # Rounding up leaves the last stage, which also has the output head, no more layers than the others.
    cuts = [f"{HIDDEN_STATES}.{-(-layers * index // stages)}" for index in range(1, stages)]
    parts = pairwise([None, *cuts, None])
    return {f"{component}.{index}": _stage(decoder.clone(), *part) for index, part in enumerate(parts)}


def stage_components(component: str, components: Collection[str]) -> list[str]:
    """The names among a package's `components` under which the decoder `component` is saved."""
    return list(takewhile(components.__contains__, (f"{component}.{index}" for index in count()))) or [component]


def _stage(decoder: ov.Model, start: str | None, end: str | None) -> ov.Model:
    known = tensors(decoder)
    inputs = decoder.get_parameters()
    tokens = decoder.input("input_ids" if "input_ids" in known else "inputs_embeds")
    extra = known[EXTRA_COLUMNS].get_node() if EXTRA_COLUMNS in known else None
    if start:
        size = width(known[start].get_node())
        hidden = parameter("inputs_embeds", [-1, -1, size + (width(extra) if extra else 0)], "f32")
        rewire(known[start], take(hidden, 0, size, 2) if extra else hidden)
        if extra:
            columns = take(hidden, size, END, 2)
            rewire(extra.output(0), columns)
            extra = columns
        # Masks and caches read the batch and the length from the tokens, which this stage does not get.
        for reader in [consumer.get_node() for consumer in tokens.get_target_inputs()]:
            if reader.get_type_name() == "ShapeOf":
                rewire(reader.output(0), take(op.shape_of(hidden), 0, len(tokens.get_partial_shape()), 0))
        inputs[decoder.get_parameter_index(tokens.get_node())] = hidden
    ends = {end: known[end].get_node()} if end else model_outputs(decoder)
    if end and extra:  # they travel on beside the hidden states
        ends = {"outputs_embeds": op.concat([ends[end], extra], 2)}
    if {node.get_instance_id() for node in parameters_of(ends.values())} - {node.get_instance_id() for node in inputs}:
        raise InputError(f"The layers after {start} also read earlier ones, so the decoder cannot be split. {_REMEDY}")
    read = {_variable(node) for node in upstream(ends.values()) if node.get_type_name() == "ReadValue"}
    return build_model("decoder", ends, inputs, [sink for sink in decoder.get_sinks() if _variable(sink) in read])


def _variable(node: ov.Node) -> str:
    return str(node.get_attributes()["variable_id"])
