"""A program for the kernels: instructions over each token's rows, grouped into stages that threads share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.matrices import WIDE_PIECE_WEIGHTS, Matrix, padded
from ovgenai.runtime.engine.fused.records import (
    ATTENTION,
    BLOCK_TOKENS,
    FEW_TOKENS,
    GROUP_TOKENS,
    HEADER,
    INSTRUCTION,
    PADDING,
    SEGMENT_TOKENS,
    STAGE,
    Op,
    StageKind,
)

_KINDS = {Op.SORT: StageKind.SORT, Op.LINEAR: StageKind.LINEAR, Op.ATTEND: StageKind.ATTENTION}
_TILE_FLOATS = 4096
"""Room for the sums of one tile of a matrix product."""

Feed = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the tokens' ids or embeddings, and their positions `[axes, tokens]`, to a row for each token."""


@dataclass(eq=False)
class Value:
    """A row of floats for each token: an instruction's result, one that Python feeds, or a constant."""

    width: int
    stage: int = -1
    """The stage that computes it. Stages take their kinds in turn, so its kind is the remainder by their number."""
    is_head: bool = False
    op: Op | None = None
    operands: tuple["Value", ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)
    feed: Feed | None = None
    constant: np.ndarray | None = None
    choices: int = 0
    """Where it holds the numbers of experts: how many there are to choose from."""


class Program:
    """Its methods add instructions. They check every size and index that a kernel will rely on."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.layers: list[np.void] = []
        """The ATTENTION record of each layer."""
        self.matrices: list[tuple[Matrix, np.ndarray]] = []
        """Each with its MATRIX record."""
        self.scratch_floats = PADDING
        """What one thread needs."""
        self._kept: list[object] = []
        self._packed: dict[tuple[Any, ...], Value] = {}

    def fed(self, width: int, feed: Feed) -> Value:
        self.values.append(Value(width, feed=feed))
        return self.values[-1]

    def constant(self, values: np.ndarray) -> Value:
        self.values.append(Value(values.size, constant=np.pad(values.astype(np.float32).ravel(), (0, PADDING))))
        return self.values[-1]

    def elementwise(self, op: Op, *operands: Value, size: int = 0) -> Value:
        _check(all(operand.width == operands[0].width for operand in operands))
        return self._add(op, operands[0].width, operands, size=size)

    def normalise(self, x: Value, size: int, epsilon: float, *, is_centred: bool) -> Value:
        _check(size > 0 and x.width % size == 0)
        return self._add(Op.NORMALISE, x.width, (x,), size=size, count=is_centred, value=epsilon)

    def rotate(self, x: Value, size: int, cos: Value, sin: Value) -> Value:
        _check(x.width % size == 0 and cos.width == sin.width <= size and cos.width % 2 == 0)
        return self._add(Op.ROTATE, x.width, (x, cos, sin), size=size, count=cos.width)

    def gather(self, x: Value, places: np.ndarray) -> Value:
        places = np.ascontiguousarray(places, np.int32).ravel()
        _check(places.size > 0 and places.min() >= 0 and places.max() < x.width)
        if np.array_equal(places, np.arange(x.width)):
            return x
        return self._add(Op.GATHER, places.size, (x,), detail=self._address(places))

    def join(self, first: Value, second: Value) -> Value:
        return self._add(Op.JOIN, first.width + second.width, (first, second), size=first.width)

    def select(self, x: Value) -> Value:
        """The rows of the tokens that need logits. All that follows from them runs for those alone."""
        _check(not x.is_head)
        selected = self._add(Op.SELECT, x.width, (x,))
        selected.stage = (max(value.stage for value in self.values) // len(StageKind) + 1) * len(StageKind)
        selected.is_head = True
        return selected

    def linear(self, x: Value, matrix: Matrix, table: Value | None = None) -> Value:
        """x @ matrix.T

        With the `table` of `sort`, each of a token's experts gives an output, for one shared input or for its own.
        """
        chosen = table.fields["count"] if table else 1
        _check(matrix.experts == (table.fields["size"] if table else 1) and (table is None or matrix.experts > 1))
        _check(x.width in (matrix.inputs, chosen * matrix.inputs))
        count = x.width // matrix.inputs
        record = matrix.record(chosen, chosen // count)
        self.matrices.append((matrix, record))
        inputs = int(record["inputs"][0])
        widened_piece = max(WIDE_PIECE_WEIGHTS, 32 * inputs) // 2  # what AMX needs, for int4, with room for its scales
        self.scratch_floats = max(self.scratch_floats, _TILE_FLOATS + FEW_TOKENS * inputs // 2 + widened_piece)
        detail = self._address(record)
        key = (x, *record[["format", "inputs", "group"]][0].item())
        if key not in self._packed:
            width = count * int(record["packed_floats"][0])
            self._packed[key] = self._add(Op.PACK, width, (x,), size=matrix.inputs, count=count, detail=detail)
        packed = self._packed[key]
        return self._add(Op.LINEAR, chosen * matrix.outputs, (packed, packed, table or packed), detail=detail)

    def attend(self, q: Value, k: Value, v: Value, size: int, scale: float, window: int, *, is_two_way: bool) -> Value:
        """The next layer's attention, with heads of `size` values. A `window` of 0 is none."""
        _check(size > 0 and k.width == v.width and k.width % size == 0 and q.width % k.width == 0 and window >= 0)
        _check(not (q.is_head or k.is_head or v.is_head))
        padded_size = padded(size, 32)
        layer = np.zeros(1, ATTENTION)
        layer[0] = (
            len(self.layers),
            q.width // size,
            k.width // size,
            size,
            window,
            is_two_way,
            padded_size + HEADER,
            scale,
        )
        self.layers.append(layer[0])
        queries = GROUP_TOKENS * q.width // k.width
        needed = 2 * BLOCK_TOKENS * padded_size + queries * (2 * padded_size + SEGMENT_TOKENS + 2 * HEADER)
        self.scratch_floats = max(self.scratch_floats, needed + 2 * PADDING)
        detail = self._address(layer)
        stored = self._add(Op.STORE, 1, (k, v), detail=detail)
        partial_sums = self._add(Op.ATTEND, 1, (q, stored), detail=detail)
        return self._add(Op.MERGE, q.width, (partial_sums,), detail=detail)

    def route(self, logits: Value, count: int) -> tuple[Value, Value]:
        """The shares of the `count` likeliest experts, and their numbers."""
        _check(0 < count <= logits.width)
        self.scratch_floats = max(self.scratch_floats, logits.width + PADDING)
        both = self._add(Op.ROUTE, 2 * count, (logits,), size=logits.width, count=count)
        experts = self.gather(both, np.arange(count, 2 * count))
        experts.choices = logits.width
        return self.gather(both, np.arange(count)), experts

    def look_up(self, table: np.ndarray, experts: Value) -> Value:
        _check(table.ndim == 1 and experts.choices == len(table))
        return self._add(Op.LOOK_UP, experts.width, (experts, self.constant(table)))

    def sort(self, experts: Value) -> Value:
        size = experts.choices
        _check(size > 0)
        return self._add(Op.SORT, 1 + 3 * size + experts.width, (experts,), size=size, count=experts.width)

    def mix(self, outputs: Value, shares: Value) -> Value:
        _check(outputs.width % shares.width == 0)
        return self._add(Op.MIX, outputs.width // shares.width, (outputs, shares), count=shares.width)

    def assembled(self, outputs: list[Value]) -> "Assembly":
        """Values of one width share a buffer once no later stage reads them. `outputs` keep their own."""
        computed = sorted((value for value in self.values if value.op is not None), key=lambda value: value.stage)
        last_read = {operand: value.stage for value in computed for operand in value.operands}
        buffers = [value for value in self.values if value.op is None or value in outputs]
        numbers = {value: number for number, value in enumerate(buffers)}
        free: dict[int, list[int]] = defaultdict(list)
        expiring: dict[int, list[Value]] = defaultdict(list)
        instructions: list[tuple[Any, ...]] = []
        stages = []
        for stage, members in groupby(computed, lambda value: value.stage):
            first = len(instructions)
            values = list(members)
            for value in values:
                if value not in numbers:
                    spare = free[value.width]
                    numbers[value] = spare.pop() if spare else len(buffers)
                    buffers += [value] * (numbers[value] == len(buffers))
                    expiring[last_read.get(value, stage)].append(value)
                a, b, c = (numbers[operand] for operand in (value.operands * 3)[:3])
                details = (value.fields.get(name, 0) for name in ("size", "count", "detail", "value"))
                instructions.append((value.op, numbers[value], a, b, c, value.width, *details))
            kind = StageKind(stage % len(StageKind))
            _check(len({value.is_head for value in values}) == 1 and (kind != StageKind.ATTENTION or len(values) == 1))
            stages.append((kind, first, len(instructions), values[0].is_head))
            for value in expiring.pop(stage, []):
                free[value.width].append(numbers[value])
        return Assembly(
            np.array(instructions, INSTRUCTION), np.array(stages, STAGE), buffers, [numbers[each] for each in outputs]
        )

    def _add(self, op: Op, width: int, operands: tuple[Value, ...], **fields: Any) -> Value:
        """The instruction joins the first stage of its kind that has all its operands."""
        sides = {operand.is_head for operand in operands if operand.constant is None}
        _check(len(sides) == 1)
        kind = _KINDS.get(op, StageKind.ROWS)
        earliest = max(operand.stage for operand in operands) + (kind != StageKind.ROWS)
        stage = max(earliest, 0)
        stage += (kind - stage) % len(StageKind)
        self.values.append(Value(width, stage, sides.pop(), op, operands, fields))
        return self.values[-1]

    def _address(self, array: np.ndarray) -> int:
        self._kept.append(array)
        return array.ctypes.data


@dataclass(frozen=True)
class Assembly:
    instructions: np.ndarray
    stages: np.ndarray
    buffers: list[Value]
    """For each operand's number, the first value that it holds."""
    outputs: list[int]


def _check(is_right: object) -> None:
    if not is_right:
        raise Declined("its layers have sizes or an order that the kernels do not take")
