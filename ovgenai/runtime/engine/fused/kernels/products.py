"""Matrix products, with each token's input packed as 16-bit integers.

A tile is one panel of a matrix times a few tokens. A group's sum of products is an exact integer, whichever
instructions make it, and the groups are added in order. So a token's result does not depend on the others.
"""

from typing import Any

from numba import float32, int64

from ovgenai.runtime.engine.fused.kernels import amx
from ovgenai.runtime.engine.fused.kernels.dots import MOST_TOKENS, dots, store_whole
from ovgenai.runtime.engine.fused.kernels.vectors import (
    HAS_AMX,
    LANES,
    LINE,
    absolute,
    address_of,
    between,
    floats,
    fma,
    indices,
    integers,
    kernel,
    largest,
    load,
    load_half,
    matrix_at,
    maximum,
    operand_at,
    prefetch_line,
    rounded,
    splat,
    store,
    store_first,
    total,
    words,
)
from ovgenai.runtime.engine.fused.records import FEW_TOKENS, HEADER, Format

_PREFETCH_BYTES = 8192
_LARGEST_SUM = 16e6
"""A packed row's absolute values add up to no more, so that its product with a whole row of int8 fits 32 bits."""
# Places in a thread's scratch, in floats. It begins with the addresses of each token's packed input and its output.
_TOTALS = 4 * FEW_TOKENS
_SUMS = _TOTALS + FEW_TOKENS * LANES
_PLANES = _SUMS + 2 * FEW_TOKENS * LANES


@kernel
def _group_sums(packed: Any, matrix: Any) -> Any:
    return packed + (matrix.packed_floats - matrix.group_count)


@kernel
def pack(source: Any, width: int, matrix: Any, target: Any, scratch: Any) -> None:
    """Lay one input out for a matrix: its unit, then round(x / unit) as int16, then the sum of those in each group.

    The input of a float matrix stays as it is. Both are filled up with zeros.
    """
    values = target + HEADER
    if matrix.format >= Format.F16:
        target[0] = 1
        for at in range(0, matrix.inputs, LANES):
            store(values + at, between(load(source + at), 0, width - at, 0.0))
        return
    top = splat(0.0)
    size = splat(0.0)
    for at in range(0, width, LANES):
        magnitude = absolute(between(load(source + at), 0, width - at, 0.0))
        top = maximum(magnitude, top)
        size = size + magnitude
    unit = total(size) * float32(1 / _LARGEST_SUM if matrix.format == Format.INT8 else 0)  # it keeps a NaN
    finest = max(largest(top) * float32(1 / 32767), float32(1e-30))
    if unit < finest:
        unit = finest
    target[0] = unit
    inverse = splat(float32(1) / unit)
    for at in range(0, matrix.inputs, LANES):
        whole = rounded(between(load(source + at), 0, width - at, 0.0) * inverse)
        store_whole(words(address_of(values)) + at, whole, matrix.format == Format.UINT4)
        store(scratch + at, whole)
    if matrix.format == Format.INT8:
        return
    for group in range(matrix.group_count):
        added = splat(0.0)
        stop = (group + 1) * matrix.group
        for at in range(group * matrix.group, stop, LANES):
            added = added + between(load(scratch + at), 0, stop - at, 0.0)
        _group_sums(target, matrix)[group] = total(added)


@kernel
def _tile(matrix: Any, lines: int, row: int, count: int, uses_amx: bool, ahead: int, pace: int, scratch: Any) -> None:
    """out = unit * factor * the sum over the groups of scale * (sum(level * x) - zero point * sum(x))

    That is for the panel at `lines`, whose first row is `row`, and for `count` tokens. It prefetches from `ahead` on,
    `pace` bytes for each line of the panel.
    """
    addresses = integers(address_of(scratch))
    sums = scratch + _SUMS
    totals = scratch + _TOTALS if matrix.format <= Format.UINT8 else sums
    for group in range(matrix.group_count):
        first = group * matrix.group
        if HAS_AMX and uses_amx:
            planes = address_of(scratch + _PLANES) + 2 * FEW_TOKENS * first
            amx.dots(matrix, lines, planes, count, sums, ahead, pace * matrix.group_lines)
            lines += matrix.group // 4 * LINE
        else:
            dots(matrix.format, lines, matrix.group_lines, addresses, first, count, sums, ahead, pace)
            lines += matrix.group_lines * LINE
        ahead += (matrix.group_lines + 1) * pace
        if matrix.format <= Format.UINT8:
            scales = load_half(words(lines))
            zeros = load_half(words(lines) + LANES)
            prefetch_line(ahead - pace)
            lines += LINE
            for token in range(count):
                added = _group_sums(floats(addresses[2 * token]), matrix)[group]
                centred = fma(zeros, splat(-added), load(sums + token * LANES))
                before = load(totals + token * LANES) if group else splat(0.0)
                store(totals + token * LANES, fma(scales, centred, before))
    factors = load(floats(lines))
    for token in range(count):
        outputs = load(totals + token * LANES) * factors * splat(floats(addresses[2 * token])[0])
        store_first(floats(addresses[2 * token + 1]) + row, outputs, matrix.outputs - row)


@kernel
def _piece(matrix: Any, tokens: int) -> int:
    return matrix.wide_piece if tokens > FEW_TOKENS else matrix.piece


@kernel
def pieces(matrix: Any, tokens: int) -> int:
    return (matrix.panels - 1) // _piece(matrix, tokens) + 1


@kernel
def linear(step: Any, instruction: Any, tokens: int, task: int, scratch: Any) -> None:
    """out = a @ matrix.T, for one piece of the matrix's rows. With experts, `c` is the table that `sort` made."""
    matrix = matrix_at(instruction.detail, 0)
    source = operand_at(step.operands, instruction.a)
    target = operand_at(step.operands, instruction.out)
    table = indices(operand_at(step.operands, instruction.c).address)
    used, piece = divmod(task, pieces(matrix, tokens))
    expert = 0
    begin = 0
    end = tokens
    if matrix.experts > 1:
        expert = table[1 + 3 * used]
        begin = table[2 + 3 * used]
        end = table[3 + 3 * used]
    first = piece * _piece(matrix, tokens)
    panels = min(_piece(matrix, tokens), matrix.panels - first)
    panel_bytes = matrix.panel_bytes
    lines = matrix.address + (expert * matrix.panels + first) * panel_bytes
    uses_amx = HAS_AMX and end - begin > MOST_TOKENS and matrix.format < Format.F16 and matrix.group % amx.DEPTH == 0
    most = FEW_TOKENS if uses_amx else MOST_TOKENS
    tiles = (end - begin - 1) // most + 1
    # One tile of tokens reads just ahead of itself. Several share the reading of the next piece.
    ahead = lines + (_PREFETCH_BYTES if tiles == 1 else panels * panel_bytes)
    pace = (LINE - 1) // tiles + 1
    if HAS_AMX and uses_amx:
        amx.configure(scratch + _SUMS)
        if matrix.format == Format.UINT4:
            wide = address_of(scratch + _PLANES) + 2 * FEW_TOKENS * matrix.inputs
            panel_bytes = amx.widen(matrix, lines, panels, wide)
            ahead = lines + panels * matrix.panel_bytes
            lines = wide
    addresses = integers(address_of(scratch))
    for tile in range(tiles):
        count = (end - begin - 1) // (tiles - tile) + 1
        for place in range(count):
            token = begin + place
            slot = 0
            if matrix.experts > 1:
                token, slot = divmod(int64(table[1 + 3 * matrix.experts + token]), matrix.chosen)
            packed = token * source.stride + slot // matrix.sharing * matrix.packed_floats
            addresses[2 * place] = source.address + 4 * packed
            addresses[2 * place + 1] = target.address + 4 * (token * target.stride + slot * matrix.outputs)
            if HAS_AMX and uses_amx:
                amx.split(addresses[2 * place] + 4 * HEADER, matrix.inputs, address_of(scratch + _PLANES), place)
        begin += count
        for panel in range(panels):
            _tile(matrix, lines + panel * panel_bytes, (first + panel) * LANES, count, uses_amx, ahead, pace, scratch)
            ahead += matrix.panel_bytes // LINE * pace
    if HAS_AMX and uses_amx:
        amx.release()


@kernel
def sort(step: Any, instruction: Any, tokens: int) -> None:
    """List the (token, choice) pairs of each expert. `a` has each token's `count` choices of `size` experts.

    The table has the number of experts in use, then (expert, begin, end) for each of those, and then the pairs.
    """
    chosen = operand_at(step.operands, instruction.a)
    table = indices(operand_at(step.operands, instruction.out).address)
    pairs = table + (1 + 3 * instruction.size)
    used = 0
    listed = 0
    for expert in range(instruction.size):
        begin = listed
        for token in range(tokens):
            choices = floats(chosen.address) + token * chosen.stride
            for slot in range(instruction.count):
                if choices[slot] == expert:
                    pairs[listed] = token * instruction.count + slot
                    listed += 1
        if listed > begin:
            table[1 + 3 * used] = expert
            table[2 + 3 * used] = begin
            table[3 + 3 * used] = listed
            used += 1
    table[0] = used
