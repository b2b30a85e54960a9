"""Weight quantisation: a matrix as f32, f16, int8 or int4, in the forms that OpenVINO runs without unpacking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import openvino as ov
import openvino.opset15 as op
from openvino._offline_transformations import compress_model_transformation

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node, f32, reshape
from ovgenai.graphs.rounding_error import LARGE_BULK_ERROR, RoundingError, sampled_rows

_BLOCK = 1 << 20
"""Values rounded at a time: the f32 copy of a matrix never exists whole."""
SMALLEST_GROUP = 16
_SMALLEST_SCALE = np.finfo(np.float16).smallest_subnormal


@dataclass(frozen=True)
class WeightFormat:
    kind: str
    group_size: int = 128
    """For int4: how many values of a row share a scale; -1 for the whole row."""
    symmetric: bool = False
    """For int4: no zero points. int8 is always symmetric."""
    may_widen: bool = False
    """For int8: a matrix that it harms stays f16."""

    def group_for(self, width: int) -> int | None:
        """The group size to use on a row of `width` values, or None where int4 cannot hold it."""
        if width % 2:
            return None
        if self.group_size == -1:
            return width
        smaller = [1 << bits for bits in reversed(range(self.group_size.bit_length())) if 1 << bits >= SMALLEST_GROUP]
        return next((size for size in (self.group_size, *smaller) if width % size == 0), None)


@dataclass(frozen=True)
class Matrix:
    """A weight `[rows, columns]` that is read in slices of rows."""

    name: str
    shape: tuple[int, int]
    read: Callable[[slice], np.ndarray]

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        rows, columns = self.shape
        step = max(1, _BLOCK // columns)
        for start in range(0, rows, step):
            span = slice(start, min(start + step, rows))
            yield span, self.read(span)

    def as_f16(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float16)
        if not np.isfinite(narrow).all():
            raise ModelError(f"Tensor {self.name} has values that are not finite or too large. Try --weights f32.")
        return narrow


@dataclass(frozen=True)
class Stored:
    view: Callable[[], Node]
    error: RoundingError | None = None

    def __call__(self) -> Node:
        """A new f32 view of the same constants, as tied weights need."""
        return self.view()


def store(matrix: Matrix, form: WeightFormat) -> Stored:
    if form.kind == "f32":
        return _f32(matrix)
    if form.kind == "f16":
        return _f16(matrix)
    if form.kind == "int4" and (group := form.group_for(matrix.shape[1])):
        return _int4(matrix, group, form.symmetric)
    stored = _int8(matrix)
    if form.may_widen and stored.error and stored.error.bulk > LARGE_BULK_ERROR:
        return _f16(matrix, is_widened=True)
    return stored


def _f32(matrix: Matrix) -> Stored:
    tensor = ov.Tensor(ov.Type.f32, matrix.shape)
    for span, block in matrix.blocks():
        tensor.data[span] = block
    constant = ov.op.Constant(tensor)
    return Stored(lambda: constant)


def _f16(matrix: Matrix, *, is_widened: bool = False) -> Stored:
    tensor, error = ov.Tensor(ov.Type.f16, matrix.shape), RoundingError(matrix.name, "f16", is_widened=is_widened)
    for span, block in matrix.blocks():
        tensor.data[span] = narrow = matrix.as_f16(block)
        error.add(block, narrow[sampled_rows(block)])
    constant = ov.op.Constant(tensor)
    return Stored(lambda: widen(constant), error)


def widen(constant: Node) -> Node:
    """A Convert marked as decompression; an unmarked one is folded to f32 at load. Only this pass can set the mark."""
    sample = ov.Model([op.result(f32([1, 2]))], [])
    compress_model_transformation(sample)
    convert = sample.get_results()[0].input_value(0).get_node()
    convert.input(0).replace_source_output(constant.output(0))
    convert.validate_and_infer_types()
    convert.set_friendly_name("Convert_0")  # as an automatic name, to be numbered with the others
    convert.output(0).get_tensor().set_names(set())
    return convert


def _int8(matrix: Matrix) -> Stored:
    error = RoundingError(matrix.name, "int8")
    levels, scales = ov.Tensor(ov.Type.i8, matrix.shape), np.empty((matrix.shape[0], 1), np.float16)
    for span, block in matrix.blocks():
        scales[span] = np.maximum(matrix.as_f16(np.abs(block).max(1, keepdims=True) / 127), _SMALLEST_SCALE)
        scaled = block / scales[span].astype(np.float32)
        levels.data[span] = np.rint(scaled, out=scaled).clip(-127, 127, out=scaled)
        sample = sampled_rows(block)
        error.add(block, scaled[sample] * scales[span][sample])
    constant = ov.op.Constant(levels)
    return Stored(lambda: op.convert(op.convert(constant, "f16") * op.constant(scales), "f32"), error)


def _int4(matrix: Matrix, group: int, symmetric: bool) -> Stored:
    error = RoundingError(matrix.name, "int4")
    rows, columns = matrix.shape
    grouped = (rows, columns // group, group)
    levels = ov.Tensor(ov.Type.i4 if symmetric else ov.Type.u4, grouped if group < columns else matrix.shape)
    packed = levels.data.view(np.uint8).reshape(rows, -1)
    scales, zeros = np.empty((*grouped[:2], 1), np.float16), np.empty((*grouped[:2], 1), np.uint8)
    for span, block in matrix.blocks():
        block = block.reshape(-1, *grouped[1:])
        low, high = np.minimum(block.min(2, keepdims=True), 0), np.maximum(block.max(2, keepdims=True), 0)
        # The symmetric range is -8 to 7, so the scale takes the sign that puts the largest value on -8.
        scale = matrix.as_f16(np.where(-low > high, low, high) / -8 if symmetric else (high - low) / 15)
        scales[span] = scale = np.where(scale == 0, _SMALLEST_SCALE, scale).astype(np.float32)
        zeros[span] = zero = 8 if symmetric else np.rint(-low / scale).clip(0, 15)
        nibbles = (np.rint(block / scale) + zero).clip(0, 15).astype(np.uint8)
        packed[span] = _pack(nibbles ^ 8 if symmetric else nibbles).reshape(len(block), -1)
        sample = sampled_rows(block)
        error.add(block, (nibbles[sample].astype(np.float32) - zeros[span][sample]) * scale[sample])
    per_group = scales.shape if group < columns else (rows, 1)
    zero_points = ov.Tensor(ov.Type.u4, per_group)
    zero_points.data[:] = _pack(zeros)
    constant = ov.op.Constant(levels)

    def view() -> Node:
        x = op.convert(constant, "f16")
        if not symmetric:
            x = x - op.convert(ov.op.Constant(zero_points), "f16")
        x = x * op.constant(scales.reshape(per_group))
        return op.convert(reshape(x, rows, columns) if group < columns else x, "f32")

    return Stored(view, error)


def _pack(nibbles: np.ndarray) -> np.ndarray:
    flat = np.pad(nibbles.ravel(), (0, nibbles.size % 2))
    return flat[0::2] | (flat[1::2] << 4)
