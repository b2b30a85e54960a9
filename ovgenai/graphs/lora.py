"""The load-time pass that puts low-rank branches beside a graph's MatMuls, with scales that are an input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.logit_rows import output_head
from ovgenai.graphs.ops import Node, f32, pick
from ovgenai.package.peft import Lora, plain_name

ADAPTER_ALPHAS = "adapter_alphas"

_NAME = re.compile(r"(?:__module\.)?(?P<module>[^/\[]+)(?:\[(?P<start>\d+):\d+\]|/.*)?")
"""Ours are `module` and `module[start:stop]`; optimum-intel's are `__module.module/ov_ext::linear/MatMul`."""


@dataclass(frozen=True)
class Projection:
    """A MatMul that computes the outputs `start` to `stop` of a module."""

    node: Node
    inputs: int
    start: int
    stop: int


def projections(graph: ov.Model) -> dict[str, list[Projection]]:
    """By the plain names of their modules. The output head is left out, since later passes need it bare."""
    has_head = any("logits" in port.get_names() for port in graph.outputs)
    head = output_head(graph).get_instance_id() if has_head else None
    found: dict[str, list[Projection]] = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "MatMul" or node.get_instance_id() == head:
            continue
        name, weight = _NAME.fullmatch(node.get_friendly_name()), node.get_input_partial_shape(1)
        if name and weight.is_static and len(weight) == 2:
            inputs, outputs = list(weight.to_shape())[:: -1 if node.get_attributes()["transpose_b"] else 1]
            start = int(name["start"] or 0)
            found.setdefault(plain_name(name["module"]), []).append(Projection(node, inputs, start, start + outputs))
    return found


def add_branch(projection: Projection, loras: Sequence[tuple[Lora, int]], alphas: Node) -> None:
    """Each update comes with the place of its scale in `alphas`. All of them share two MatMuls."""
    a = np.concatenate([lora.a for lora, _ in loras])
    b = np.concatenate([lora.b[projection.start : projection.stop] for lora, _ in loras], 1)
    scales = pick(alphas, [place for lora, place in loras for _ in lora.a])
    port = projection.node.output(0)
    consumers, names = port.get_target_inputs(), port.get_names()
    low = op.matmul(projection.node.input_value(0), f32(a), False, True) * scales
    total = op.add(port, op.matmul(low, f32(b), False, True)).output(0)
    for consumer in consumers:
        consumer.replace_source_output(total)
    port.get_tensor().set_names(set())
    total.get_tensor().set_names(names)
