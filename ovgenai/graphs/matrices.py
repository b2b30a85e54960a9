"""A checkpoint's weight matrices, read in blocks of rows: as floats, or as the integers that a quantiser left."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ovgenai.errors import ModelError

_BLOCK = 1 << 20
"""Values read at a time: the f32 copy of a matrix never exists whole."""


class Integers(NamedTuple):
    """Rows of a quantised checkpoint's matrix. Their values are `(levels - zeros) * scales`."""

    levels: np.ndarray
    """uint8 `[rows, groups, group size]`"""
    scales: np.ndarray
    """f32 `[rows, groups, 1]`"""
    zeros: np.ndarray
    """The same shape. They need not be whole numbers."""
    bits: int
    order: np.ndarray | None = None
    """The input that each column belongs to, where groups are not runs of inputs (GPTQ's `desc_act`)."""

    def rows(self, span: slice) -> "Integers":
        return self._replace(levels=self.levels[span], scales=self.scales[span], zeros=self.zeros[span])

    def values(self) -> np.ndarray:
        values = ((self.levels.astype(np.float32) - self.zeros) * self.scales).reshape(len(self.levels), -1)
        return values if self.order is None else values[:, np.argsort(self.order)]

    @property
    def form(self) -> tuple[int, ...]:
        """The bits and the shape of a row, which are equal for rows that one constant can hold."""
        return self.bits, *self.levels.shape[1:]


@dataclass(frozen=True)
class Matrix:
    """A weight `[rows, columns]`, or one for each expert, whose rows then count on through all of them."""

    name: str
    shape: tuple[int, ...]
    read: Callable[[slice], np.ndarray]
    read_integers: Callable[[slice], Integers | None] = lambda _: None

    @classmethod
    def of_experts(cls, name: str, experts: Sequence["Matrix"]) -> Self:
        rows = experts[0].shape[0]
        firsts = [expert.read_integers(slice(0, 1)) for expert in experts]
        is_alike = all(first and first.order is None and first.form == firsts[0].form for first in firsts)  # type: ignore[union-attr]

        def within(span: slice) -> tuple[Matrix, slice]:
            index, start = divmod(span.start, rows)
            return experts[index], slice(start, start + span.stop - span.start)

        def read(span: slice) -> np.ndarray:
            expert, span = within(span)
            return expert.read(span)

        def read_integers(span: slice) -> Integers | None:
            expert, span = within(span)
            return expert.read_integers(span) if is_alike else None

        return cls(name, (len(experts), *experts[0].shape), read, read_integers)

    @property
    def rows(self) -> int:
        return int(np.prod(self.shape[:-1]))

    def spans(self) -> Iterator[slice]:
        """The blocks of rows in which the matrix is read. No block reaches over two experts."""
        each = self.shape[-2]
        step = max(1, _BLOCK // self.shape[-1])
        for first in range(0, self.rows, each):
            yield from (slice(first + start, first + min(start + step, each)) for start in range(0, each, step))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((span, self.read(span)) for span in self.spans())

    def as_f16(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float16)
        if not np.isfinite(narrow).all():
            raise ModelError(f"Tensor {self.name} has values that are not finite or too large. Try --weights f32.")
        return narrow
