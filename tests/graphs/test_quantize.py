"""Weight quantisation: the error of each format, and int4 group sizes."""

import numpy as np
import openvino as ov
import openvino.opset15 as op
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai import ModelError
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.quantize import Matrix, WeightFormat, store

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


def stored(values, form):
    """The matrix as the CPU plugin's MatMul sees it."""
    x = parameter("x", [-1, values.shape[1]], "f32")
    y = op.matmul(x, store(Matrix("w", values.shape, values.__getitem__), form)(), False, True)
    return ov.Core().compile_model(build_model("m", {"y": y}, [x]), "CPU", EXACT)(np.eye(values.shape[1]))[0].T


@pytest.mark.parametrize(
    ("form", "steps"),
    [
        (WeightFormat("f32"), 1e7),
        (WeightFormat("f16"), 2000),
        (WeightFormat("int8"), 250),
        (WeightFormat("int4"), 14.9),
        (WeightFormat("int4", -1), 14.9),
        (WeightFormat("int4", 32, symmetric=True), 7.9),
        (WeightFormat("int4", -1, symmetric=True), 7.9),
    ],
)
@pytest.mark.parametrize("shape", [(2001, 576), (7, 45)])
def test_error_is_within_the_formats_step(form, steps, shape):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=shape) * rng.uniform(0.01, 3, (shape[0], 1))).astype(np.float32)
    values[3] = 0
    assert (np.abs(stored(values, form) - values).max(1) <= np.abs(values).max(1) / steps).all()


def test_the_group_size_steps_down_until_it_divides_the_width():
    assert [WeightFormat("int4").group_for(width) for width in (1536, 576, 96, 3420)] == [128, 64, 32, None]


@given(st.integers(1, 32).map(lambda n: 16 * n), st.integers(1, 20000))
def test_a_group_always_divides_and_never_grows(asked, width):
    group = WeightFormat("int4", asked).group_for(width)
    assert (group is None) == bool(width % 16)
    assert group is None or (width % group == 0 and group <= asked)


@pytest.mark.parametrize("kind", ["f16", "int8", "int4"])
def test_a_value_that_is_not_finite_names_its_tensor(kind):
    with pytest.raises(ModelError, match="Tensor w has values that are not finite"):
        stored(np.full((4, 32), np.nan, np.float32), WeightFormat(kind))
