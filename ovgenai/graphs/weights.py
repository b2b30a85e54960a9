"""`Weights`: how graph builders read a checkpoint's tensors."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Protocol, Self

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node
from ovgenai.graphs.quantize import Matrix, Stored, WeightFormat, store
from ovgenai.graphs.rounding_error import RoundingError


class TensorReader(Protocol):
    origin: str

    def __contains__(self, name: str) -> bool: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def read(self, name: str, rows: slice = ...) -> np.ndarray:
        """The tensor, or a slice of its first axis, as f32."""


@dataclass(frozen=True)
class Weights:
    """The tensors under one module's name, and the format that its matrices get. `weights / "mlp"` goes down."""

    reader: TensorReader
    form: WeightFormat
    path: str = ""
    _stored: dict[tuple[str, int, bool], Stored] = field(default_factory=dict)

    @property
    def errors(self) -> list[RoundingError]:
        """Of every matrix that was rounded so far, under any module."""
        return [stored.error for stored in self._stored.values() if stored.error]

    def __truediv__(self, child: str | int) -> Self:
        return replace(self, path=f"{self.path}.{child}".strip("."))

    def __contains__(self, name: str) -> bool:
        return (self / name).path in self.reader

    def find(self, *paths: str, holding: str) -> Self:
        """The first of `paths` that has the tensor `holding`. Releases of transformers name modules differently."""
        return next((self / path for path in paths if holding in self / path), self / paths[0])

    def at_least(self, kind: str) -> Self:
        """The same tensors, for a matrix that suffers too much in a narrower format than `kind`."""
        order = ("int4", "int8", "f16", "f32")
        return replace(self, form=WeightFormat(kind)) if order.index(self.form.kind) < order.index(kind) else self

    def array(self, name: str, *shape: int) -> np.ndarray:
        return self.reader.read(self._checked(name, shape, flatten=False))

    def matrix(
        self, rows: int, columns: int, *, part: range | None = None, transposed: bool = False, name: str = "weight"
    ) -> Node:
        """The module's weight as an f32 node `[rows, columns]`, or the rows of it that `part` names."""
        name = self._checked(name, (columns, rows) if transposed else (rows, columns), flatten=True)
        kept = part or range(rows)
        key = (name, kept.start, transposed)
        if key not in self._stored:
            whole = self.reader.read(name).reshape(columns, rows).T if transposed else None

            def read(span: slice) -> np.ndarray:
                span = slice(kept.start + span.start, kept.start + span.stop)
                return self.reader.read(name, span).reshape(-1, columns) if whole is None else whole[span]

            self._stored[key] = store(Matrix(name, (len(kept), columns), read), self.form)
        return self._stored[key]()

    def _checked(self, name: str, expected: tuple[int, ...], *, flatten: bool) -> str:
        name = (self / name).path
        if name not in self.reader:
            raise ModelError(f"{self.reader.origin} has no tensor {name}, which its config.json calls for.")
        found = self.reader.shape(name)
        if ((*found[:1], prod(found[1:])) if flatten else found) != expected:
            raise ModelError(
                f"{self.reader.origin}: tensor {name} has the shape {list(found)}, "
                f"but config.json calls for {list(expected)}."
            )
        return name
