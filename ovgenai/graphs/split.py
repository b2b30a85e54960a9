"""Splits a decoder by layers into stages."""

from collections.abc import Collection
from itertools import count, pairwise, takewhile

import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import InputError
from ovgenai.graphs.columns import EXTRA_COLUMNS
from ovgenai.graphs.decoder import HIDDEN_STATES
from ovgenai.graphs.ops import END, build_model, parameter, take, width
from ovgenai.graphs.surgery import model_outputs, parameters_of, rewire, tensors, upstream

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
    """Those of a package's `components` that the decoder `component` is saved as."""
    return list(takewhile(components.__contains__, (f"{component}.{index}" for index in count()))) or [component]


def _stage(decoder: ov.Model, start: str | None, end: str | None) -> ov.Model:
    known, inputs = tensors(decoder), decoder.get_parameters()
    tokens = decoder.input("input_ids" if "input_ids" in known else "inputs_embeds")
    extra = known[EXTRA_COLUMNS].get_node() if EXTRA_COLUMNS in known else None
    if start:
        size = width(known[start].get_node())
        hidden = parameter("inputs_embeds", [-1, -1, size + (width(extra) if extra else 0)], "f32")
        rewire(known[start], take(hidden, 0, size, 2) if extra else hidden)
        if extra:
            rewire(extra.output(0), extra := take(hidden, size, END, 2))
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
