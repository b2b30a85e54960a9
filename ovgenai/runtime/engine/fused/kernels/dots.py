"""The inner loop of a matrix product, in vector registers: sum(level * x) over one group, for a few tokens.

A lane belongs to a row of the matrix. Its four bytes of a line are taken apart into planes, each with a pair of int16,
and a plane is multiplied by the token's matching pair of inputs.
"""

from llvmlite import ir
from numba import int64, types
from numba.core import cgutils

from ovgenai.runtime.engine.fused.kernels.vectors import (
    F16,
    F32,
    HAS_AVX512,
    HAS_VNNI,
    I16,
    I32,
    I64,
    LANES,
    LINE,
    REGISTER,
    Builder,
    Floats,
    Integers,
    Value,
    Vector,
    Words,
    call,
    call_on_floats,
    pointer_to,
    prefetch_line,
    primitive,
    read,
    read_ahead,
    repeated,
    shuffled,
    write,
)
from ovgenai.runtime.engine.fused.records import HEADER, Format

MOST_TOKENS = 8 if HAS_AVX512 else 6 if HAS_VNNI else 5
"""In a tile, as far as the registers hold its sums."""
_NEAR_BYTES = 1024
_PLANES = {Format.UINT4: 4, Format.UINT8: 2, Format.INT8: 2, Format.F16: 2, Format.F32: 1}
_INTEGERS = ir.VectorType(I32, REGISTER)
_FLOATS = ir.VectorType(F32, REGISTER)


@primitive(types.void(Words, Vector, types.boolean))
def store_whole(builder: Builder, pointer: Value, vector: Value, is_for_nibbles: Value) -> None:
    """Whole numbers as int16, in the planes' order: each is followed by the one half a lane's inputs further on."""

    def paired(planes: int) -> Value:
        starts = range(0, LANES, 2 * planes)
        order = [start + plane + half for start in starts for plane in range(planes) for half in (0, planes)]
        return shuffled(builder, whole, whole, order)

    whole = builder.trunc(builder.fptosi(vector, ir.VectorType(I32, LANES)), ir.VectorType(I16, LANES))
    write(builder, pointer, builder.select(is_for_nibbles, paired(4), paired(2)))


def plane_of(builder: Builder, form: Format, line: Value, plane: int, half: int) -> Value:
    """One register of a plane: the first or the second half of the panel's rows."""
    if form == Format.F32:
        return read(builder, pointer_to(builder, line, half * LINE // 2), F32, REGISTER)
    if form == Format.F16:
        weights = read(builder, pointer_to(builder, line, (2 * plane + half) * LINE // 4), F16, REGISTER)
        return builder.fpext(weights, _FLOATS)
    bits = 16 // _PLANES[form]
    pairs = read(builder, pointer_to(builder, line, half * LINE // 2), I16, LANES)
    highest = builder.shl(pairs, repeated(builder, I16(16 - bits * (plane + 1)), LANES))
    shift = builder.ashr if form == Format.INT8 else builder.lshr
    return shift(highest, repeated(builder, I16(16 - bits), LANES))


def _multiply_add(builder: Builder, weights: Value, inputs: Value, sums: Value) -> Value:
    """With VNNI, the integer form is one instruction too."""
    if sums.type == _FLOATS:
        return call_on_floats(builder, "fma", weights, builder.bitcast(inputs, _FLOATS), sums)
    name = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(sums, call(builder, name, _INTEGERS, weights, builder.bitcast(inputs, weights.type)))


def _emit(builder: Builder, form: Format, tokens: int, *arguments: Value) -> None:
    lines, line_count, addresses, first, results, ahead, pace = arguments
    planes = _PLANES[form]
    is_real = form >= Format.F16
    chains = 2 if 2 * tokens <= MOST_TOKENS and not is_real else 1  # so that no addition waits for the one before
    zero = ir.Constant(_FLOATS if is_real else _INTEGERS, None)
    sums = {
        (token, half): [cgutils.alloca_once_value(builder, zero) for _ in range(chains)]
        for token in range(tokens)
        for half in (0, 1)
    }
    start = builder.add(builder.mul(first, I64(4 if is_real else 2)), I64(4 * HEADER))
    inputs = [builder.add(builder.load(builder.gep(addresses, [I64(2 * token)])), start) for token in range(tokens)]
    with cgutils.for_range(builder, line_count) as loop:
        prefetch_line(builder, builder.add(ahead, builder.mul(loop.index, pace)))
        line = builder.add(lines, builder.mul(loop.index, I64(LINE)))
        read_ahead(builder, builder.add(line, I64(_NEAR_BYTES)), LINE, 1)
        offset = builder.mul(loop.index, I64(4 * planes))
        for plane in range(planes):
            weights = [plane_of(builder, form, line, plane, half) for half in (0, 1)]
            for token in range(tokens):
                given = read(builder, pointer_to(builder, builder.add(inputs[token], offset), 4 * plane), I32, 1)
                given = shuffled(builder, given, given, [0] * REGISTER)
                for half in (0, 1):
                    slot = sums[token, half][plane % chains]
                    builder.store(_multiply_add(builder, weights[half], given, builder.load(slot)), slot)
    for (token, half), slots in sums.items():
        result = builder.load(slots[0])
        if chains == 2:
            result = builder.add(result, builder.load(slots[1]))
        target = builder.gep(results, [I64(token * LANES + half * REGISTER)])
        write(builder, target, result if is_real else builder.sitofp(result, _FLOATS))


@primitive(types.void(int64, int64, int64, Integers, int64, int64, Floats, int64, int64))
def dots(
    builder: Builder,
    form: Value,
    lines: Value,
    line_count: Value,
    addresses: Value,
    first: Value,
    count: Value,
    results: Value,
    ahead: Value,
    pace: Value,
) -> None:
    """A vector of results for each of `count` tokens, whose inputs start at `first`. Each count has its own loop."""
    done = builder.append_basic_block()
    choice = builder.switch(builder.add(builder.mul(form, I64(MOST_TOKENS)), count), done)
    for known in Format:
        for tokens in range(1, MOST_TOKENS + 1):
            builder.position_at_end(builder.append_basic_block())
            choice.add_case(I64(known * MOST_TOKENS + tokens), builder.block)
            _emit(builder, known, tokens, lines, line_count, addresses, first, results, ahead, pace)
            builder.branch(done)
    builder.position_at_end(done)
