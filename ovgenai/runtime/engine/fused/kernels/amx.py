"""The inner loop of a matrix product on AMX's tiles, for many tokens. It gives the same integers as `dots`.

AMX multiplies bytes, so an input is split: x = 256 * high + low. Tiles 4 and 5 have 16 tokens' high and low bytes,
6 and 7 the two halves of a panel, and 0 to 3 the four products.
"""

from typing import Any

from llvmlite import ir
from numba import int64, types

from ovgenai.runtime.engine.fused.kernels.dots import plane_of
from ovgenai.runtime.engine.fused.kernels.vectors import (
    F32,
    I8,
    I16,
    I32,
    I64,
    LANES,
    LINE,
    Builder,
    Floats,
    Value,
    Vector,
    call,
    floats,
    kernel,
    load,
    pointer_to,
    prefetch_line,
    primitive,
    read,
    repeated,
    shuffled,
    store,
    write,
)
from ovgenai.runtime.engine.fused.records import FEW_TOKENS, Format

DEPTH = 64
"""The inputs that one instruction takes, and the bytes in a row of a tile."""
_TILE_BYTES = FEW_TOKENS * DEPTH


def _instruction(builder: Builder, name: str, *arguments: Value) -> None:
    call(builder, f"llvm.x86.{name}", ir.VoidType(), *arguments)


@primitive(types.void(Floats))
def configure(builder: Builder, spare: Value) -> None:
    """Give all eight tiles their full size."""
    settings = [1, *[0] * 15, *[DEPTH, 0] * 8, *[0] * 16, *[FEW_TOKENS] * 8, *[0] * 8]
    write(builder, spare, ir.Constant(ir.VectorType(I8, len(settings)), settings))
    _instruction(builder, "ldtilecfg", builder.bitcast(spare, I8.as_pointer()))


@primitive(types.void())
def release(builder: Builder) -> None:
    _instruction(builder, "tilerelease")


@primitive(types.void(int64, int64))
def _split_inputs(builder: Builder, source: Value, target: Value) -> None:
    """`DEPTH` inputs, from the order of `store_whole` to that of a line's bytes."""
    pairs = read(builder, pointer_to(builder, source), I8, 2 * DEPTH)
    low = [2 * (start + place) for start in range(0, DEPTH, 4) for place in (0, 2, 1, 3)]
    write(builder, pointer_to(builder, target), shuffled(builder, pairs, pairs, [byte + 1 for byte in low]))
    write(builder, pointer_to(builder, target, _TILE_BYTES), shuffled(builder, pairs, pairs, low))


@kernel
def split(values: int, count: int, planes: int, token: int) -> None:
    """Write a token's `count` packed values as its rows of the tiles at `planes`."""
    for at in range(0, count, DEPTH):
        _split_inputs(values + 2 * at, planes + 2 * FEW_TOKENS * at + token * DEPTH)


@primitive(types.void(int64, int64))
def _widen_line(builder: Builder, source: Value, target: Value) -> None:
    """A line of nibbles as two lines of bytes, with the same planes."""
    for line in (0, 1):
        for half in (0, 1):
            low, high = (plane_of(builder, Format.UINT4, source, 2 * line + plane, half) for plane in (0, 1))
            pairs = builder.or_(low, builder.shl(high, repeated(builder, I16(8), LANES)))
            write(builder, pointer_to(builder, target, line * LINE + half * LINE // 2), pairs)


@kernel
def widen(matrix: Any, source: int, panels: int, target: int) -> int:
    """Copy panels of UINT4 as panels of UINT8. Returns the bytes of one."""
    start = target
    for _ in range(panels):
        for _ in range(matrix.group_count):
            for _ in range(matrix.group_lines):
                prefetch_line(source + 32 * LINE)
                _widen_line(source, target)
                source += LINE
                target += 2 * LINE
            store(floats(target), load(floats(source)))
            source += LINE
            target += LINE
        store(floats(target), load(floats(source)))
        source += LINE
        target += LINE
    return (target - start) // panels


@primitive(types.void())
def _clear(builder: Builder) -> None:
    for tile in range(4):
        _instruction(builder, "tilezero", I8(tile))


@primitive(types.void(int64, int64, types.boolean))
def _multiply(builder: Builder, planes: Value, lines: Value, is_signed: Value) -> None:
    for part in (0, 1):
        _instruction(builder, "tileloadd64", I8(4 + part), pointer_to(builder, planes, part * _TILE_BYTES), I64(DEPTH))
        _instruction(builder, "tileloadd64", I8(6 + part), pointer_to(builder, lines, part * DEPTH), I64(LINE))
    with builder.if_else(is_signed) as branches:
        for branch, level_sign in zip(branches, "su", strict=True):
            with branch:
                for half in (0, 1):
                    for part, input_sign in enumerate("su"):
                        tiles = I8(2 * part + half), I8(4 + part), I8(6 + half)
                        _instruction(builder, f"tdpb{input_sign}{level_sign}d", *tiles)


@primitive(types.void(Floats))
def _unload(builder: Builder, sums: Value) -> None:
    """A vector of integers for each token's high bytes, and then one for each token's low bytes."""
    for part in (0, 1):
        for half in (0, 1):
            target = builder.gep(sums, [I64(part * FEW_TOKENS * LANES + half * LANES // 2)])
            _instruction(
                builder, "tilestored64", I8(2 * part + half), builder.bitcast(target, I8.as_pointer()), I64(LINE)
            )


@primitive(Vector(Floats))
def _joined(builder: Builder, sums: Value) -> Value:
    """256 * high + low, which may wrap on the way"""
    high = builder.shl(read(builder, sums, I32, LANES), repeated(builder, I32(8), LANES))
    low = read(builder, builder.gep(sums, [I64(FEW_TOKENS * LANES)]), I32, LANES)
    return builder.sitofp(builder.add(high, low), ir.VectorType(F32, LANES))


@kernel
def dots(matrix: Any, lines: int, planes: int, count: int, sums: Any, ahead: int, ahead_bytes: int) -> None:
    """A vector of results for each of `count` tokens, over one group. It prefetches `ahead_bytes` from `ahead` on."""
    _clear()
    stride = (ahead_bytes * DEPTH - 1) // matrix.group + 1
    for at in range(0, matrix.group, DEPTH):
        for offset in range(0, stride, LINE):
            prefetch_line(ahead + offset)
        ahead += stride
        _multiply(planes + 2 * FEW_TOKENS * at, lines + at // 4 * LINE, matrix.format == Format.INT8)
    _unload(sums)
    for token in range(count):
        store(sums + token * LANES, _joined(sums + token * LANES))
