"""The instructions that work on one token's row. They write whole vectors, into the row's padding if need be."""

import math
from typing import Any

from numba import float32, int64

from ovgenai.runtime.engine.fused.kernels.attention import merge, remember
from ovgenai.runtime.engine.fused.kernels.products import pack
from ovgenai.runtime.engine.fused.kernels.vectors import (
    LANES,
    absolute,
    attention_at,
    between,
    exp,
    floats,
    fma,
    indices,
    integers,
    kernel,
    largest,
    load,
    matrix_at,
    maximum,
    operand_at,
    splat,
    store,
    token_at,
    total,
    where_less,
)
from ovgenai.runtime.engine.fused.records import Activation, Op


@kernel
def _gelu(x: Any) -> Any:
    """x * (1 + erf(x / sqrt(2))) / 2, with formula 7.1.26 of Abramowitz and Stegun for erf."""
    t = splat(1.0) / fma(absolute(x), splat(0.3275911 / 2**0.5), splat(1.0))
    series = fma(t, fma(t, splat(1.061405429), splat(-1.453152027)), splat(1.421413741))
    series = fma(t, fma(t, series, splat(-0.284496736)), splat(0.254829592))
    tail = splat(0.5) * t * series * exp(splat(-0.5) * x * x)
    return x * where_less(x, splat(0.0), tail, splat(1.0) - tail)


@kernel
def _activate(a: Any, width: int, kind: int, out: Any) -> None:
    """SiLU, tanh and GELU's tanh form are all written with sigmoid(y) = 1 / (1 + exp(-y))."""
    for at in range(0, width, LANES):
        x = load(a + at)
        if kind == Activation.RELU:
            result = maximum(splat(0.0), x)
        elif kind == Activation.GELU:
            result = _gelu(x)
        else:
            y = x
            if kind == Activation.GELU_TANH:
                y = x * fma(x * x, splat(2 * 0.7978845608 * 0.044715), splat(2 * 0.7978845608))
            elif kind == Activation.TANH:
                y = x + x
            result = splat(1.0) / (splat(1.0) + exp(splat(0.0) - y))
            if kind == Activation.TANH:
                result = fma(result, splat(2.0), splat(-1.0))
            elif kind != Activation.SIGMOID:
                result = x * result
        store(out + at, result)


@kernel
def _sum(a: Any, width: int) -> float:
    added = splat(0.0)
    for at in range(0, width, LANES):
        added = added + between(load(a + at), 0, width - at, 0.0)
    return total(added)


@kernel
def _normalise(a: Any, size: int, is_centred: int, epsilon: float, out: Any) -> None:
    """out = x / sqrt(mean(x ** 2) + epsilon), where x is `a`, or `a` less its mean"""
    mean = splat(_sum(a, size) / float32(size) if is_centred else float32(0))
    squares = splat(0.0)
    for at in range(0, size, LANES):
        x = between(load(a + at) - mean, 0, size - at, 0.0)
        squares = fma(x, x, squares)
    factor = splat(float32(1) / math.sqrt(total(squares) / float32(size) + epsilon))
    for at in range(0, size, LANES):
        store(out + at, (load(a + at) - mean) * factor)


@kernel
def _rotate(a: Any, size: int, turned: int, cos: Any, sin: Any, out: Any) -> None:
    """RoPE on one head: out = x * cos + (-second half, first half) * sin, for its first `turned` values."""
    half = turned // 2
    for at in range(0, half, LANES):
        store(out + at, load(a + at) * load(cos + at) - load(a + half + at) * load(sin + at))
    for at in range(half, turned, LANES):
        store(out + at, load(a + at) * load(cos + at) + load(a + (at - half)) * load(sin + at))
    for at in range(turned, size, LANES):
        store(out + at, load(a + at))


@kernel
def _copy(a: Any, width: int, out: Any) -> None:
    for at in range(0, width, LANES):
        store(out + at, load(a + at))


@kernel
def _route(a: Any, width: int, count: int, out: Any, shares: Any) -> None:
    """out = the `count` largest of softmax(a), and then their places. The places are valid for NaNs too."""
    peaks = splat(-3e38)
    for at in range(0, width, LANES):
        peaks = maximum(between(load(a + at), 0, width - at, -3e38), peaks)
    peak = splat(largest(peaks))
    for at in range(0, width, LANES):
        store(shares + at, exp(load(a + at) - peak))
    whole = _sum(shares, width)
    for slot in range(count):
        best = -1
        for expert in range(width):
            if not shares[expert] < 0 and (best < 0 or shares[expert] > shares[best]):
                best = expert
        out[slot] = shares[best] / whole
        out[count + slot] = best
        shares[best] = -1


@kernel
def _mix(a: Any, shares: Any, count: int, width: int, out: Any) -> None:
    """out = the sum of `count` experts' outputs, each times its share"""
    for at in range(0, width, LANES):
        added = splat(0.0)
        for slot in range(count):
            added = fma(splat(shares[slot]), load(a + (slot * width + at)), added)
        store(out + at, added)


@kernel
def _row(step: Any, operand: int, token: int) -> Any:
    found = operand_at(step.operands, operand)
    return floats(found.address) + token * found.stride


@kernel
def run_on_row(step: Any, instruction: Any, token: int, scratch: Any) -> None:
    op = instruction.op
    width = instruction.width
    size = instruction.size
    count = instruction.count
    a = _row(step, instruction.a, token)
    b = _row(step, instruction.b, token)
    out = _row(step, instruction.out, token)
    if op == Op.ADD:
        for at in range(0, width, LANES):
            store(out + at, load(a + at) + load(b + at))
    elif op == Op.MULTIPLY:
        for at in range(0, width, LANES):
            store(out + at, load(a + at) * load(b + at))
    elif op == Op.ACTIVATE:
        _activate(a, width, size, out)
    elif op == Op.NORMALISE:
        for at in range(0, width, size):
            _normalise(a + at, size, count, instruction.value, out + at)
    elif op == Op.ROTATE:
        for at in range(0, width, size):
            _rotate(a + at, size, count, b, _row(step, instruction.c, token), out + at)
    elif op == Op.GATHER:  # out = a[indices]
        for at in range(width):
            out[at] = a[indices(instruction.detail)[at]]
    elif op == Op.JOIN:  # out = `size` values of a, and then b
        _copy(a, size, out)
        _copy(b, width - size, out + size)
    elif op == Op.SELECT:  # out = the row of a token that needs logits
        _copy(_row(step, instruction.a, integers(step.logit_rows)[token]), width, out)
    elif op == Op.PACK:
        matrix = matrix_at(instruction.detail, 0)
        for slot in range(count):
            pack(a + slot * size, size, matrix, out + slot * matrix.packed_floats, scratch)
    elif op == Op.STORE:
        layer = attention_at(instruction.detail, 0)
        for is_value in range(2):
            remember(step, layer, is_value, token_at(step.tokens, token), b if is_value else a, scratch)
    elif op == Op.MERGE:
        merge(step, attention_at(instruction.detail, 0), token_at(step.tokens, token), out)
    elif op == Op.ROUTE:
        _route(a, size, count, out, scratch)
    elif op == Op.RESCALE:  # out = a / sum(a)
        whole = splat(_sum(a, width))
        for at in range(0, width, LANES):
            store(out + at, load(a + at) / whole)
    elif op == Op.LOOK_UP:  # out = b[a], where `a` has places that ROUTE gave
        for at in range(width):
            out[at] = b[int64(a[at])]
    elif op == Op.MIX:
        _mix(a, b, count, width, out)
