"""The gated delta rule: linear attention whose memory is one matrix for each head.

For each token, `S *= exp(decay)`, then `S += outer(k, rate * (v - k @ S))`, and the output is `q @ S`.

It has two forms, each a Loop. Generation takes a token at a time, for which the plugins have a kernel. Scoring solves a
chunk at a time, which wastes most of a decoding step, but in bf16 does not round S after every token.

In both, `state` is `[batch, heads, key size, value size]`; `q`, `k` and `v` are `[batch, tokens, heads, size]`; `decay`
(a logarithm) and `rate` are `[batch, tokens, heads]`. They scale `q`, and return the outputs and the last state.
"""

import numpy as np
import openvino as ov
import openvino.opset15 as op
from openvino.opset13 import squeeze

from ovgenai.graphs.ops import END, Node, dim, f32, i64, permute, pick, reshape, shape, take, unsqueeze, width

CHUNK = 64
_UP_TO, _BEFORE = np.tri(CHUNK), np.tri(CHUNK, k=-1)
_ONE_BY_ONE = (0, 1, 1, -1, 0)
"""A Loop's start, stride, part size, end and axis."""


def stepwise_delta_rule(q: Node, k: Node, v: Node, decay: Node, rate: Node, state: Node) -> tuple[Node, Node]:
    """It becomes `GatedDeltaNet` only with just these nodes, down to the scale's ShapeOf and the older Squeeze."""
    scale = op.power(op.convert(pick(op.shape_of(q), 3), "f32"), f32(0.5))
    q, k, v = (permute(x, 0, 2, 1, 3) for x in (q, k, v))
    inputs = [q / scale, k, v, permute(decay, 0, 2, 1), permute(rate, 0, 2, 1)]
    forms = [list(x.get_output_partial_shape(0)) for x in inputs]
    parts = [op.parameter(ov.PartialShape([*form[:2], ov.Dimension(1), *form[3:]]), ov.Type.f32) for form in forms]
    step = op.parameter([], ov.Type.i64)
    past, earlier = (op.parameter(x.get_output_partial_shape(0), ov.Type.f32) for x in (state, v))
    query, key, value = (squeeze(x, i64(2)) for x in parts[:3])

    faded, key = past * unsqueeze(op.exp(parts[3]), -1), unsqueeze(key, -1)
    present = faded + key * unsqueeze((value - op.reduce_sum(faded * key, i64(-2))) * parts[4], -2)
    y = op.reduce_sum(present * unsqueeze(query, -1), i64(-2), keep_dims=True)
    results = [
        op.result(x) for x in (op.constant([True]), present, op.scatter_update(earlier, unsqueeze(step, 0), y, 2))
    ]

    loop = op.loop(dim(v, 2), op.constant(True))
    loop.set_function(ov.Model(results, [step, *parts, past, earlier]))
    loop.set_special_body_ports([0, 0])
    for part, whole in zip(parts, inputs, strict=True):
        loop.set_sliced_input(part, whole.output(0), *_ONE_BY_ONE[:-1], 2)
    loop.set_merged_input(past, state.output(0), results[1].output(0))
    loop.set_merged_input(earlier, op.broadcast(f32(0), op.shape_of(v)).output(0), results[2].output(0))
    outputs, last = (loop.get_iter_value(results[index].output(0), -1) for index in (2, 1))
    loop.validate_and_infer_types()
    return permute(outputs, 0, 2, 1, 3), reshape(last, 0, 0, 0, 0)


def chunked_delta_rule(q: Node, k: Node, v: Node, decay: Node, rate: Node, state: Node) -> tuple[Node, Node]:
    q, decay, rate = q * f32(width(q) ** -0.5), unsqueeze(decay, 3), unsqueeze(rate, 3)
    inputs = [_chunked(x) for x in (q, k, v, decay, rate)]
    chunks = [op.parameter([1, -1, _heads(x), CHUNK, width(x)], ov.Type.f32) for x in (q, k, v, decay, rate)]
    past = op.parameter(state.get_output_partial_shape(0), ov.Type.f32)
    q_part, k_part, v_part, decay_part, rate_part = (op.squeeze(x, i64([0])) for x in chunks)
    y, present = _solve_chunk(q_part, k_part, v_part, decay_part, rate_part, past)
    goes_on, output, kept = (op.result(x) for x in (op.constant([True]), unsqueeze(y, 0), present))

    loop = op.loop(dim(inputs[0], 0), op.constant(True))
    loop.set_function(ov.Model([goes_on, output, kept], [*chunks, past]))
    loop.set_special_body_ports([-1, 0])
    for chunk, whole in zip(chunks, inputs, strict=True):
        loop.set_sliced_input(chunk, whole.output(0), *_ONE_BY_ONE)
    loop.set_merged_input(past, state.output(0), kept.output(0))
    outputs = loop.get_concatenated_slices(output.output(0), *_ONE_BY_ONE)
    last = loop.get_iter_value(kept.output(0), -1)
    loop.validate_and_infer_types()
    joined = reshape(permute(outputs, 1, 0, 3, 2, 4), 0, -1, _heads(v), width(v))
    return take(joined, 0, dim(v, 1), 1), reshape(last, 0, 0, 0, 0)


def _heads(x: Node) -> int:
    return x.get_output_partial_shape(0)[2].get_length()


def _chunked(x: Node) -> Node:
    """`[chunks, batch, heads, CHUNK, size]`, filled up with tokens of zeros, which leave the state as it is."""
    spare = op.floor_mod(op.negative(dim(x, 1)), i64(CHUNK))
    padded = op.pad(x, i64([0] * 4), shape(0, spare, 0, 0), "constant")
    return permute(reshape(padded, 0, -1, CHUNK, _heads(x), width(x)), 1, 0, 3, 2, 4)


def _solve_chunk(q: Node, k: Node, v: Node, decay: Node, rate: Node, state: Node) -> tuple[Node, Node]:
    """Heads come before tokens here."""
    # Each span is summed on its own: in 16 bits, the difference of two running sums would be mostly rounding.
    between = op.exp(_product(f32(_UP_TO), decay * f32(_BEFORE))) * f32(_UP_TO)
    since_start = op.exp(_product(f32(_UP_TO), decay))
    until_end = op.exp(_product(f32(_BEFORE.T), decay))
    overlaps = op.matmul(k, k, False, True) * between * rate
    written = _product(_unit_lower_inverse(overlaps), (v - _product(k, state) * since_start) * rate)
    y = _product(q, state) * since_start + _product(op.matmul(q, k, False, True) * between, written)
    return y, state * take(since_start, -1, END, 2) + op.matmul(k * until_end, written, True, False)


def _unit_lower_inverse(x: Node) -> Node:
    """The inverse of the matrix with ones on its diagonal and x's values below it, from blocks that double in size.

    The shorter product of `1 + x ** 2 ** n` is no use: when a token repeats, its terms reach 1e17 before they cancel.
    """
    rows, columns = np.indices((CHUNK, CHUNK))

    def corners(size: int) -> Node:
        """What joins each pair of diagonal blocks of this size."""
        return x * f32((rows > columns) & ((rows ^ columns) // size == 1))

    inverse = f32(np.eye(CHUNK)) - corners(1)
    for level in range(1, CHUNK.bit_length() - 1):
        inverse = inverse - _product(_product(inverse, corners(2**level)), inverse)
    return inverse


def _product(a: Node, b: Node) -> Node:
    return op.matmul(a, b, False, False)
