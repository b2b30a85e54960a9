"""A decoder's weight matrices: read from its graph, and laid out for the kernels as `records.MATRIX` describes."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
import openvino as ov

from ovgenai.runtime.device.mapped_weights import MappedWeights
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.records import HEADER, MATRIX, PADDING, Format

_LARGEST_GROUP = 128
_PIECE_BYTES = 32 << 10
"""About this much of a matrix is one task."""
WIDE_PIECE_WEIGHTS = 384 << 10
"""A task for many tokens has up to this many weights, or one panel. They stay in a core's own cache."""
_BITS = {"i4": 4, "u4": 4, "i8": 8, "u8": 8, "f16": 16, "f32": 32}
_SIGN_BITS = {"i4": 0x88888888, "i8": 0x80808080}


@dataclass(frozen=True, eq=False)
class Matrix:
    """`experts` matrices `[outputs, inputs]`, stacked: weight = (level - zero) * scale, for each group of a row."""

    kind: str
    """The levels' element type, as OpenVINO names it."""
    levels: np.ndarray
    """Their bytes, `[experts * outputs, bytes of a row]`."""
    scales: np.ndarray
    """`[experts * outputs, groups]`"""
    zeros: np.ndarray | None
    experts: int = 1
    owner: ov.Node | None = None
    """The constant that keeps `levels` mapped."""

    @classmethod
    def read(cls, port: ov.Output) -> Self:
        """From a constant, or from the nodes that decompress one."""
        shape = list(port.get_shape())
        node = _through_views(port.get_node())
        scales = zeros = None
        if node.get_type_name() == "Multiply":
            scales = constant(node.input_value(1))
            node = _through_views(node.input_value(0).get_node())
        if node.get_type_name() == "Subtract":
            zeros = constant(node.input_value(1))
            node = _through_views(node.input_value(0).get_node())
        kind = node.get_output_element_type(0).get_type_name()
        if node.get_type_name() != "Constant" or kind not in _BITS or len(shape) not in (2, 3):
            raise Declined(f"the weights {port.get_node().get_friendly_name()} have a form that the kernels lack")
        stored = list(node.get_output_shape(0))
        rows = math.prod(shape[:-1])
        is_by_row = stored[: len(shape) - 1] == shape[:-1] and math.prod(stored) == math.prod(shape)
        if not (is_by_row and rows and shape[-1]) or shape[-1] * _BITS[kind] % 8:
            raise Declined(f"the weights {node.get_friendly_name()} are not stored row by row")

        def by_group(values: np.ndarray) -> np.ndarray:
            try:
                return np.broadcast_to(values, [*stored[:-1], 1]).reshape(rows, -1)
            except ValueError:
                raise Declined(f"the weights {node.get_friendly_name()} are not scaled along their rows") from None

        levels = node.data.reshape(-1).view(np.uint8).reshape(rows, -1)
        scales = by_group(np.ones((), np.float32) if scales is None else scales)
        return cls(kind, levels, scales, None if zeros is None else by_group(zeros), rows // shape[-2], node)

    @property
    def inputs(self) -> int:
        return self.levels.shape[1] * 8 // _BITS[self.kind]

    @property
    def outputs(self) -> int:
        return len(self.levels) // self.experts

    @property
    def is_quantised(self) -> bool:
        return _BITS[self.kind] <= 8

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """Those rows of weights, as an embedding table gives them."""
        levels = _unpacked(self.levels[numbers], self.kind).astype(np.float32)
        levels = levels.reshape(len(numbers), self.scales.shape[1], -1)
        if self.zeros is not None:
            levels -= self.zeros[numbers, :, None]
        levels *= self.scales[numbers, :, None]
        return levels.reshape(len(numbers), -1)

    def record(self, chosen: int = 1, sharing: int = 1) -> np.ndarray:
        """Its MATRIX record, but for the fields that `lay_out` fills."""
        form = self._format()
        stored_groups = self.scales.shape[1]
        inputs = self.inputs if stored_groups > 1 else padded(self.inputs, PADDING)
        group = math.gcd(inputs // stored_groups, _LARGEST_GROUP) if form <= Format.UINT8 else inputs
        group_lines, rest = divmod(group * _BITS[self.kind], 32)
        if rest:
            raise Declined(f"its weights have groups of {inputs // stored_groups}")
        if self.zeros is not None and not np.abs(self.zeros.astype(np.float32)).max() < np.finfo(np.float16).max:
            raise Declined("its weights have zero points beyond the range of f16")
        values = padded(inputs, PADDING) // (2 if self.is_quantised else 1)
        record = np.zeros(1, MATRIX)
        fields = {
            "format": form,
            "inputs": inputs,
            "outputs": self.outputs,
            "group": group,
            "group_count": inputs // group,
            "group_lines": group_lines,
            "packed_floats": HEADER + values + padded(inputs // group, HEADER),
            "experts": self.experts,
            "chosen": chosen,
            "sharing": sharing,
        }
        for name, value in fields.items():
            record[name] = value
        return record

    def _format(self) -> Format:
        is_plain = self.scales.shape[1] == 1 and self.zeros is None
        if not self.is_quantised and not is_plain:
            raise Declined(f"it has {self.kind} weights with groups or zero points")
        if self.kind == "i8" and is_plain:
            return Format.INT8
        return {4: Format.UINT4, 8: Format.UINT8, 16: Format.F16, 32: Format.F32}[_BITS[self.kind]]

    def write_panels(self, record: np.void, panels: np.ndarray) -> None:
        """Fill `panels`, which are uint32 `[experts * panels of each, lines, lanes]`."""
        count, _, lanes = panels.shape
        group_count = int(record["group_count"])
        group_lines = int(record["group_lines"])

        def across_lanes(rows: np.ndarray, columns: int) -> np.ndarray:
            """From `[experts * outputs, columns or fewer]` to `[panels, columns, lanes]`, filled up with zeros."""
            rows = rows.reshape(self.experts, self.outputs, -1)
            missing = (0, 0), (0, -self.outputs % lanes), (0, columns - rows.shape[2])
            rows = np.pad(rows, missing) if np.any(missing) else rows
            return rows.reshape(count, lanes, columns).transpose(0, 2, 1)

        levels = self.levels
        if missing_bytes := 4 * group_count * group_lines - levels.shape[1]:
            levels = np.pad(levels, ((0, 0), (0, missing_bytes)))
        levels = levels.view(np.uint16 if self.kind == "f16" else np.uint32)
        groups = panels[:, :-1].reshape(count, group_count, -1, lanes)
        lines = groups[:, :, :group_lines].view(levels.dtype).reshape(count, group_count, -1, lanes)
        lines[:] = across_lanes(levels, levels.shape[1]).reshape(lines.shape)
        factors = self.scales[:, :1].astype(np.float32)
        if record["format"] <= Format.UINT8:
            factors, scales, zeros = self._groups(group_count)
            halves = groups[:, :, group_lines].view(np.float16)
            halves[:, :, :lanes] = across_lanes(scales, group_count)
            halves[:, :, lanes:] = across_lanes(zeros, group_count)
            if self.kind in _SIGN_BITS:
                lines ^= np.uint32(_SIGN_BITS[self.kind])
        panels[:, -1:].view(np.float32)[:] = across_lanes(factors, 1)

    def _groups(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A factor for each row, to keep its scales within f16, and the scales and zero points of `count` groups."""
        scales = self.scales
        factors = np.ones((len(scales), 1), np.float32)
        if scales.dtype != np.float16:
            factors = np.maximum(np.abs(scales).max(1, keepdims=True), 1e-30).astype(np.float32)
            scales = scales / factors
        zeros = np.zeros(scales.shape, np.float32) if self.zeros is None else self.zeros.astype(np.float32)
        if self.kind in _SIGN_BITS:
            zeros += 1 << _BITS[self.kind] - 1
        parts = count // scales.shape[1]
        return factors, scales.repeat(parts, 1), zeros.repeat(parts, 1)


def lay_out(matrices: Sequence[tuple[Matrix, np.ndarray]], lanes: int, threads: int) -> np.ndarray:
    """Copy the matrices to one array, in the order in which a step reads them, and complete their records.

    NumPy asks for huge pages for a large array. The pages of the package's file are released meanwhile.
    """
    shapes = []
    for matrix, (record,) in matrices:
        lines = record["group_count"] * (record["group_lines"] + (record["format"] <= Format.UINT8)) + 1
        record["panels"] = count = -(-matrix.outputs // lanes)
        record["panel_bytes"] = 4 * lanes * lines
        most = max(1, count * record["chosen"] // (2 * threads))
        record["piece"] = min(most, max(1, _PIECE_BYTES // record["panel_bytes"]))
        record["wide_piece"] = min(most, max(1, WIDE_PIECE_WEIGHTS // (lanes * record["inputs"])))
        shapes.append((matrix.experts * count, int(lines), lanes))
    starts = list(accumulate(map(math.prod, shapes), initial=0))
    memory = aligned(starts[-1], np.uint32)

    def write(number: int) -> None:
        matrix, (record,) = matrices[number]
        panels = memory[starts[number] : starts[number + 1]].reshape(shapes[number])
        record["address"] = panels.ctypes.data
        matrix.write_panels(record, panels)

    mapped = MappedWeights(matrix.owner for matrix, _ in matrices if matrix.owner is not None)
    with mapped.releasing(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, range(len(matrices))))
    return memory


def aligned(count: int, kind: type = np.float32) -> np.ndarray:
    """An array that begins at a pair of cache lines. Its values are not set."""
    spare: np.ndarray = np.empty(count + 32, kind)
    start = -spare.ctypes.data % 128 // spare.itemsize
    return spare[start : start + count]


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def constant(port: ov.Output) -> np.ndarray:
    """The values of a constant, which a Convert may follow."""
    node = port.get_node()
    while node.get_type_name() == "Convert":
        node = node.input_value(0).get_node()
    if node.get_type_name() != "Constant":
        raise Declined(f"the node {node.get_friendly_name()} is not constant")
    kind = node.get_output_element_type(0).get_type_name()
    shape = list(node.get_output_shape(0))
    if kind in ("u4", "i4"):
        return _unpacked(node.data.reshape(-1).view(np.uint8), kind)[: math.prod(shape)].reshape(shape)
    if kind not in ("f16", "f32", "f64", "i8", "u8", "i32", "i64"):
        raise Declined(f"the constant {node.get_friendly_name()} is of the type {kind}")
    return np.array(node.data).reshape(shape)


def _through_views(node: ov.Node) -> ov.Node:
    while node.get_type_name() in ("Convert", "Reshape"):
        node = node.input_value(0).get_node()
    return node


def _unpacked(data: np.ndarray, kind: str) -> np.ndarray:
    """The values that bytes hold. Of two nibbles, the low one comes first."""
    if kind not in ("u4", "i4"):
        return data.view({"i8": np.int8, "u8": np.uint8, "f16": np.float16, "f32": np.float32}[kind])
    nibbles = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    return (nibbles ^ 8).view(np.int8) - 8 if kind == "i4" else nibbles
