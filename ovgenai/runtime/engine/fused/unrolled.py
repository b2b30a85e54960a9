"""Lowers a decoder whose steps are unrolled in one graph, as Qwen3-TTS's code predictor is.

The first step takes two tokens, and each later one the embedding of the code that the step before drew. All steps share
their layers, so the second one stands for all. Each has its own output head and embedding table.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.columns import PLAIN
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.lowering import ROPE, Lowering, evaluated, match, width_of
from ovgenai.runtime.engine.fused.matrices import Matrix
from ovgenai.runtime.engine.fused.program import Program, Value

_LOGITS = ("TopK", ("Divide", ("Reshape", ("MatMul", "normed", "weights"))))


class _StepLowering(Lowering):
    def cached(self, port: ov.Output) -> dict[str, ov.Output] | None:
        return match(port, ("Concat", None, "new"))


@dataclass(frozen=True)
class UnrolledDecoder:
    layers: tuple[Program, list[Value]]
    """From embeddings to the input of a head."""
    heads: list[tuple[Program, list[Value]]]
    tables: list[Matrix]
    """The embeddings of the code that is given, and then of each step's."""

    @classmethod
    def of(cls, graph: ov.Model, code_count: int) -> Self:
        """`code_count` is the size of each step's vocabulary. Raises `Declined` for a graph of another form."""
        nodes = graph.get_ordered_ops()
        heads = [found for node in nodes if (found := match(node.output(0), _LOGITS))]
        lookups = [node for node in nodes if _is_lookup(node)]
        attentions = [node for node in nodes if node.get_type_name() == "ScaledDotProductAttention"]
        if len(heads) < 2 or len(lookups) != len(heads) + 1 or len(attentions) % len(heads):
            raise Declined("the code predictor has a form that the kernels lack")
        depth = len(attentions) // len(heads)
        ropes = [match(node.input_value(0), ("Reshape", ROPE)) for node in attentions[::depth]]
        tables = [Matrix.read(node.input_value(0)) for node in lookups]
        if not all(ropes) or any(table.outputs < code_count for table in tables):
            raise Declined("the code predictor has a form that the kernels lack")
        lowering = _StepLowering(graph, [None] * depth, PLAIN, head=None)
        lowering.feed(lookups[1].output(0), _given)
        for name in ("cos", "sin"):
            ports = [rope[name] for rope in ropes if rope]
            table = np.concatenate([_constant_rows(port, width_of(ports[1])) for port in ports])
            lowering.feed(ports[1], partial(_at_positions, table))
        normed = lowering.program.select(lowering.value_of(heads[1]["normed"]))
        return cls((lowering.program, [normed]), list(_head_programs(heads)), tables)


def _is_lookup(node: ov.Node) -> bool:
    return node.get_type_name() == "Gather" and "codec_embedding" in node.get_friendly_name()


def _constant_rows(port: ov.Output, width: int) -> np.ndarray:
    return evaluated(ov.Model([op.result(port)], []).clone()).reshape(-1, width)


def _head_programs(heads: list[dict[str, ov.Output]]) -> Iterator[tuple[Program, list[Value]]]:
    for head in heads:
        program = Program()
        normed = program.fed(width_of(head["normed"]), _given)
        yield program, [program.linear(normed, Matrix.read(head["weights"]))]


def _given(inputs: np.ndarray, _: np.ndarray) -> np.ndarray:
    return inputs


def _at_positions(table: np.ndarray, _: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return table[positions[0]]
