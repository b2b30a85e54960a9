"""What Numba lacks: a vector of floats, pointers from addresses, and atomic operations.

The kernels use no fast-math flag and sum in a fixed order, so a row's result never depends on the other rows.
"""

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import float32, int32, int64, types, uint16
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from ovgenai.runtime.engine.fused import records

_FEATURES = os.environ["NUMBA_CPU_FEATURES"]
HAS_AVX512 = "avx512" in _FEATURES
HAS_VNNI = "vnni" in _FEATURES
HAS_AMX = "amx" in _FEATURES
REGISTER = 16 if HAS_AVX512 else 8
"""The floats in one register."""
LANES = 2 * REGISTER
"""The floats in a `Vector`. Two registers give each multiply-add another to overlap with."""
LINE = 4 * LANES
"""The bytes in a line of a matrix's panel."""

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F16 = ir.HalfType()
F32 = ir.FloatType()
Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that neither allocates nor raises, so that its machine code needs nothing of Numba's."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(F32, LANES))


Vector = _VectorType()
Floats, Words, Indices, Integers = map(types.CPointer, (float32, uint16, int32, int64))


def primitive(signature: Any, name: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM's IR callable from kernels, or make it the operator `name`."""

    def register(emit: Callable[..., Any]) -> Any:
        function = name or emit
        template = type("Template", (ConcreteTemplate,), {"key": function, "cases": [signature]})
        infer_global(function, types.Function(template))
        lower_builtin(function, *signature.args)(lambda context, builder, _, arguments: emit(builder, *arguments))
        return emit

    return register


def call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def call_on_floats(builder: Builder, name: str, *vectors: Value) -> Value:
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}f32", kind, *vectors)


def repeated(builder: Builder, value: Value, count: int) -> Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return shuffled(builder, single, single, [0] * count)


def shuffled(builder: Builder, first: Value, second: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def read(builder: Builder, pointer: Value, kind: ir.Type, count: int) -> Value:
    return builder.load(builder.bitcast(pointer, ir.VectorType(kind, count).as_pointer()), align=1)


def pointer_to(builder: Builder, address: Value, offset: int = 0) -> Value:
    return builder.inttoptr(builder.add(address, I64(offset)), I8.as_pointer())


def write(builder: Builder, pointer: Value, vector: Value) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def _pointers(kind: Any, element: ir.Type) -> Any:
    """Let a pointer of this kind be added to. Returns the primitive that makes one from an address."""
    primitive(kind(kind, int64), operator.add)(lambda builder, pointer, count: builder.gep(pointer, [count]))
    return primitive(kind(int64))(lambda builder, address: builder.inttoptr(address, element.as_pointer()))


floats = _pointers(Floats, F32)
words = _pointers(Words, I16)
indices = _pointers(Indices, I32)
integers = _pointers(Integers, I64)


@primitive(int64(Floats))
def address_of(builder: Builder, pointer: Value) -> Value:
    return builder.ptrtoint(pointer, I64)


def _records(dtype: Any) -> Any:
    """The primitive that gives one record of the array at an address."""

    def emit(builder: Builder, address: Value, index: Value) -> Value:
        return builder.gep(builder.inttoptr(address, ir.ArrayType(I8, dtype.itemsize).as_pointer()), [index])

    return primitive(numba.from_dtype(dtype)(int64, int64))(emit)


operand_at = _records(records.OPERAND)
instruction_at = _records(records.INSTRUCTION)
stage_at = _records(records.STAGE)
matrix_at = _records(records.MATRIX)
attention_at = _records(records.ATTENTION)
token_at = _records(records.TOKEN)
group_at = _records(records.GROUP)
step_at = _records(records.STEP)
team_at = _records(records.TEAM)

primitive(Vector(Vector, Vector), operator.add)(Builder.fadd)
primitive(Vector(Vector, Vector), operator.sub)(Builder.fsub)
primitive(Vector(Vector, Vector), operator.mul)(Builder.fmul)
primitive(Vector(Vector, Vector), operator.truediv)(Builder.fdiv)


@primitive(Vector(Floats))
def load(builder: Builder, pointer: Value) -> Value:
    return read(builder, pointer, F32, LANES)


@primitive(types.void(Floats, Vector))
def store(builder: Builder, pointer: Value, vector: Value) -> None:
    write(builder, pointer, vector)


@primitive(Vector(float32))
def splat(builder: Builder, value: Value) -> Value:
    return repeated(builder, value, LANES)


@primitive(Vector(Vector, Vector, Vector))
def fma(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    """a * b + c"""
    return call_on_floats(builder, "fma", a, b, c)


@primitive(Vector(Vector))
def absolute(builder: Builder, vector: Value) -> Value:
    return call_on_floats(builder, "fabs", vector)


@primitive(Vector(Vector))
def rounded(builder: Builder, vector: Value) -> Value:
    return call_on_floats(builder, "rint", vector)


@primitive(Vector(Vector, Vector, Vector, Vector))
def where_less(builder: Builder, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    """then if a < b, else otherwise"""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive(Vector(Vector, Vector))
def maximum(builder: Builder, a: Value, b: Value) -> Value:
    """The larger one; `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@primitive(Vector(Vector, int64, int64, float32))
def between(builder: Builder, vector: Value, start: Value, stop: Value, fill: Value) -> Value:
    """The lanes from `start` up to `stop`, with `fill` in the others."""
    lanes = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    low, high = (repeated(builder, builder.trunc(bound, I32), LANES) for bound in (start, stop))
    is_kept = builder.and_(builder.icmp_signed(">=", lanes, low), builder.icmp_signed("<", lanes, high))
    return builder.select(is_kept, vector, repeated(builder, fill, LANES))


def _folded(builder: Builder, vector: Value, combine: Callable[[Builder, Value, Value], Value]) -> Value:
    while (half := vector.type.count // 2) > 0:
        low = shuffled(builder, vector, vector, range(half))
        vector = combine(builder, low, shuffled(builder, vector, vector, range(half, 2 * half)))
    return builder.extract_element(vector, I32(0))


@primitive(float32(Vector))
def total(builder: Builder, vector: Value) -> Value:
    return _folded(builder, vector, Builder.fadd)


@primitive(float32(Vector))
def largest(builder: Builder, vector: Value) -> Value:
    return _folded(builder, vector, maximum)


@primitive(Vector(Vector))
def power_of_two(builder: Builder, exponent: Value) -> Value:
    """2 ** exponent, for whole exponents from -126 to 127. A NaN gives some number."""
    biased = builder.fadd(exponent, repeated(builder, F32(2**23 + 127), LANES))
    bits = builder.bitcast(biased, ir.VectorType(I32, LANES))
    return builder.bitcast(builder.shl(bits, repeated(builder, I32(23), LANES)), exponent.type)


@kernel
def exp(x: Any) -> Any:
    """e ** x, within 2e-7 of its size. It is 0 below -60, since denormal products are slow, and finite above."""
    bounded = where_less(splat(87.0), x, splat(87.0), maximum(splat(-61.0), x))
    exponent = rounded(bounded * splat(1.44269504))
    rest = fma(exponent, splat(2.12194440e-4), fma(exponent, splat(-0.693359375), bounded))
    series = fma(rest, splat(1 / 720), splat(1 / 120))
    series = fma(rest, series, splat(1 / 24))
    series = fma(rest, series, splat(1 / 6))
    series = fma(rest, series, splat(1 / 2))
    series = fma(rest, fma(rest, series, splat(1.0)), splat(1.0))
    return where_less(x, splat(-60.0), splat(0.0), series * power_of_two(exponent))


@primitive(Vector(Words))
def load_half(builder: Builder, pointer: Value) -> Value:
    return builder.fpext(read(builder, pointer, F16, LANES), ir.VectorType(F32, LANES))


@primitive(types.void(Words, Vector))
def store_half(builder: Builder, pointer: Value, vector: Value) -> None:
    write(builder, pointer, builder.fptrunc(vector, ir.VectorType(F16, LANES)))


@primitive(types.void(Floats, Vector, int64))
def store_first(builder: Builder, pointer: Value, vector: Value, count: Value) -> None:
    """Store up to `count` lanes."""
    lanes = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    is_kept = builder.icmp_signed("<", lanes, repeated(builder, builder.trunc(count, I32), LANES))
    target = builder.bitcast(pointer, vector.type.as_pointer())
    call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, target, I32(1), is_kept)


@primitive(types.void(Floats, int64, Floats, int64))
def transpose(builder: Builder, source: Value, source_stride: Value, target: Value, target_stride: Value) -> None:
    """A square of `REGISTER` rows, by swapping ever smaller blocks across the diagonal."""
    places = [I64(row) for row in range(REGISTER)]
    rows = [read(builder, builder.gep(source, [builder.mul(source_stride, row)]), F32, REGISTER) for row in places]
    size = REGISTER // 2
    while size:
        low = [lane + REGISTER - size if lane & size else lane for lane in range(REGISTER)]
        for upper in (row for row in range(REGISTER) if not row & size):
            pair = rows[upper], rows[upper + size]
            rows[upper] = shuffled(builder, *pair, low)
            rows[upper + size] = shuffled(builder, *pair, [lane + size for lane in low])
        size //= 2
    for place, row in zip(places, rows, strict=True):
        write(builder, builder.gep(target, [builder.mul(target_stride, place)]), row)


def read_ahead(builder: Builder, address: Value, size: int, level: int) -> None:
    """Start to read `size` bytes into that level of the cache. The address may be invalid."""
    for offset in range(0, size, 64):
        pointer = pointer_to(builder, address, offset)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(4 - level), I32(1))


@primitive(types.void(int64))
def prefetch(builder: Builder, address: Value) -> None:
    """One cache line, into the second level, which has more reads under way than the first."""
    read_ahead(builder, address, 64, 2)


@primitive(types.void(int64))
def prefetch_line(builder: Builder, address: Value) -> None:
    """The same for a line of a panel."""
    read_ahead(builder, address, LINE, 2)


@primitive(int64(Integers))
def atomic_load(builder: Builder, pointer: Value) -> Value:
    return builder.load_atomic(pointer, "seq_cst", 8)


@primitive(int64(Integers, int64))
def atomic_add(builder: Builder, pointer: Value, amount: Value) -> Value:
    """Returns the value before."""
    return builder.atomic_rmw("add", pointer, amount, "seq_cst")


@primitive(int64(Integers, int64))
def atomic_swap(builder: Builder, pointer: Value, value: Value) -> Value:
    return builder.atomic_rmw("xchg", pointer, value, "seq_cst")


@primitive(types.void())
def pause(builder: Builder) -> None:
    call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(types.void(int64, int64))
def call_on_lock(builder: Builder, function: Value, lock: Value) -> None:
    """Call `PyThread_acquire_lock(lock, 1)` or `PyThread_release_lock(lock)`. Neither needs the interpreter's lock."""
    builder.call(builder.inttoptr(function, ir.FunctionType(ir.VoidType(), [I64, I32]).as_pointer()), [lock, I32(1)])
