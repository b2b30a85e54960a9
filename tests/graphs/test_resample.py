"""The resize in the graph against Pillow's."""

from functools import cache

import numpy as np
import openvino as ov
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.resample import KERNELS, plain_cubic, resample
from tests.support import awkward
from tests.support.paths import PHOTO

BICUBIC, LANCZOS = Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
sides = st.integers(1, 300)


@cache
def compiled(kernel):
    frames, size = parameter("frames", [-1, -1, -1, 3], "u8"), parameter("size", [2], "i64")
    resized = plain_cubic(frames, size) if kernel is None else resample(frames, size, kernel)
    graph = build_model("resize", {"resized": resized}, [frames, size])
    return ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def errors(pixels, size, kernel, pillow_kernel=None):
    ours = compiled(kernel)([pixels[None], np.array(size)])[0][0]
    return np.abs(ours.astype(int) - np.asarray(Image.fromarray(pixels).resize(size[::-1], pillow_kernel or kernel)))


def stripes():
    return next(shown for name, _, shown, _ in awkward.pairs(awkward.picture(331, 217)) if name == "stripes.webp")


@given(st.sampled_from([BICUBIC, LANCZOS]), st.tuples(sides, sides), st.tuples(sides, sides))
@example(LANCZOS, (639, 31), (560, 28))  # Pillow takes the height first here
@example(LANCZOS, (3, 60000), (28, 5000))  # line numbers whose products pass 24 bits
@example(BICUBIC, (1, 1), (56, 56))
def test_noise_at_any_size(kernel, source, target):
    error = errors(np.random.default_rng(0).integers(0, 256, (*source, 3), np.uint8), target, kernel)
    assert error.max() <= 2
    assert error.mean() < 0.01


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("size", [(342, 512), (1366, 2048), (392, 588)])
def test_photo_and_stripes(kernel, size):
    for pixels in (np.asarray(Image.open(PHOTO)), stripes()):
        error = errors(pixels, size, kernel)
        assert error.max() <= 2
        assert error.mean() < 0.01


def test_grey_that_falls_exactly_between_two_levels_is_at_most_one_off():
    pixels = np.full((500, 500, 3), 255, np.uint8)
    pixels[:, ::2] = 0
    assert errors(pixels, (256, 256), BICUBIC).max() <= 1


def test_frames_of_a_batch_do_not_mix():
    frames = np.stack([awkward.picture(90, 70), 255 - awkward.picture(90, 70)])
    together = compiled(BICUBIC)([frames, np.array([28, 56])])[0]
    for frame, resized in zip(frames, together, strict=True):
        np.testing.assert_array_equal(resized, compiled(BICUBIC)([frame[None], np.array([28, 56])])[0][0])


def test_plain_cubic_is_close_on_a_photo_and_aliases_on_stripes():
    assert errors(np.asarray(Image.open(PHOTO)), (392, 588), None, BICUBIC).mean() < 1
    assert errors(stripes(), (336, 504), None, BICUBIC).mean() > 10
