"""Gemma 3: pan and scan, and sliding-window attention within a picture."""

import pytest

import ovgenai
from tests.support import reference
from tests.support.awkward import picture
from tests.support.families.gemma3 import SCAN

PROMPT = "What is this?"


@pytest.mark.parametrize(("width", "height", "crops"), [(301, 100, 3), (70, 400, 4), (100, 90, 0), (200, 20, 0)])
def test_pan_and_scan(checkpoint, vlm, width, height, crops):
    image = picture(width, height)
    answer = reference.greedy(checkpoint("gemma3"), PROMPT, [image], do_pan_and_scan=True, **SCAN)
    result = vlm("gemma3").generate(PROMPT, image, max_new_tokens=16, pan_and_scan=True)
    assert result.usage.visual_tokens == answer.visual_tokens == 16 * (1 + crops)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)


def test_crops_give_way_to_the_budget_and_other_families_refuse_them(vlm):
    costs = [vlm("gemma3").plan(picture(400, 100), pan_and_scan=True, max_visual_tokens=n)[0] for n in (80, 50, 40)]
    assert [cost.tiles for cost in costs] == [5, 3, 1]
    with pytest.raises(ovgenai.InputError, match="pan_and_scan"):
        vlm("qwen2_vl").plan(picture(400, 100), pan_and_scan=True)


@pytest.mark.parametrize("stages", [1, 2])
def test_the_sliding_window_applies_within_a_picture(checkpoint, tmp_path, stages):
    folder, images = checkpoint("gemma3", sliding_window=6), [picture(90, 60), picture(40, 70)]
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(folder, tmp_path, weights="f32", stages=stages), precision="f32")
    result = pipe.generate(PROMPT, images, max_new_tokens=16)
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(folder, PROMPT, images))
