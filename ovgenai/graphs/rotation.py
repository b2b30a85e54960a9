"""A vision tower with its residual stream rotated, so that it takes int8 inputs of a fixed range with no calibration.

A few channels of the stream are far larger than the rest. One orthogonal matrix, folded into the weights, spreads them
over all channels, and each norm's gain and bias go into the matrices that follow it. A norm's output is then nearly
Gaussian with an RMS of 1. The tower computes the same function as before.
"""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
import openvino as ov
import openvino.opset15 as op
from blake3 import blake3

from ovgenai.graphs.ops import Node, f32, width
from ovgenai.graphs.quantize import widen
from ovgenai.graphs.surgery import upstream
from ovgenai.graphs.weights import TensorReader, Weights

_RANGE = 4.0
"""In standard deviations. For Gaussian values in 8 bits, clipping and rounding do the least harm about here."""
_FOLDED = "folded_norms"
"""The key in a rotated graph's `rt_info`: JSON with each norm's gain and bias in base64, which adapters need."""
_NORM = re.compile(r".*\.layer_norm[12]")
_READER = re.compile(r"(?P<layer>.*\.layers\.\d+)\.(?:(?P<attention>self_attn\.[qkv]_proj)|mlp\.fc1)")
_WRITER = re.compile(r".*\.(?:self_attn\.out_proj|mlp\.fc2|patch_embedding)")


@cache
def rotation(size: int) -> np.ndarray:
    """A matrix that is its own inverse, and keeps a row's mean. Saved packages rely on its values.

    It flips a fixed half of a row's cosine transform.
    """
    frequencies, places = np.ogrid[:size, :size]
    cosines = np.cos(np.pi * frequencies * (places + 0.5) / size)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    is_flipped = np.frombuffer(blake3().digest(size), np.uint8) % 2 * (np.arange(size) > 0)
    return (cosines.T * np.where(is_flipped, -1, 1) @ cosines).astype(np.float32)


class _RotatedTensors:
    """The tensors of a SigLIP tower's embeddings and layers, as the rotated tower has them."""

    def __init__(self, source: TensorReader) -> None:
        self.origin = source.origin
        self._source = source
        self._rotated = lru_cache(1)(self._compute)  # a matrix is read in blocks

    def __contains__(self, name: str) -> bool:
        return name in self._source

    def shape(self, name: str) -> tuple[int, ...]:
        return self._source.shape(name)

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        return self._rotated(name)[rows]

    def integers(self, name: str, rows: slice) -> None:
        return None

    def _compute(self, name: str) -> np.ndarray:
        module, _, kind = name.rpartition(".")
        read = self._source.read
        values = read(name)
        if _NORM.fullmatch(module):
            return np.full_like(values, kind == "weight")
        if _WRITER.fullmatch(module):
            return np.tensordot(rotation(len(values)), values, 1)
        if norm := _norm_before(module):
            if kind == "bias":
                return values + read(f"{module}.weight") @ read(f"{norm}.bias")
            values = values * read(f"{norm}.weight")
        return values @ rotation(values.shape[1])


def _norm_before(module: str) -> str | None:
    found = _READER.fullmatch(module)
    return f"{found['layer']}.layer_norm{1 if found['attention'] else 2}" if found else None


def rotated(tower: Weights) -> Weights:
    return replace(tower, reader=_RotatedTensors(tower.reader))


def rotate_back(stream: Node) -> Node:
    """The original stream, after layers that were built from `rotated` weights."""
    return op.matmul(stream, widen(op.constant(rotation(width(stream)).astype(np.float16))), False, True)


def record_norms(graph: ov.Model, tower: Weights) -> None:
    """Marks a graph that was built from `rotated(tower)`."""
    folded = {}
    for _, norm in _readers(graph):
        values = np.stack([tower.reader.read(f"{norm}.{kind}") for kind in ("weight", "bias")])
        folded[norm] = base64.b64encode(values.astype("<f4").tobytes()).decode()
    graph.set_rt_info(json.dumps(folded), _FOLDED)


def _readers(graph: ov.Model) -> Iterator[tuple[Node, str]]:
    """Each MatMul that follows a layer's norm, with the norm's name."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "MatMul" and (norm := _norm_before(node.get_friendly_name())):
            yield node, norm


def fix_input_ranges(graph: ov.Model) -> None:
    """The load-time pass that rounds the output of each norm of a rotated tower to int8."""
    rounded: dict[str, Node] = {}
    for product, norm in _readers(graph) if graph.has_rt_info(_FOLDED) else ():
        if norm not in rounded:
            normed = next(node for node in upstream([product]) if node.get_type_name() == "MVN")
            bounds = f32(-_RANGE), f32(_RANGE * 127 / 128)
            rounded[norm] = op.fake_quantize(normed, *bounds, *bounds, 256)
        product.input(0).replace_source_output(rounded[norm].output(0))


@dataclass(frozen=True)
class Factors:
    """A low-rank update of a projection: (x @ a.T + offset) @ b.T"""

    a: np.ndarray
    b: np.ndarray
    offset: np.ndarray | None = None

    def fitted(self, graph: ov.Model, module: str) -> "Factors":
        """The same update for a module that may read or write the rotated stream."""
        folded = json.loads(graph.get_rt_info(_FOLDED).astype(str)) if graph.has_rt_info(_FOLDED) else {}
        if folded and _WRITER.fullmatch(module):
            return replace(self, b=rotation(len(self.b)) @ self.b)
        if (norm := _norm_before(module)) not in folded:
            return self
        gain, bias = np.frombuffer(base64.b64decode(folded[norm]), "<f4").reshape(2, -1)
        return replace(self, a=self.a * gain @ rotation(len(gain)), offset=self.a @ bias)
