"""Every vision family against transformers, on tiny random checkpoints."""

from functools import cache

import numpy as np
import pytest

from tests.support import layouts, reference, tiny
from tests.support.awkward import picture

PROMPT = "What is this?"
STEPS = 16
# Tiled families shrink the first and enlarge the second. For Qwen they are 11x7 and 3x6 tokens: no whole windows.
WIDE, TALL = picture(300, 190), 255 - picture(90, 170)
PICTURES = {"one": [WIDE], "two": [WIDE, TALL], "none": []}

families = pytest.mark.parametrize("name", tiny.VISION)


@cache
def expected(folder, case):
    return reference.greedy(folder, PROMPT, PICTURES[case], STEPS)


def assert_answers_as_reference(pipe, folder, case):
    result = pipe.generate(PROMPT, images=PICTURES[case], max_new_tokens=STEPS, detail="reference")
    answer = expected(folder, case)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    assert result.usage.visual_tokens == answer.visual_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)


def assert_rows_close(ours, theirs, tolerance):
    """Row by row, so that one wrong tile or window cannot hide in an average."""
    assert ours.dtype == np.float32
    assert ours.shape == theirs.shape
    assert (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max() < tolerance


@families
@pytest.mark.parametrize("case", PICTURES)
def test_reference_is_varied_and_has_no_near_tie(checkpoint, name, case):
    answer = expected(checkpoint(name), case)
    assert len(answer.tokens) == STEPS
    assert len(set(answer.tokens)) >= STEPS // 2
    assert min(answer.margins) > reference.NEAR_TIE


@families
def test_reference_depends_on_the_pictures_and_their_order(checkpoint, name):
    folder = checkpoint(name)
    mirrored = np.ascontiguousarray(WIDE[:, ::-1])
    assert reference.greedy(folder, PROMPT, [mirrored], STEPS).tokens != expected(folder, "one").tokens
    assert reference.greedy(folder, PROMPT, [TALL, WIDE], STEPS).tokens != expected(folder, "two").tokens


@families
@pytest.mark.parametrize("case", PICTURES)
def test_greedy_tokens(checkpoint, vlm, name, case):
    assert_answers_as_reference(vlm(name), checkpoint(name), case)


@families
def test_greedy_tokens_with_host_preprocessing(checkpoint, vlm, name):
    assert_answers_as_reference(vlm(name, preprocess="host"), checkpoint(name), "two")


@families
@pytest.mark.parametrize("case", ["two", "none"])
def test_greedy_tokens_with_chunked_prefill(checkpoint, vlm, name, case):
    assert expected(checkpoint(name), case).prompt_tokens > 7
    assert_answers_as_reference(vlm(name, prefill_chunk=7), checkpoint(name), case)


@families
@pytest.mark.parametrize("image", [WIDE, TALL], ids=["wide", "tall"])
def test_image_embeddings(checkpoint, vlm, name, image):
    features = reference.image_features(checkpoint(name), image)
    host = vlm(name, preprocess="host").encode_image(image, detail="reference").embeddings
    fused = vlm(name).encode_image(image, detail="reference").embeddings
    assert_rows_close(host, features, 1e-4)
    # The graph's resize may round a few pixels the other way from Pillow's.
    assert_rows_close(fused, features, 1e-2)
    assert_rows_close(fused, host, 1e-2)


@pytest.mark.parametrize(("name", "layout"), [(name, kind) for name in tiny.VISION for kind in layouts.available(name)])
def test_checkpoint_layouts(checkpoint, package, name, layout):
    import ovgenai

    folder = checkpoint(name, layout=layout)
    if layout in layouts.SAME_WEIGHTS:
        assert expected(folder, "one").tokens == expected(checkpoint(name), "one").tokens
    pipe = ovgenai.VLMPipeline(package(name, layout=layout), "CPU", precision="f32")
    assert_answers_as_reference(pipe, folder, "one")
