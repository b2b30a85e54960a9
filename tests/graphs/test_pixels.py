"""The steps of preprocessing, in the graph and on the host, against Pillow and PyTorch."""

from functools import cache

import numpy as np
import openvino as ov
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.pixels import GraphOps, HostOps

KERNEL, SIDE = Image.Resampling.BILINEAR, 6
FILLS = {"white": (255, 255, 255), "coloured": (122, 116, 104)}
STEPS = {
    **{name: lambda ops, x, sizes, fill=fill: ops.window(x, sizes, 0, fill) for name, fill in FILLS.items()},
    "cut": lambda ops, x, sizes: ops.cut(x, sizes, 0),
    "resize": lambda ops, x, sizes: ops.resize(x, sizes, 0),
    "landscape": lambda ops, x, sizes: ops.resize(x, sizes, 0, as_landscape=True),
    "overview": lambda ops, x, _: ops.join([ops.as_f32(ops.split(x, SIDE)), ops.overview(x, SIDE)]),
}
lengths, counts = st.integers(1, 40), st.integers(1, 5)


@cache
def compiled(step):
    inputs = [parameter("frames", [-1, -1, -1, 3], "u8"), parameter("sizes", [-1, 2], "i64")]
    graph = build_model("step", {"out": STEPS[step](GraphOps(KERNEL), *inputs)}, inputs)
    return ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def on_both(step, frames, *sizes):
    table = np.array(sizes, np.int64)
    graph, host = compiled(step)([frames, table])[0], STEPS[step](HostOps(KERNEL), frames, table)
    assert (graph.dtype, graph.shape) == (host.dtype, host.shape)
    return graph, host


def noise(count, height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (count, height, width, 3), np.uint8)


@st.composite
def spans(draw):
    """A picture's length, and the start and length of a window that overlaps it."""
    whole, length = draw(lengths), draw(lengths)
    return whole, draw(st.integers(1 - length, whole - 1)), length


@pytest.mark.parametrize("fill", FILLS)
@given(count=st.integers(1, 2), rows=spans(), columns=spans())
def test_window_is_pillows_paste(fill, count, rows, columns):
    whole, (top, left), (height, width) = zip(rows, columns, strict=True)
    frames, canvases = noise(count, *whole), [Image.new("RGB", (width, height), FILLS[fill]) for _ in range(count)]
    for canvas, frame in zip(canvases, frames, strict=True):
        canvas.paste(Image.fromarray(frame), (-left, -top))
    for ours in on_both(fill, frames, (top, left), (height, width)):
        np.testing.assert_array_equal(ours, np.stack(canvases))


@given(count=st.integers(1, 2), rows=counts, columns=counts, height=lengths, width=lengths)
def test_cut_is_pillows_crop(count, rows, columns, height, width):
    frames = noise(count, rows * height, columns * width)
    boxes = [(x * width, y * height, (x + 1) * width, (y + 1) * height) for y, x in np.ndindex(rows, columns)]
    crops = np.stack([Image.fromarray(frame).crop(box) for frame in frames for box in boxes])
    for ours in on_both("cut", frames, (height, width)):
        np.testing.assert_array_equal(ours, crops)


@given(source=st.tuples(lengths, lengths), target=st.tuples(lengths, lengths))
@example(source=(37, 23), target=(64, 39))
@example(source=(40, 37), target=(39, 11))
def test_a_portrait_is_resized_on_its_side(source, target):
    frames = noise(1, *source)
    image = Image.fromarray(frames[0])
    if image.height > image.width:
        theirs = image.transpose(Image.TRANSPOSE).resize(target, KERNEL).transpose(Image.TRANSPOSE)
    else:
        theirs = image.resize(target[::-1], KERNEL)
    graph, host = on_both("landscape", frames, target)
    np.testing.assert_array_equal(host[0], theirs)
    assert np.abs(graph.astype(int) - host).max() <= 2
    if image.height > image.width:
        on_its_side, _ = on_both("resize", np.ascontiguousarray(frames.swapaxes(1, 2)), target[::-1])
        np.testing.assert_array_equal(graph, on_its_side.swapaxes(1, 2))
    else:
        np.testing.assert_array_equal(graph, on_both("resize", frames, target)[0])


@given(rows=counts, columns=counts)
def test_overview_is_pytorchs_bicubic(rows, columns):
    frames = noise(1, rows * SIDE, columns * SIDE)
    planes = torch.from_numpy(frames).permute(0, 3, 1, 2).float()
    theirs = torch.nn.functional.interpolate(planes, (SIDE, SIDE), mode="bicubic")[0].permute(1, 2, 0)
    for ours in on_both("overview", frames, (0, 0)):
        assert len(ours) == rows * columns + 1
        np.testing.assert_array_equal(ours[0], frames[0, :SIDE, :SIDE])
        np.testing.assert_allclose(ours[-1], theirs, atol=1e-3)
