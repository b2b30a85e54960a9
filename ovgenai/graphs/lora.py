"""The load-time pass that puts low-rank branches beside a graph's MatMuls, with scales that are an input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.blocks import REORDERED
from ovgenai.graphs.load_passes import output_head
from ovgenai.graphs.ops import Node, build_model, f32, pick
from ovgenai.graphs.quantize import widen
from ovgenai.graphs.rotation import Factors
from ovgenai.graphs.surgery import model_outputs
from ovgenai.package.peft import Lora, Loras, plain_name

ADAPTER_ALPHAS = "adapter_alphas"

_PACKED = ("lora_A", "lora_B", "scale")
_NAME = re.compile(r"(?:__module\.)?(?P<module>[^/\[]+)(?:\[(?P<start>\d+):\d+\]|/.*)?")
"""Matches a projection's name.

Ours are `module` and `module[start:stop]`; optimum-intel's are `__module.module/ov_ext::linear/MatMul`.
"""


@dataclass(frozen=True)
class Projection:
    """A MatMul that computes the outputs `start` to `stop` of a module."""

    node: Node
    inputs: int
    start: int
    stop: int


def projections(graph: ov.Model) -> dict[str, list[Projection]]:
    """A graph's projections, by the plain names of their modules.

    The output head is left out, since later passes need it bare.
    """
    has_head = any("logits" in port.get_names() for port in graph.outputs)
    head = output_head(graph).get_instance_id() if has_head else None
    found: dict[str, list[Projection]] = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "MatMul" or node.get_instance_id() == head:
            continue
        name = _NAME.fullmatch(node.get_friendly_name())
        weight = node.get_input_partial_shape(1)
        if name and weight.is_static and len(weight) == 2:
            inputs, outputs = list(weight.to_shape())[:: -1 if node.get_attributes()["transpose_b"] else 1]
            start = int(name["start"] or 0)
            found.setdefault(plain_name(name["module"]), []).append(Projection(node, inputs, start, start + outputs))
    return found


def add_branch(graph: ov.Model, parts: Sequence[Projection], loras: Sequence[tuple[Lora, int]], alphas: Node) -> None:
    """Adds one module's LoRA branch.

    Each update comes with the place of its scale in `alphas`. All of them share two MatMuls.
    """
    a = np.concatenate([lora.a for lora, _ in loras])
    scales = pick(alphas, [place for lora, place in loras for _ in lora.a])
    lows: dict[tuple[int, int], Node] = {}
    for part in parts:
        source = part.node.input_value(0)
        port = part.node.output(0)
        if source.get_node().get_friendly_name().endswith(REORDERED):
            source = source.get_node().input_value(0)
        key = (source.get_node().get_instance_id(), source.get_index())
        b = np.concatenate([lora.b[part.start : part.stop] for lora, _ in loras], 1)
        factors = Factors(a, b).fitted(graph, part.node.get_friendly_name())
        if key not in lows:
            low = op.matmul(source, _factor(factors.a), False, True)
            lows[key] = (low if factors.offset is None else low + f32(factors.offset)) * scales
        consumers = port.get_target_inputs()
        names = port.get_names()
        total = op.add(port, op.matmul(lows[key], _factor(factors.b), False, True)).output(0)
        for consumer in consumers:
            consumer.replace_source_output(total)
        port.get_tensor().set_names(set())
        total.get_tensor().set_names(names)


def _factor(values: np.ndarray) -> Node:
    """A LoRA factor as a constant. One in f16 stays so in memory."""
    return widen(op.constant(values)) if values.dtype == np.float16 else f32(values)


def pack(adapter: Loras, dtype: type[np.floating]) -> ov.Model:
    """An adapter as a graph of constants, which a package holds and seals like any other component."""
    outputs: dict[str, Node] = {}
    for module, lora in adapter.loras.items():
        if max(np.abs(lora.a).max(), np.abs(lora.b).max()) > np.finfo(dtype).max:
            raise adapter.error(lora.tensor, "or its B is beyond the range of f16. Export with --weights f32")
        values = lora.a.astype(dtype), lora.b.astype(dtype), np.array([lora.scale], np.float32)
        outputs |= {f"{module}.{name}": op.constant(value) for name, value in zip(_PACKED, values, strict=True)}
    return build_model("lora", outputs, [])


def unpack(graph: ov.Model, origin: str) -> Loras:
    adapter = Loras(origin)
    constants = model_outputs(graph)
    for module in dict.fromkeys(name.rpartition(".")[0] for name in constants):
        a, b, scale = (constants[f"{module}.{name}"].data for name in _PACKED)
        adapter.loras[module] = Lora(f"{module}.{_PACKED[0]}", a, b, float(scale[0]))
    return adapter
