"""Pillow's resize as graph operations.

Interpolate has no Lanczos filter, and its antialiased modes are slow. Here one separable filter serves every kernel:
outputs are taken in blocks, each block gathers the window of input lines that it reads, and one batched MatMul
applies the weights, which the graph computes from the two lengths. As in Pillow, weights have 22 fractional bits and
each pass is rounded and clamped to 8 bits. The subgraph must run in f32.
"""

import math
from collections.abc import Callable

import openvino.opset15 as op
from PIL.Image import Resampling

from ovgenai.graphs.ops import Node, arange, branch, dim, f32, i64, permute, pick, reshape, take

_BLOCK = 16
_ONE = 2.0**22
_HALF = 0.5 + 2.0**-16
"""A hair over, so that an exact half which f32 summed a little short still rounds up."""


def _triangle(x: Node) -> Node:
    return f32(1) - x


def _cubic(x: Node) -> Node:
    near = f32(1) + x * (f32(1) - f32(1.5) * x)
    far = (f32(2) - x) * (f32(2) - x) * f32(0.5)
    return (f32(1) - x) * op.select(op.less(x, f32(1)), near, far)


def _lanczos(x: Node) -> Node:
    angle = op.maximum(x, f32(1e-9)) * f32(math.pi)
    return op.sin(angle) * op.sin(angle / f32(3)) / (angle * angle)  # normalising takes care of the factor 3


KERNELS: dict[Resampling, tuple[int, Callable[[Node], Node]]] = {
    Resampling.BILINEAR: (1, _triangle),
    Resampling.BICUBIC: (2, _cubic),
    Resampling.LANCZOS: (3, _lanczos),
}
"""Each filter's reach, and its value at a distance within that."""


def resample(
    frames: Node, size: Node, kernel: Resampling, *, width_first: bool = False, as_landscape: bool = False
) -> Node:
    """Resizes uint8 `[N, H, W, 3]` to `[N, size[0], size[1], 3]`. `width_first` is torchvision's order, used for video.

    `as_landscape` gives a portrait picture the order of passes that it would have if it were transposed.
    """

    def rows(frames: Node, height: Node) -> Node:
        lines = _resample_lines(reshape(frames, 0, 0, -1), height, kernel)
        return reshape(lines, 0, 0, dim(frames, 2), 3)

    def columns(frames: Node, width: Node) -> Node:
        lines = _resample_lines(reshape(permute(frames, 0, 2, 3, 1), 0, 0, -1), width, kernel)
        return permute(reshape(lines, 0, 0, 3, -1), 0, 3, 1, 2)

    height = pick(size, [0])
    width = pick(size, [1])
    # The order of the passes shows in the rounding. Pillow starts with the height only where that shrinks by more
    # than twice as many pixels as the width.
    lost_rows = dim(frames, 1) - height
    lost_columns = dim(frames, 2) - width
    height_first = op.greater(lost_rows, op.maximum(lost_columns * i64(2), i64(0)))
    if as_landscape:
        if_transposed = op.less_equal(lost_columns, op.maximum(lost_rows * i64(2), i64(0)))
        height_first = op.select(op.greater(dim(frames, 1), dim(frames, 2)), if_transposed, height_first)
    early_height = op.select(height_first, height, dim(frames, 1))
    for along, axis, length in ((rows, 1, early_height), (columns, 2, width), (rows, 1, height))[width_first:]:
        frames = branch(op.equal(dim(frames, axis), length), [frames, length], lambda same, _: same, along)
    # The CPU plugin may hand an If's output buffer to a later, larger tensor before it is read. A Reshape to a computed
    # shape makes the plugin stop and wait, which keeps the buffer.
    return reshape(reshape(frames, 0, size, 3), 0, 0, 0, 3)  # the second restores the static 3


def plain_cubic(frames: Node, size: Node) -> Node:
    """The resize of openvino.genai: no antialiasing, so fine patterns alias when they shrink."""
    return _to_levels(unrounded_cubic(frames, size))


def unrounded_cubic(frames: Node, size: Node) -> Node:
    """PyTorch's bicubic `interpolate`, in f32."""
    planes = permute(op.convert(frames, "f32"), 0, 3, 1, 2)
    resized = op.interpolate(
        planes, size, "cubic", "sizes", coordinate_transformation_mode="pytorch_half_pixel", axes=i64([2, 3])
    )
    return permute(resized, 0, 2, 3, 1)


def _to_levels(x: Node) -> Node:
    return op.convert(op.clamp(op.floor(x + f32(_HALF)), 0, 255), "u8")


def _resample_lines(lines: Node, length: Node, kernel: Resampling) -> Node:
    """Resizes uint8 `[N, lines, rest]` to `[N, length, rest]`."""
    taps, weights = _weights(op.convert(dim(lines, 1), "f32"), op.convert(length, "f32"), kernel)
    blocks = _to_levels(op.matmul(weights, op.convert(pick(lines, taps, axis=1), "f32"), False, False))
    return take(reshape(blocks, 0, -1, dim(lines, 2)), 0, length, 1)


def _weights(source: Node, target: Node, kernel: Resampling) -> tuple[Node, Node]:
    """The lines that each block reads `[blocks, window]`, and their weights `[blocks, _BLOCK, window]`."""
    reach, value = KERNELS[kernel]
    scale = source / target
    longer = op.maximum(source, target)
    margin = f32(reach) * longer / target + f32(1)
    window = op.minimum(op.ceiling(f32(_BLOCK) * scale + f32(2) * margin), source)

    def count(length: Node, *dims: int) -> Node:
        return reshape(arange(op.convert(length, "i64"), "f32"), *dims)

    first_output = count(op.ceiling(target / f32(_BLOCK)), -1, 1, 1) * f32(_BLOCK)
    first_input = op.minimum(op.maximum(op.floor(first_output * scale - margin), f32(0)), source - window)
    outputs = op.minimum(count(f32([_BLOCK]), 1, -1, 1), target - f32(1) - first_output)
    inputs = count(window, 1, 1, -1)
    # From output i's centre to input j's is ((2j + 1) target - (2i + 1) source) / (2 longer) filter units.
    offset = _exact_difference(first_input, target, first_output, source) + inputs * target - outputs * source
    distance = op.abs(f32(2) * offset + target - source) / (f32(2) * longer)
    raw = op.select(op.less(distance, f32(reach)), value(distance), f32(0))
    weights = op.round(raw / op.reduce_sum(raw, i64([2]), keep_dims=True) * f32(_ONE), "half_away_from_zero")
    return op.convert(reshape(first_input + inputs, 0, -1), "i32"), weights / f32(_ONE)


def _exact_difference(a: Node, b: Node, c: Node, d: Node) -> Node:
    """`a b - c d` for 16-bit whole numbers. The products pass f32's 24 bits, so b and d go in one byte at a time."""
    b_high = op.floor(b / f32(256))
    d_high = op.floor(d / f32(256))
    b_low = b - b_high * f32(256)
    d_low = d - d_high * f32(256)
    return (a * b_high - c * d_high) * f32(256) + (a * b_low - c * d_low)
