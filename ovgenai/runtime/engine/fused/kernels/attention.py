"""Attention over the paged KV cache, whose blocks are `[kv heads, tokens, size]` in f16, as OpenVINO's are.

Each segment of keys gives a partial sum: the values under weights exp(score - peak), the peak, and the weights' total.
`merge` joins a token's partial sums in order.
"""

from typing import Any

from numba import float32

from ovgenai.runtime.engine.fused.kernels.vectors import (
    LANES,
    REGISTER,
    address_of,
    attention_at,
    between,
    exp,
    floats,
    fma,
    group_at,
    indices,
    integers,
    kernel,
    largest,
    load,
    load_half,
    maximum,
    operand_at,
    prefetch,
    splat,
    store,
    store_half,
    token_at,
    total,
    transpose,
    words,
)
from ovgenai.runtime.engine.fused.records import BLOCK_TOKENS, HEADER, PADDING, SEGMENT_TOKENS

_QUERIES = 4
"""That many share each load of a key or a value."""
_LOWEST = -3e38


@kernel
def _block_address(step: Any, layer: Any, is_value: int, token: Any, place: int, head: int) -> int:
    """The address of one head's part of the block that holds `place` of the token's sequence."""
    block = indices(step.blocks)[token.blocks + place // BLOCK_TOKENS]
    cache = integers(step.caches)[2 * layer.layer + is_value]
    return cache + 2 * (block * layer.kv_heads + head) * BLOCK_TOKENS * layer.size


@kernel
def _visible(layer: Any, token: Any) -> tuple[int, int]:
    """The range of keys that a token attends to."""
    start = max(0, token.place + 1 - layer.window) if layer.window else 0
    return start, token.end if layer.is_two_way else token.place + 1


@kernel
def remember(step: Any, layer: Any, is_value: int, token: Any, source: Any, scratch: Any) -> None:
    """Write a token's keys, or its values, to its block."""
    narrow = words(address_of(scratch))
    for head in range(layer.kv_heads):
        target = words(_block_address(step, layer, is_value, token, token.place, head))
        target = target + token.place % BLOCK_TOKENS * layer.size
        for at in range(0, layer.size, LANES):
            is_whole = at + LANES <= layer.size
            store_half(target + at if is_whole else narrow, load(source + (head * layer.size + at)))
            for lane in range(0 if is_whole else layer.size - at):
                target[at + lane] = narrow[lane]


@kernel
def _widen(address: int, count: int, target: Any) -> None:
    for at in range(0, count, LANES):
        store(target + at, load_half(words(address) + at))


@kernel
def _accumulate(
    factors: Any, stride: int, matrix: Any, row_floats: int, rows: int, sums: Any, sums_stride: int, ahead: int
) -> None:
    """sums[q] += factors[q] @ matrix, for four queries and one vector of columns. It prefetches from `ahead` on."""
    first = load(sums)
    second = load(sums + sums_stride)
    third = load(sums + 2 * sums_stride)
    fourth = load(sums + 3 * sums_stride)
    for row in range(rows):
        prefetch(ahead + 2 * LANES * row)
        values = load(matrix + row * row_floats)
        first = fma(splat(factors[row]), values, first)
        second = fma(splat(factors[stride + row]), values, second)
        third = fma(splat(factors[2 * stride + row]), values, third)
        fourth = fma(splat(factors[3 * stride + row]), values, fourth)
    store(sums, first)
    store(sums + sums_stride, second)
    store(sums + 2 * sums_stride, third)
    store(sums + 3 * sums_stride, fourth)


@kernel
def _weigh(scores: Any, start: int, stop: int, low: int, high: int, summary: Any) -> None:
    """scores = exp(scores - peak) from `low` to `high`, and 0 elsewhere. `summary` gets the peak and their total."""
    peaks = splat(_LOWEST)
    for at in range(start, stop, LANES):
        peaks = maximum(between(load(scores + at), low - at, high - at, _LOWEST), peaks)
    peak = largest(peaks)
    added = splat(0.0)
    for at in range(start, stop, LANES):
        weights = between(exp(load(scores + at) - splat(peak)), low - at, high - at, 0.0)
        store(scores + at, weights)
        added = added + weights
    summary[0] = peak
    summary[1] = total(added)


@kernel
def attend(step: Any, instruction: Any, task: int, scratch: Any) -> None:
    """The partial sums of softmax(scale * a @ keys.T) @ values, for a group of tokens, a head and a segment."""
    layer = attention_at(instruction.detail, 0)
    group = group_at(step.groups, task // layer.kv_heads)
    kv_head = task % layer.kv_heads
    leader = token_at(step.tokens, group.first)
    origin = group.segment * SEGMENT_TOKENS
    start = max(_visible(layer, leader)[0] - origin, 0) // BLOCK_TOKENS * BLOCK_TOKENS
    end = min(_visible(layer, token_at(step.tokens, group.first + group.count - 1))[1] - origin, SEGMENT_TOKENS)
    stop = (end + BLOCK_TOKENS - 1) // BLOCK_TOKENS * BLOCK_TOKENS
    if start >= stop:
        return
    size = layer.size
    partial = layer.partial_floats
    padded_size = partial - HEADER
    sharing = layer.heads // layer.kv_heads
    count = group.count * sharing
    padded_count = (count + _QUERIES - 1) // _QUERIES * _QUERIES
    block = scratch
    transposed = block + (BLOCK_TOKENS * padded_size + PADDING)
    queries = transposed + BLOCK_TOKENS * padded_size
    sums = queries + padded_count * padded_size
    scores = sums + padded_count * partial
    scores_stride = SEGMENT_TOKENS + HEADER  # so that the queries' rows fall into different cache sets

    source = operand_at(step.operands, instruction.a)
    for query in range(padded_count):
        token, head = divmod(min(query, count - 1), sharing)
        given = floats(source.address) + ((group.first + token) * source.stride + (kv_head * sharing + head) * size)
        for at in range(0, padded_size, LANES):
            store(queries + (query * padded_size + at), load(given + at) * splat(layer.scale))
            store(sums + (query * partial + at), splat(0.0))
        for at in range(start, stop, LANES):
            store(scores + (query * scores_stride + at), splat(0.0))

    for place in range(start, stop, BLOCK_TOKENS):
        _widen(_block_address(step, layer, 0, leader, origin + place, kv_head), BLOCK_TOKENS * size, block)
        ahead = _block_address(step, layer, 0, leader, origin + min(place + BLOCK_TOKENS, stop - 1), kv_head)
        for key in range(0, BLOCK_TOKENS, REGISTER):
            for at in range(0, size, REGISTER):
                for _ in range(REGISTER * REGISTER // 32):
                    prefetch(ahead)
                    ahead += 64
                transpose(block + (key * size + at), size, transposed + (at * BLOCK_TOKENS + key), BLOCK_TOKENS)
        values = _block_address(step, layer, 1, leader, origin + place, kv_head)
        for query in range(0, padded_count, _QUERIES):
            factors = queries + query * padded_size
            for key in range(0, BLOCK_TOKENS, LANES):
                own = scores + (query * scores_stride + place + key)
                ahead = values + 2 * key * size
                _accumulate(factors, padded_size, transposed + key, BLOCK_TOKENS, size, own, scores_stride, ahead)

    for query in range(padded_count):
        low, high = _visible(layer, token_at(step.tokens, group.first + min(query, count - 1) // sharing))
        summary = sums + (query * partial + padded_size)
        _weigh(scores + query * scores_stride, start, stop, low - origin, high - origin, summary)

    for place in range(start, stop, BLOCK_TOKENS):
        _widen(_block_address(step, layer, 1, leader, origin + place, kv_head), BLOCK_TOKENS * size, block)
        next_keys = _block_address(step, layer, 0, leader, origin + place, kv_head + 1)
        for query in range(0, padded_count, _QUERIES):
            weights = scores + (query * scores_stride + place)
            for at in range(0, size, LANES):
                own = sums + (query * partial + at)
                ahead = next_keys + 2 * at * BLOCK_TOKENS
                _accumulate(weights, scores_stride, block + at, size, BLOCK_TOKENS, own, partial, ahead)

    for query in range(count):
        owner = token_at(step.tokens, group.first + query // sharing)
        if origin < owner.end:
            head = kv_head * sharing + query % sharing
            target = floats(step.partials) + ((owner.partial + group.segment) * layer.heads + head) * partial
            for at in range(0, padded_size, LANES):
                store(target + at, load(sums + (query * partial + at)))
            target[padded_size] = sums[query * partial + padded_size]
            target[padded_size + 1] = sums[query * partial + padded_size + 1]


@kernel
def merge(step: Any, layer: Any, token: Any, out: Any) -> None:
    """out = sum(factor * values) / sum(factor * total), over the segments, with factor = exp(peak - highest peak)"""
    start, stop = _visible(layer, token)
    first = start // SEGMENT_TOKENS
    count = (stop - 1) // SEGMENT_TOKENS + 1 - first
    padded_size = layer.partial_floats - HEADER
    stride = layer.heads * layer.partial_floats
    for head in range(layer.heads):
        partials = floats(step.partials) + ((token.partial + first) * stride + head * layer.partial_floats)
        highest = partials[padded_size]
        for segment in range(1, count):
            highest = max(highest, partials[segment * stride + padded_size])
        for at in range(0, layer.size, LANES):
            values = splat(0.0)
            weight = splat(0.0)
            for segment in range(count):
                own = partials + segment * stride
                factor = exp(splat(float32(own[padded_size] - highest)))
                values = fma(factor, load(own + at), values)
                weight = fma(factor, splat(own[padded_size + 1]), weight)
            store(out + (head * layer.size + at), values / weight)
