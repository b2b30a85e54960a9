"""Visual token pruning by diversity and by motion, and frame skipping."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ovgenai
from ovgenai.runtime.multimodal.pruning import kept_count, relevance, select_diverse, select_moving
from tests.support import clips, reference
from tests.support.awkward import picture
from tests.support.paths import PHOTO

A, B = picture(168, 112), 255 - picture(84, 140)


@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from([0.3, 0.5, 1.0]))
def test_the_selection_is_the_greedy_log_determinant(seed, count, weight):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(14, 24)).astype(np.float32)
    scores = relevance(rows, rng.normal(size=24).astype(np.float32))
    unit = rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
    kernel, chosen = unit @ unit.T * (1 - weight + weight * np.outer(scores, scores)), []
    for _ in range(count):
        others = [index for index in range(14) if index not in chosen]
        chosen.append(
            max(others, key=lambda index: np.linalg.slogdet(kernel[np.ix_([*chosen, index], [*chosen, index])])[1])
        )
    assert select_diverse(rows, scores, weight, count).tolist() == sorted(chosen)


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 30), st.sampled_from([0.0, 0.5, 1.0]))
def test_rank_deficient_rows_still_give_the_count_and_every_kind(seed, kinds, count, weight):
    rng = np.random.default_rng(seed)
    labels = np.arange(30) % kinds
    rows = rng.normal(size=(kinds, 8)).astype(np.float32)[labels]
    chosen = select_diverse(rows, np.ones(30), weight, count)
    assert len(set(chosen)) == count
    assert len(set(labels[chosen])) == min(kinds, count)
    assert len(select_diverse(0 * rows, relevance(0 * rows, rows[0]), weight, count)) == count


def test_counts_round_halves_up_and_keep_one():
    assert [kept_count(*case) for case in ((5, 50), (64, 25), (3, 99), (7, 0))] == [3, 48, 1, 7]


def test_static_tokens_are_pruned_first():
    first = np.random.default_rng(0).normal(size=(6, 8))
    second = first.copy()
    second[[1, 4]] *= -1
    assert [kept.tolist() for kept in select_moving([first, second, second], 8)] == [list(range(6)), [1, 4], []]


@pytest.mark.parametrize("name", ["idefics3", "qwen2_5_vl"])
def test_pruning_equals_the_reference_with_those_tokens_masked_out(checkpoint, vlm, name):
    """Masking leaves every other token its position, so this checks the positions and M-RoPE's delta too."""
    result = vlm(name).generate("What?", [A, B], max_new_tokens=10, pruning_ratio=60, detail="reference")
    model, processor = reference.load(checkpoint(name))
    inputs = dict(reference._inputs(processor, "What?", [A, B], {}))
    ids = inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([result.token_ids[0][:-1]])], 1)
    seen = inputs["attention_mask"] = torch.ones_like(ids)
    if name == "qwen2_5_vl":
        kinds = inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
        inputs["position_ids"] = model.model.get_rope_index(ids, kinds, inputs["image_grid_thw"])[0]
    kept = np.concatenate([regions.kept.ravel() for regions in result.kept_regions])
    seen[ids == model.config.image_token_id] = torch.tensor(kept).long()
    assert model(**inputs).logits[0, -10:].argmax(-1).tolist() == result.token_ids[0]
    assert result.usage.visual_tokens == kept.sum() == sum(kept_count(r.kept.size, 60) for r in result.kept_regions)


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl"])
def test_a_later_turn_reuses_the_pruned_tokens_and_their_kv_cache(vlm, name):
    pipe, history = vlm(name), ovgenai.ChatHistory([{"role": "user", "content": "What is this?"}])
    first = pipe.generate(history, [A], max_new_tokens=4, pruning_ratio=50)
    history.append({"role": "assistant", "content": first.texts[0]})
    history.append({"role": "user", "content": "Tell me about the harbour."})
    second = pipe.generate(history, max_new_tokens=6)
    np.testing.assert_array_equal(second.kept_regions[0].boxes, first.kept_regions[0].boxes)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert (
        second.token_ids
        == vlm(name, prefix_cache=False, encoder_cache=False).generate(history, max_new_tokens=6).token_ids
    )


def test_the_question_steers_what_is_kept_unless_its_weight_is_zero(vlm):
    def kept(weight):
        results = (
            vlm("qwen2_vl").generate(text, A, max_new_tokens=1, pruning_ratio=75, relevance_weight=weight)
            for text in ("What?", "zq 7")
        )
        return {result.kept_regions[0].kept.tobytes() for result in results}

    assert (len(kept(0)), len(kept(1))) == (1, 2)


def test_regions_are_in_the_originals_pixels_and_can_be_drawn(vlm):
    white = np.full((500, 1000, 3), 255, np.uint8)
    [regions] = (
        vlm("qwen2_vl").generate("Hi", white, max_new_tokens=1, pruning_ratio=75, max_visual_tokens=32).kept_regions
    )
    assert regions.token_boxes[[0, -1]].tolist() == [[0, 0, 125, 125], [875, 375, 1000, 500]]
    drawn = np.asarray(regions.draw())
    assert (drawn == 255).mean() == 0.25
    assert all(drawn[int(top) + 9, int(left) + 9, 0] == 255 for left, top, _, _ in regions.boxes)


@pytest.mark.parametrize("name", ["smolvlm", "qwen2_vl", "idefics3"])
def test_both_kinds_of_pruning_on_video_cost_what_was_planned(vlm, name):
    request = {"videos": [clips.moving(8)], "pruning_ratio": 30, "static_pruning_ratio": 50}
    [cost], result = vlm(name).plan(**request), vlm(name).generate("Hi", max_new_tokens=2, **request)
    [regions] = result.kept_regions
    assert (
        result.usage.visual_tokens
        == cost.visual_tokens
        == len(regions.boxes)
        == kept_count(cost.encoded_tokens // 2, 30)
    )
    assert regions.draw(len(regions.times) - 1).size == (112, 84)


def test_static_pruning_keeps_the_frame_that_changed(vlm):
    still, other = clips.moving(2)
    result = vlm("qwen2_vl").generate(
        "Hi", videos=[[still] * 4 + [other] * 4], static_pruning_ratio=50, max_new_tokens=1
    )
    assert result.kept_regions[0].kept.sum(1).tolist() == [12, 0, 12, 0]


def test_frames_that_only_flicker_are_skipped_and_a_small_object_is_not(vlm):
    noise = np.random.default_rng(0).normal(0, 4, (8, 240, 320, 3))
    frames = np.clip(picture(320, 240) + noise, 0, 255).astype(np.uint8)
    frames[5:, 200:212, 280:292] = 255
    request = {"videos": [frames], "fps": 1, "min_frame_change": 8, "max_new_tokens": 1, "echo": True}
    result = vlm("smolvlm").generate("Hi", **request)
    assert result.perf_metrics.tiles == 2
    assert "two frames from a 0:00:07 [H:MM:SS] video.\n\nFrame from 00:00:\nFrame from 00:05:" in result.texts[0]


def test_from_the_command_line(cli, package, tmp_path):
    video = clips.write(tmp_path / "a.webm", clips.moving(20))
    flags = ("--image", PHOTO, "--video", video, "--max-frames", 2, "--prune", 50, "--show-kept", tmp_path / "kept")
    answer = json.loads(cli("run", package("smolvlm"), "Hi", *flags, "--max-new-tokens", 1, "--json")[1])
    assert [len(regions["boxes"]) for regions in answer["kept_regions"]] == [2, 2, 26]
    assert Image.open(tmp_path / "kept" / "kept-2-001.png").size == (600, 400)
    for value, cause in ((0.5, "a percentage"), (100, "at most 99")):
        assert cause in cli("run", package("smolvlm"), "Hi", "--prune", value)[2]
