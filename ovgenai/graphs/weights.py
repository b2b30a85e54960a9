"""`Weights`: how graph builders read a checkpoint's tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.graphs.matrices import Integers, Matrix
from ovgenai.graphs.ops import Node, pick
from ovgenai.graphs.quantize import Stored, WeightFormat, store
from ovgenai.graphs.rounding_error import RoundingError
from ovgenai.package.tensors import TensorFiles


class TensorReader(Protocol):
    origin: str

    def __contains__(self, name: str) -> bool: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def read(self, name: str, rows: slice = ...) -> np.ndarray:
        """The tensor, or a slice of its first axis, as f32."""

    def integers(self, name: str, rows: slice) -> Integers | None:
        """Some rows of a matrix as they were quantised, if they were."""


@dataclass(frozen=True)
class Weights:
    """The tensors under one module's name, and the format that its matrices get. `weights / "mlp"` goes down."""

    reader: TensorReader
    form: WeightFormat
    path: str = ""
    _stored: dict[tuple[str, int, bool], Stored] = field(default_factory=dict)
    _names: Mapping[str, str] = field(default_factory=dict)

    @property
    def errors(self) -> list[RoundingError]:
        """The rounding errors of every matrix that was rounded so far, under any module."""
        return [stored.error for stored in self._stored.values() if stored.error]

    def __truediv__(self, child: str | int) -> Self:
        return replace(self, path=f"{self.path}.{self._names.get(str(child), child)}".strip("."))

    def __contains__(self, name: str) -> bool:
        return (self / name).path in self.reader

    def find(self, *paths: str, holding: str) -> Self:
        """The first of `paths` that has the tensor `holding`. Releases of transformers name modules differently."""
        return next((self / path for path in paths if holding in self / path), self / paths[0])

    def at_least(self, kind: str) -> Self:
        """The same tensors, for a matrix that suffers too much in a narrower format than `kind`."""
        order = ("int4", "int8", "f16", "f32")
        return replace(self, form=WeightFormat(kind)) if order.index(self.form.kind) < order.index(kind) else self

    def of_file(self, path: Path) -> "Weights":
        """The tensors of a further file, whose names may be those of another's."""
        return Weights(TensorFiles([path]), self.form)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same weights under other names, for a family that names a shared block's modules in its own way."""
        return replace(self, _names=names)

    def array(self, name: str, *shape: int, rows: slice = slice(None)) -> np.ndarray:
        return self.reader.read(self._checked(name, shape, flatten=False), rows)

    def matrix(
        self, rows: int, columns: int, *, part: range | None = None, transposed: bool = False, name: str = "weight"
    ) -> Node:
        """The module's weight as an f32 node `[rows, columns]`, or the rows of it that `part` names."""
        stored = self.stored(rows, columns, part=part, transposed=transposed, name=name)
        return stored() if stored.order is None else pick(stored(), np.argsort(stored.order), axis=1)

    def stored(
        self, rows: int, columns: int, *, part: range | None = None, transposed: bool = False, name: str = "weight"
    ) -> Stored:
        """The same, for a caller that can give the inputs in the matrix's `order`."""
        name = self._checked(name, (columns, rows) if transposed else (rows, columns), flatten=True)
        kept = part or range(rows)
        key = (name, kept.start, transposed)
        if key not in self._stored:
            whole = self.reader.read(name).reshape(columns, rows).T if transposed else None
            self._stored[key] = self._store(self._rows(name, kept, columns, whole))
        return self._stored[key]

    def experts(self, name: str, count: int, rows: int, columns: int) -> Node:
        """The matrices of the module `name` of the experts 0, 1, 2 and so on, as `[count, rows, columns]`."""
        names = [(self / index / name)._checked("weight", (rows, columns), flatten=False) for index in range(count)]
        return self._experts(f"{self.path}.*.{name}", 0, [self._rows(each, range(rows), columns) for each in names])

    def stacked_experts(
        self, name: str, count: int, rows: int, columns: int, part: range | None = None, *, transposed: bool = False
    ) -> Node:
        """The same from one tensor, which is read an expert at a time. Its last two axes may be swapped.

        A family that always has them so says `transposed`. Its tensor may be quantised, with a row for each output.
        """
        path = (self / name).path
        kept = part or range(rows)
        is_swapped = rows != columns and name in self and self.reader.shape(path) == (count, columns, rows)
        is_swapped = is_swapped or transposed
        self._checked(name, (count, columns, rows) if is_swapped else (count, rows, columns), flatten=False)

        @lru_cache(1)
        def expert(index: int) -> np.ndarray:
            [values] = self.reader.read(path, slice(index, index + 1))
            return (values.T if is_swapped else values)[kept.start : kept.stop]

        @lru_cache(1)
        def integers(index: int) -> Integers | None:
            return self.reader.integers(path, slice(index, index + 1)) if transposed and not part else None

        def matrix(index: int) -> Matrix:
            def read_integers(span: slice) -> Integers | None:
                found = integers(index)
                return found.rows(span) if found else None

            return Matrix(path, (len(kept), columns), lambda span: expert(index)[span], read_integers)

        return self._experts(path, kept.start, [matrix(index) for index in range(count)])

    def _experts(self, name: str, start: int, experts: list[Matrix]) -> Node:
        self._stored[name, start, False] = stored = self._store(Matrix.of_experts(name, experts))
        return stored()

    def _store(self, matrix: Matrix) -> Stored:
        return store(matrix, self.form)

    def _rows(self, name: str, kept: range, columns: int, whole: np.ndarray | None = None) -> Matrix:
        def shifted(span: slice) -> slice:
            return slice(kept.start + span.start, kept.start + span.stop)

        shape = len(kept), columns
        if whole is not None:
            return Matrix(name, shape, lambda span: whole[shifted(span)])
        return Matrix(
            name,
            shape,
            lambda span: self.reader.read(name, shifted(span)).reshape(-1, columns),
            lambda span: self.reader.integers(name, shifted(span)),
        )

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
