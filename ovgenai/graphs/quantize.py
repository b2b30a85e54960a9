"""Weight quantisation: a matrix as f32, f16, int8 or int4, in the forms that OpenVINO runs without unpacking."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import openvino as ov
import openvino.opset15 as op
from openvino._offline_transformations import compress_model_transformation

from ovgenai.errors import ModelError
from ovgenai.graphs.matrices import Integers, Matrix
from ovgenai.graphs.ops import Node, f32, reshape
from ovgenai.graphs.rounding_error import LARGE_BULK_ERROR, RoundingError, sampled_rows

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

    def holds(self, integers: Integers) -> bool:
        """Whether a quantised checkpoint's matrix stays as it is. Rounding it to more bits would gain nothing."""
        size = integers.levels.shape[2]
        return size % 2 == 0 and (self.kind == "int8" or integers.bits <= 4)

    def group_for(self, width: int) -> int | None:
        """The group size to use on a row of `width` values, or None where int4 cannot hold it."""
        if width % 2:
            return None
        if self.group_size == -1:
            return width
        smaller = [1 << bits for bits in reversed(range(self.group_size.bit_length())) if 1 << bits >= SMALLEST_GROUP]
        return next((size for size in (self.group_size, *smaller) if width % size == 0), None)


@dataclass(frozen=True)
class Stored:
    view: Callable[[], Node]
    error: RoundingError | None = None
    order: np.ndarray | None = None
    """The order in which the inputs must be put, as in `Integers`."""

    def __call__(self) -> Node:
        """A new f32 view of the same constants, as tied weights need."""
        return self.view()


def store(matrix: Matrix, form: WeightFormat) -> Stored:
    if form.kind == "f32":
        return _f32(matrix)
    if form.kind == "f16":
        return _f16(matrix)
    first = matrix.read_integers(slice(0, 1))
    if first and form.holds(first):
        return _unchanged(matrix, first)
    if form.kind == "int4" and (group := form.group_for(matrix.shape[-1])):
        return _int4(matrix, group, form.symmetric)
    stored = _int8(matrix)
    if form.may_widen and stored.error and stored.error.bulk > LARGE_BULK_ERROR:
        return _f16(matrix, is_widened=True)
    return stored


def _f32(matrix: Matrix) -> Stored:
    tensor = ov.Tensor(ov.Type.f32, matrix.shape)
    for span, block in matrix.blocks():
        _rows(tensor, matrix)[span] = block
    constant = ov.op.Constant(tensor)
    return Stored(lambda: constant)


def _f16(matrix: Matrix, *, is_widened: bool = False) -> Stored:
    tensor = ov.Tensor(ov.Type.f16, matrix.shape)
    error = RoundingError(matrix.name, "f16", is_widened=is_widened)
    for span, block in matrix.blocks():
        _rows(tensor, matrix)[span] = narrow = matrix.as_f16(block)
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
    levels = ov.Tensor(ov.Type.i8, matrix.shape)
    scales = np.empty((matrix.rows, 1), np.float16)
    for span, block in matrix.blocks():
        scales[span] = np.maximum(matrix.as_f16(np.abs(block).max(1, keepdims=True) / 127), _SMALLEST_SCALE)
        scaled = block / scales[span].astype(np.float32)
        _rows(levels, matrix)[span] = np.rint(scaled, out=scaled).clip(-127, 127, out=scaled)
        sample = sampled_rows(block)
        error.add(block, scaled[sample] * scales[span][sample])
    return Stored(_decompressed(matrix, levels, scales, None), error)


def _int4(matrix: Matrix, group: int, symmetric: bool) -> Stored:
    error = RoundingError(matrix.name, "int4")
    groups = matrix.shape[-1] // group
    levels = ov.Tensor(ov.Type.i4 if symmetric else ov.Type.u4, _grouped(matrix, groups))
    packed = _rows(levels, matrix).view(np.uint8)
    scales, zeros = (np.empty((matrix.rows, groups, 1), kind) for kind in (np.float16, np.uint8))
    for span, block in matrix.blocks():
        block = block.reshape(-1, groups, group)
        low = np.minimum(block.min(2, keepdims=True), 0)
        high = np.maximum(block.max(2, keepdims=True), 0)
        # The symmetric range is -8 to 7, so the scale takes the sign that puts the largest value on -8.
        scale = matrix.as_f16(np.where(-low > high, low, high) / -8 if symmetric else (high - low) / 15)
        scales[span] = scale = np.where(scale == 0, _SMALLEST_SCALE, scale).astype(np.float32)
        zeros[span] = zero = 8 if symmetric else np.rint(-low / scale).clip(0, 15)
        nibbles = (np.rint(block / scale) + zero).clip(0, 15).astype(np.uint8)
        packed[span] = _pack(nibbles ^ 8 if symmetric else nibbles).reshape(len(block), -1)
        sample = sampled_rows(block)
        error.add(block, (nibbles[sample].astype(np.float32) - zeros[span][sample]) * scale[sample])
    return Stored(_decompressed(matrix, levels, scales, None if symmetric else zeros), error)


def _unchanged(matrix: Matrix, first: Integers) -> Stored:
    """The checkpoint's own integers, with their scales and zero points in the narrowest types that are exact."""
    groups = first.levels.shape[1]
    is_narrow = first.bits <= 4
    levels = ov.Tensor(ov.Type.u4 if is_narrow else ov.Type.u8, _grouped(matrix, groups))
    scales, zeros = np.empty((2, matrix.rows, groups, 1), np.float32)
    for span in matrix.spans():
        block = matrix.read_integers(span)
        assert block is not None
        values = _pack(block.levels) if is_narrow else block.levels
        _rows(levels, matrix)[span] = values.reshape(len(block.levels), -1)
        scales[span] = block.scales
        zeros[span] = block.zeros
    if not (np.isfinite(scales).all() and np.isfinite(zeros).all()):
        raise ModelError(f"Tensor {matrix.name} has scales that are not finite. Download or quantise it again.")
    with np.errstate(over="ignore"):
        narrow = scales.astype(np.float16)
        whole = zeros.clip(0, 15 if is_narrow else 255).astype(np.uint8)
    is_whole = np.array_equal(whole, zeros)
    factors = narrow if is_whole and np.array_equal(narrow, scales) else scales
    error = RoundingError(matrix.name, f"int{first.bits}", is_unchanged=True)
    return Stored(_decompressed(matrix, levels, factors, whole if is_whole else zeros), error, first.order)


def _grouped(matrix: Matrix, groups: int) -> tuple[int, ...]:
    return matrix.shape if groups == 1 else (*matrix.shape[:-1], groups, matrix.shape[-1] // groups)


def _rows(tensor: ov.Tensor, matrix: Matrix) -> np.ndarray:
    return tensor.data.reshape(matrix.rows, -1)


def _decompressed(
    matrix: Matrix, levels: ov.Tensor, scales: np.ndarray, zeros: np.ndarray | None
) -> Callable[[], Node]:
    """Makes `(levels - zeros) * scales` in the form that the plugins run on the integers themselves."""
    form = (*list(levels.shape)[:-1], 1)
    kind = scales.dtype
    constant = ov.op.Constant(levels)
    factors = op.constant(scales.reshape(form))
    offsets = None
    if zeros is not None and zeros.dtype == np.uint8 and levels.element_type == ov.Type.u4:
        packed = ov.Tensor(ov.Type.u4, form)
        packed.data[:] = _pack(zeros)
        offsets = ov.op.Constant(packed)
    elif zeros is not None:
        offsets = op.constant(zeros.reshape(form))
    shape = matrix.shape  # the matrix would keep what it has read alive

    def view() -> Node:
        x = op.convert(constant, kind)
        if offsets is not None:
            x = x - (offsets if offsets.get_element_type() == ov.Type.f32 else op.convert(offsets, kind))
        x = x * factors
        x = reshape(x, *shape) if len(form) > len(shape) else x
        return x if kind == np.float32 else op.convert(x, "f32")

    return view


def _pack(nibbles: np.ndarray) -> np.ndarray:
    flat = np.pad(nibbles.ravel(), (0, nibbles.size % 2))
    return flat[0::2] | (flat[1::2] << 4)
