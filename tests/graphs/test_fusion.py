"""Fused preprocessing, in the saved graph, against the reference's image processor."""

import numpy as np
import openvino as ov
import pytest
from PIL import Image

from ovgenai.families.registry import LanguageModelSpec
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from tests.support import reference
from tests.support.awkward import picture

F32 = {"INFERENCE_PRECISION_HINT": "f32"}
LEVEL = 1 / 255 / 0.26  # one level of 255, after the narrowest normalisation


def run(folder, frames, outputs=()):
    family = LanguageModelSpec.read(folder).vision
    graph = cut(ov.Core().read_model(folder / "openvino_vision_model.xml"), outputs=outputs)
    sizes = np.array(family.plan(Size(*frames.shape[1:3]), "reference").sizes)
    return ov.Core().compile_model(graph, "CPU", F32)({"frames": frames, "sizes": sizes})[0]


def assert_pixels_close(ours, theirs):
    error = np.abs(ours - np.reshape(theirs, ours.shape))
    assert error.max() <= 2 * LEVEL
    assert error.mean() < 0.01 * LEVEL


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl"])
def test_saved_graph_gives_the_references_pixels_and_features(checkpoint, package, name):
    pixels, processor = picture(331, 217), reference.load(checkpoint(name))[1].image_processor
    assert_pixels_close(
        run(package(name), pixels[None], ["pixel_values"]), processor([Image.fromarray(pixels)])["pixel_values"]
    )
    features = reference.image_features(checkpoint(name), pixels)
    np.testing.assert_allclose(run(package(name), pixels[None]), features, atol=0.01 * np.abs(features).max())


@pytest.mark.parametrize("name", ["idefics3", "qwen2_5_vl"])
def test_the_first_inference_at_a_larger_size_equals_the_second(package, name):
    family, graph = LanguageModelSpec.read(package(name)).vision, package(name) / "openvino_vision_model.xml"
    request = ov.Core().compile_model(graph, "CPU", F32).create_infer_request()
    for size in (Size(30, 40), Size(64, 128), Size(200, 90), Size(400, 400)):
        inputs = {"frames": picture(*size[::-1])[None], "sizes": np.array(family.plan(size, "native").sizes)}
        np.testing.assert_array_equal(request.infer(inputs)[0], request.infer(inputs)[0])


def test_the_video_branch_joins_two_frames(checkpoint, package):
    frames, folder = np.stack([picture(120, 90), 255 - picture(120, 90)]), package("qwen2_vl")
    processor = reference.load(checkpoint("qwen2_vl"))[1].image_processor
    # Only the processor of stills resizes with Pillow. A patch is [channel, frame, pixel]; a still fills both frames.
    first, second = (processor([frame])["pixel_values"].reshape(-1, 3, 2, processor.patch_size**2) for frame in frames)
    theirs = np.stack([first[:, :, 0], second[:, :, 1]], axis=2).reshape(len(first), -1)
    ours = run(folder, frames, ["pixel_values"])
    assert_pixels_close(ours, theirs)

    steps = LanguageModelSpec.read(folder).vision.preprocessing
    host = HostOps(steps.kernel)
    assert_pixels_close(
        ours, steps.encoder_inputs(host, steps.tiles(host, frames, np.array([[84, 112]])))["pixel_values"]
    )


def test_the_picture_branch_is_the_video_branch_of_a_still(package):
    still = picture(120, 90)[None]
    np.testing.assert_array_equal(*(run(package("qwen2_vl"), still.repeat(n, 0), ["pixel_values"]) for n in (1, 2)))
