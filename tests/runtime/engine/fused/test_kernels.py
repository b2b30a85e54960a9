"""Each kernel against NumPy, on odd sizes, for every kind of CPU that this one can stand in for."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.engine.backend import DeviceLimits, Span
from ovgenai.runtime.engine.blocks import BlockStorage
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.engine.fused.matrices import Matrix
from ovgenai.runtime.engine.fused.program import Program
from ovgenai.runtime.engine.fused.records import Activation, Op
from ovgenai.runtime.engine.fused.runner import FusedRunner, Team, cache_forms
from ovgenai.runtime.engine.paged import PagedBackend
from ovgenai.runtime.engine.prefix_cache import PrefixCache

TARGETS = [pytest.param(name, marks=[pytest.mark.slow] * bool(at)) for at, name in enumerate(library.usable_targets())]
SEEDS = st.integers(0, 2**16)


@pytest.fixture(scope="module", params=TARGETS)
def team(request):
    library.compiled(request.param)
    return Team(library.load(request.param), 3)


def fed(program, *widths):
    """Values that are the columns of the inputs, in turn."""
    ends = np.cumsum(widths).tolist()
    parts = [slice(end - width, end) for width, end in zip(widths, ends, strict=True)]
    return [program.fed(part.stop - part.start, lambda rows, _, part=part: rows[:, part]) for part in parts]


def computed(team, build, *arrays):
    program = Program()
    output = build(program, *fed(program, *(array.shape[1] for array in arrays)))
    runner = FusedRunner(program, [output], team)
    rows = np.hstack(arrays).astype(np.float32)
    [together] = runner.run_on_rows(rows)
    [last_alone] = runner.run_on_rows(rows[-1:])
    np.testing.assert_array_equal(last_alone[0], together[-1])
    return together


def random_matrix(rng, kind, rows, groups, group, experts=1):
    """A matrix, and its weights. With a `kind` of i8, several groups make it unsigned in the kernels."""
    shape = experts * rows, groups * group
    if kind in ("f16", "f32"):
        weights = rng.normal(size=shape).astype({"f16": np.float16, "f32": np.float32}[kind])
        return Matrix(kind, weights.view(np.uint8), np.ones((len(weights), 1), np.float32), None, experts), weights
    count = 1 << int(kind[1])
    levels = rng.integers(0, count, shape) - count // 2 * (kind[0] == "i")
    scales = rng.uniform(0.5, 2, (len(levels), groups)).astype(rng.choice([np.float16, np.float32]))
    zeros = rng.integers(0, 4 * count, scales.shape).astype(np.float32) / 4 if kind[0] == "u" else None
    stored = levels & count - 1
    stored = (stored[:, ::2] | stored[:, 1::2] << 4 if count == 16 else stored).astype(np.uint8)
    centred = levels - (0 if zeros is None else zeros.repeat(group, 1))
    return Matrix(kind, stored, scales, zeros, experts), centred * scales.astype(np.float64).repeat(group, 1)


def assert_product(found, x, weights):
    """An input is rounded to 15 bits of its row's largest value, and f32 scales to f16."""
    bound = 1e-3 * np.abs(x) @ np.abs(weights).T + 2e-5 * np.abs(x).max(1, keepdims=True) * np.abs(weights).sum(1)
    assert (np.abs(found - x @ weights.T) <= bound).all()
    assert (
        np.linalg.norm(found - x @ weights.T) <= 1e-3 * np.linalg.norm(x) * np.linalg.norm(weights) / x.shape[1] ** 0.5
    )


SHAPES = st.one_of(
    st.tuples(st.just(1), st.integers(1, 200).map(lambda half: 2 * half)),
    st.tuples(st.integers(2, 4), st.sampled_from([8, 24, 32, 64, 128, 192, 256])),
)


@pytest.mark.parametrize("kind", ["i8", "u8", "i4", "u4", "f16", "f32"])
@given(SEEDS, st.integers(1, 150), SHAPES, st.integers(1, 70))
def test_a_product(team, kind, seed, rows, shape, tokens):
    rng = np.random.default_rng(seed)
    matrix, weights = random_matrix(rng, kind, rows, *shape)
    x = rng.normal(size=(tokens, matrix.inputs)) * 10.0 ** rng.integers(-3, 4, (tokens, 1))
    assert_product(computed(team, lambda program, x: program.linear(x, matrix), x), x, weights.astype(np.float64))


@pytest.mark.parametrize("tokens", [1, 20])
def test_the_largest_sums_do_not_overflow(team, tokens):
    levels = np.full((3, 16384), -128, np.int8)
    matrix = Matrix("i8", levels.view(np.uint8), np.ones((3, 1), np.float32), None)
    found = computed(team, lambda program, x: program.linear(x, matrix), np.ones((tokens, 16384)))
    np.testing.assert_allclose(found, -128 * 16384, rtol=1e-3)


@pytest.mark.parametrize("kind", ["i8", "u4"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_reaches_its_own_row_alone(team, kind, value):
    matrix, _ = random_matrix(np.random.default_rng(0), kind, 5, 1, 128)
    x = np.ones((20, 128))
    x[3, 7] = value
    found = computed(team, lambda program, x: program.linear(x, matrix), x)
    assert np.isfinite(found).any(1).tolist() == [row != 3 for row in range(20)]


@given(SEEDS, st.sampled_from(["i8", "u4"]), st.integers(2, 9), st.integers(1, 70), st.integers(1, 50), st.data())
def test_experts(team, seed, kind, experts, rows, tokens, data):
    rng = np.random.default_rng(seed)
    chosen = data.draw(st.integers(1, experts))
    matrix, weights = random_matrix(rng, kind, rows, 1, 70, experts)
    gains = rng.uniform(1, 2, experts)
    x, logits = rng.normal(size=(tokens, 70)), rng.normal(size=(tokens, experts))

    def build(program, x, logits):
        shares, numbers = program.route(logits, chosen)
        shares = program.elementwise(
            Op.MULTIPLY, program.elementwise(Op.RESCALE, shares), program.look_up(gains, numbers)
        )
        return program.mix(program.linear(x, matrix, program.sort(numbers)), shares)

    shares = np.exp(logits) * (logits >= np.sort(logits)[:, [-chosen]])
    shares *= gains / shares.sum(1, keepdims=True)
    expected = np.einsum("te,ti,eoi->to", shares, x, weights.reshape(experts, rows, -1))
    np.testing.assert_allclose(computed(team, build, x, logits), expected, atol=0.01 * np.abs(weights).max())


ACTIVATIONS = {
    Activation.SILU: lambda x: x / (1 + np.exp(-x)),
    Activation.GELU_TANH: lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    Activation.GELU: lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.TANH: np.tanh,
    Activation.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("kind", Activation)
def test_an_activation(team, kind):
    x = np.concatenate([np.linspace(-12, 12, 301), [-500, -90, -61, 61, 90, 500]])[None]
    found = computed(team, lambda program, x: program.elementwise(Op.ACTIVATE, x, size=kind), x)
    np.testing.assert_allclose(found, ACTIVATIONS[kind](x), rtol=1e-5, atol=2e-6)


@given(SEEDS, st.integers(1, 4), st.integers(2, 100), st.booleans())
def test_a_norm(team, seed, heads, size, is_centred):
    x = np.random.default_rng(seed).normal(1, 3, (3, heads, size))
    found = computed(team, lambda program, x: program.normalise(x, size, 0.1, is_centred=is_centred), x.reshape(3, -1))
    x -= x.mean(-1, keepdims=True) * is_centred
    np.testing.assert_allclose(found.reshape(x.shape), x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.1), atol=1e-5)


@given(SEEDS, st.integers(1, 4), st.integers(1, 40), st.integers(0, 40))
def test_rope(team, seed, heads, half, rest):
    rng = np.random.default_rng(seed)
    x, (cos, sin) = rng.normal(size=(3, heads, 2 * half + rest)), rng.normal(size=(2, 3, 2 * half))
    found = computed(
        team, lambda program, x, *tables: program.rotate(x, 2 * half + rest, *tables), x.reshape(3, -1), cos, sin
    )
    first, second, kept = np.split(x, [half, 2 * half], -1)
    turned = np.dstack([first, second]) * cos[:, None] + np.dstack([-second, first]) * sin[:, None]
    np.testing.assert_allclose(found.reshape(x.shape), np.dstack([turned, kept]), atol=1e-5)


@given(SEEDS, st.integers(1, 70), st.integers(1, 70))
def test_moving_and_adding_values(team, seed, left, right):
    rng = np.random.default_rng(seed)
    a, b, bias = (rng.integers(0, 99, shape) for shape in ((2, left), (2, right), 9))
    places = rng.integers(0, left + right, 9)

    def build(program, a, b):
        return program.elementwise(Op.ADD, program.gather(program.join(a, b), places), program.constant(bias))

    np.testing.assert_array_equal(computed(team, build, a, b), np.hstack([a, b])[:, places] + bias)


@given(
    SEEDS,
    st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 70)),
    st.sampled_from([0, 0, 1, 7, 100, 300]),
    st.lists(st.sampled_from([1, 2, 5, 31, 33, 250]), min_size=1, max_size=5),
    st.booleans(),
)
def test_attention_whatever_the_steps(team, seed, shape, window, steps, is_two_way):
    """With `is_two_way`, the tokens of the last step are a picture."""
    kv_heads, sharing, size = shape
    count, picture = sum(steps), sum(steps[:-1])
    rng = np.random.default_rng(seed)
    q, k, v = (
        rng.normal(size=(count, heads, size)).astype(np.float16) for heads in (kv_heads * sharing, *[kv_heads] * 2)
    )
    flags = (np.arange(count) >= picture)[:, None] * is_two_way
    rows = np.hstack([each.reshape(count, -1) for each in (q, k, v, flags)]).astype(np.float32)
    program = Program()
    given_rows = fed(program, q[0].size, k[0].size, v[0].size)
    output = program.select(program.attend(*given_rows, size, 0.4, window, is_two_way=is_two_way))
    runner = FusedRunner(program, [output], team)
    backend = PagedBackend(
        runner, BlockStorage(cache_forms(program), runner.detach), DeviceLimits(), 1, 99, PrefixCache(0)
    )

    def attended(lengths):
        slot = backend.create({})
        parts = np.split(rows, np.cumsum(lengths)[:-1])
        return np.vstack(
            [backend.extend([Span(slot, part, np.zeros((1, len(part)), int), len(part))]) for part in parts]
        )

    found = attended(steps)
    np.testing.assert_array_equal(found, attended([count]))
    query, key = np.ogrid[:count, :count]
    is_seen = ((key <= query) | (flags & flags.T)) & (key > query - (window or count))
    keys, values = (each.astype(np.float64).repeat(sharing, 1).transpose(1, 0, 2) for each in (k, v))
    weights = np.exp(q.transpose(1, 0, 2) @ keys.transpose(0, 2, 1) * 0.4) * is_seen
    expected = (weights / weights.sum(-1, keepdims=True) @ values).transpose(1, 0, 2)
    np.testing.assert_allclose(found, expected.reshape(count, -1), atol=2e-5)
