"""Every vision family against transformers, on tiny random checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from graphs import draw
from ovgenai.families.base import DETAILS
from ovgenai.media.images import Size
from tests.support import catalogue, layouts, reference, tiny
from tests.support.awkward import picture
from tests.support.paths import ROOT

PROMPT = "What is this?"
STEPS = 16
# Tiled families shrink the first and enlarge the second. For Qwen they are 11x7 and 3x6 tokens: no whole windows.
WIDE, TALL = picture(300, 190), 255 - picture(90, 170)
PICTURES = {"one": [WIDE], "two": [WIDE, TALL], "none": []}

families = pytest.mark.parametrize("name", catalogue.VISION)
OTHER_PATH = {"preprocess": "host", "ATTENTION_BACKEND": "SDPA", "prefill_chunk": 7}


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
def test_greedy_tokens_with_host_preprocessing_and_the_stateful_backend(checkpoint, vlm, name):
    assert_answers_as_reference(vlm(name, **OTHER_PATH), checkpoint(name), "two")


@families
@pytest.mark.parametrize("case", ["two", "none"])
@pytest.mark.slow
def test_greedy_tokens_with_chunked_prefill(checkpoint, vlm, name, case):
    assert expected(checkpoint(name), case).prompt_tokens > 7
    assert_answers_as_reference(vlm(name, prefill_chunk=7), checkpoint(name), case)


@families
def test_a_second_turn_with_another_picture_hits_the_prefix_cache(checkpoint, vlm, name):
    reply = {"role": "assistant", "content": [{"type": "text", "text": "It is a red circle."}]}
    messages = [reference.user_turn(PROMPT, [WIDE]), reply, reference.user_turn("And this?", [TALL])]
    answer, pipe = reference.greedy(checkpoint(name), messages, [WIDE, TALL], STEPS), vlm(name)
    first = pipe.generate(messages[:1], images=[WIDE], max_new_tokens=1, detail="reference")
    second = pipe.generate(messages, images=[WIDE, TALL], max_new_tokens=STEPS, detail="reference")
    assert second.usage.prompt_tokens == answer.prompt_tokens
    assert second.usage.cached_tokens >= first.usage.visual_tokens
    reference.assert_same_tokens(second.token_ids[0], answer)


@families
def test_visual_token_pruning(vlm, name):
    options = {"images": [WIDE, TALL], "max_new_tokens": STEPS, "detail": "reference"}
    whole, pruned = (vlm(name).generate(PROMPT, pruning_ratio=ratio, **options) for ratio in (0, 50))
    dropped = sum(int((~regions.kept).sum()) for regions in pruned.kept_regions)
    assert dropped == sum(regions.kept.size // 2 for regions in pruned.kept_regions) > 0
    assert pruned.usage.visual_tokens == whole.usage.visual_tokens - dropped
    assert pruned.usage.prompt_tokens == whole.usage.prompt_tokens - dropped
    assert pruned.token_ids != whole.token_ids
    for regions, image in zip(pruned.kept_regions, options["images"], strict=True):
        assert len(regions.token_boxes) == regions.kept.size
        assert regions.draw().size == image.shape[1::-1]


@families
def test_concurrent_requests_with_encoded_images(checkpoint, vlm, name):
    pipe = vlm(name, prefill_chunk=7)
    encoded = [pipe.encode_image(image, detail="reference") for image in (TALL, WIDE)]
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda images: pipe.generate(PROMPT, images, max_new_tokens=STEPS), [encoded, encoded[1]])
        swapped, one = (result.token_ids[0] for result in results)
    reference.assert_same_tokens(swapped, reference.greedy(checkpoint(name), PROMPT, [TALL, WIDE], STEPS))
    reference.assert_same_tokens(one, expected(checkpoint(name), "one"))


@families
@given(
    size=st.builds(Size, st.integers(1, 5000), st.integers(1, 5000)),
    detail=st.sampled_from(DETAILS),
    budget=st.none() | st.integers(1, 2000),
)
def test_plans_fit_their_layouts_and_budgets(vlm, name, size, detail, budget):
    family = vlm(name)._model.modalities.pictures
    try:
        plan, cheapest = family.plan(size, detail, budget), family.plan(size, detail, 1)
    except ovgenai.InputError:
        assert max(size) > 50 * min(size)
        return
    assert 0 < plan.tokens <= max(budget or plan.tokens, cheapest.tokens)
    assert plan.tokens == sum(part.tokens for part in family.layout(plan) if not isinstance(part, str))
    assert max(plan.order, default=0) < sum(tile.tokens for tile in plan.tiles)


@families
@pytest.mark.parametrize("image", [WIDE, TALL], ids=["wide", "tall"])
def test_image_embeddings(checkpoint, vlm, name, image):
    features = reference.image_features(checkpoint(name), image)
    host = vlm(name, **OTHER_PATH).encode_image(image, detail="reference").embeddings
    fused = vlm(name).encode_image(image, detail="reference").embeddings
    assert_rows_close(host, features, 1e-4)
    # The graph's resize may round a few pixels the other way from Pillow's.
    assert_rows_close(fused, features, 1e-2)
    assert_rows_close(fused, host, 1e-2)


@pytest.mark.parametrize(("name", "layout"), [(name, kind) for name in tiny.VISION for kind in layouts.available(name)])
@pytest.mark.slow
def test_checkpoint_layouts(checkpoint, package, name, layout):
    folder = checkpoint(name, layout=layout)
    if layout in layouts.SAME_WEIGHTS:
        assert expected(folder, "one").tokens == expected(checkpoint(name), "one").tokens
    pipe = ovgenai.VLMPipeline(package(name, layout=layout), "CPU", precision="f32")
    assert_answers_as_reference(pipe, folder, "one")


@pytest.mark.parametrize(
    ("name", "layout"), [(name, kind) for name in catalogue.VISION for kind in catalogue.OWN_LAYOUTS.get(name, ())]
)
@pytest.mark.slow
def test_released_layouts(checkpoint, package, name, layout):
    pipe = ovgenai.VLMPipeline(package(name, layout=layout), "CPU", precision="f32", preprocess="host")
    assert_answers_as_reference(pipe, checkpoint(name), "one")


@pytest.mark.parametrize("name", draw.FAMILIES)
def test_drawings_are_current(package, name):
    for file, text in draw.pages(name, package(name)).items():
        assert (ROOT / "graphs" / file).read_text("utf-8") == text, "run `python -m graphs.draw`"
