"""The gated delta rule: linear attention whose memory is one matrix for each head.

For each token, `S *= exp(decay)`, then `S += outer(k, rate * (v - k @ S))`, and the output is `q @ S`.

A Loop solves a chunk of tokens at a time, so time and memory are linear in the length. The CPU plugin has a kernel for
the token-by-token form, but in bf16 it rounds S after every token, which loses the slow decays of long memories.
"""

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.ops import END, Node, dim, f32, i64, permute, reshape, shape, take, unsqueeze, width

CHUNK = 64
_UP_TO, _BEFORE = np.tri(CHUNK), np.tri(CHUNK, k=-1)
_ONE_BY_ONE = (0, 1, 1, -1, 0)
"""A Loop's start, stride, part size, end and axis."""


def gated_delta_rule(q: Node, k: Node, v: Node, decay: Node, rate: Node, state: Node) -> tuple[Node, Node]:
    """The outputs, and the state after the last token.

    `state` is `[batch, heads, key size, value size]`. The others are `[batch, tokens, heads, size]`, where the size of
    `decay` (a logarithm) and `rate` is 1.
    """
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
