"""Weights for building a graph without a checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import openvino.opset15 as op

from ovgenai.graphs.matrices import Matrix
from ovgenai.graphs.ops import f32, i64
from ovgenai.graphs.quantize import Stored
from ovgenai.graphs.weights import Weights

Invent: TypeAlias = Callable[[str, tuple[int, ...]], np.ndarray]


class InventedTensors:
    origin = "The built-in model"

    def __init__(self, invent: Invent) -> None:
        self._invent = invent
        self._tensors: dict[str, np.ndarray] = {}

    def add(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self._tensors:
            self._tensors[name] = self._invent(name, shape)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def shape(self, name: str) -> tuple[int, ...]:
        return self._tensors[name].shape

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        tensor = self._tensors[name]
        return tensor[rows] if tensor.ndim else tensor

    def integers(self, name: str, rows: slice) -> None:
        return None


class InventedWeights(Weights):
    """Each tensor is made when a builder asks for it."""

    reader: InventedTensors

    def _checked(self, name: str, expected: tuple[int, ...], *, flatten: bool) -> str:
        self.reader.add((self / name).path, expected)
        return super()._checked(name, expected, flatten=flatten)


class HollowWeights(InventedWeights):
    """Matrices take no memory, so that a graph of any size is built in moments. It is not meant to run."""

    def of_file(self, path: Path) -> Weights:
        return HollowWeights(InventedTensors(ones), self.form)

    def _store(self, matrix: Matrix) -> Stored:
        return Stored(lambda: op.broadcast(f32(1), i64(matrix.shape)))


def ones(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.float32(1), shape)
