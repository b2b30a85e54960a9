"""MiniCPM-V: slicing, position buckets, video and stop tokens."""

import numpy as np
import openvino as ov
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import ovgenai
from ovgenai.families.multimodal.minicpmv import MiniCPMV
from ovgenai.families.multimodal.minicpmv_encoder import buckets
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.media.images import Size
from ovgenai.settings import Settings
from tests.support import reference
from tests.support.awkward import picture
from tests.support.families import minicpmv

PROMPT = "What is this?"
TOWER = {"hidden_size": 1152, "image_size": 980, "num_hidden_layers": 27, "patch_size": 14}
RELEASED = {
    "2.5": {"version": "2.5", "hidden_size": 4096, "query_num": 96},
    "2.6": {"version": 2.6, "hidden_size": 3584, "query_num": 64},
}


def released(version, config=None, processor=None):
    values = RELEASED[version] | {"vision_config": TOWER, "drop_vision_last_layer": False}
    images = {"max_slice_nums": 9, "scale_resolution": 448, "patch_size": 14, "image_feature_size": values["query_num"]}
    return MiniCPMV(
        Settings(values | (config or {}), "config.json"),
        Settings(images | {"use_image_id": version == "2.6"} | (processor or {}), "preprocessor_config.json"),
    )


@settings(max_examples=500)
@given(width=st.integers(1, 5000), height=st.integers(1, 5000))
@example(width=448, height=448)
@example(width=449, height=448)
def test_slicing_matches_the_reference(width, height):
    overview, grid, piece = minicpmv.geometry(width, height, 448, 14, 9)
    plan = released("2.6").plan(Size(height, width), "reference")
    assert [tile.sizes[-1][::-1] for tile in plan.tiles] == [overview] + ([piece] * grid[0] * grid[1] if grid else [])
    assert plan.sizes[-1][::-1] == ((piece[0] * grid[0], piece[1] * grid[1]) if grid else overview)


@pytest.mark.parametrize(("version", "decoder", "tokens"), [("2.5", "llama", 960), ("2.6", "qwen2", 640)])
def test_released_settings(version, decoder, tokens):
    family = released(version)
    assert family.text_config.get("model_type", str) == decoder
    assert family.plan(Size(1344, 1344), "reference").tokens == tokens


@pytest.mark.parametrize(
    ("side", "detail", "budget", "tiles"),
    [(500, "reference", None, 3), (500, "native", None, 1), (1344, "auto", None, 10), (1344, "low", None, 1)]
    + [(1344, "reference", budget, tiles) for budget, tiles in [(640, 10), (320, 5), (191, 1), (1, 1)]],
)
def test_detail_and_budget(side, detail, budget, tiles):
    assert len(released("2.6").plan(Size(side, side), detail, budget).tiles) == tiles


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        ({"version": 4.5}, {}, "version is '4.5'"),
        ({"version": None}, {}, "version is missing"),
        ({"scale_emb": 12}, {}, "scale_emb"),
        ({"hidden_size": 96}, {}, "hidden_size"),
        ({}, {"slice_mode": False}, "slice_mode"),
        ({}, {"image_feature_size": 96}, "image_feature_size"),
        ({}, {"patch_size": 16}, "patch_size"),
        ({}, {"im_start": "<img>"}, "im_start"),
        ({}, {"norm_std": [1, 2]}, "norm_std"),
    ],
)
def test_refused_settings(config, processor, message):
    with pytest.raises(ovgenai.Error, match=message):
        released("2.6", config, processor)


def test_positions_are_bucketed_as_torch_rounds_them():
    count = parameter("count", [1], "i64")
    run = ov.Core().compile_model(build_model("buckets", {"buckets": buckets(count, 70)}, [count]), "CPU")
    for patches in [*range(1, 130), *range(940, 1120), 2048]:
        assert run(np.array([patches]))[0].tolist() == minicpmv.bucketed(patches, 70).tolist(), patches
    assert run(np.array([4000]))[0].tolist() == [70 * index // 4000 for index in range(4000)]


def test_a_video_is_overviews_without_ids(checkpoint, vlm, monkeypatch):
    folder, frames = checkpoint("minicpmv-2.6"), [picture(150, 100), 255 - picture(150, 100)]
    for name, value in {"max_slice_nums": 1, "use_image_id": False}.items():
        monkeypatch.setattr(reference.assembled(folder).settings, name, value)
    answer = reference.greedy.anew(folder, PROMPT, [Image.fromarray(frame) for frame in frames])
    result = vlm("minicpmv-2.6").generate(PROMPT, videos=[np.stack(frames)], max_new_tokens=16, detail="reference")
    assert result.usage.visual_tokens == answer.visual_tokens == 2 * minicpmv.QUERIES
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)


def test_the_padding_token_of_2_5_stays_text(checkpoint, vlm):
    text, tokenizer = "Hello! What is this?!\n", vlm("minicpmv-2.5")._model.tokenizer.text
    ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False).tolist()
    assert ids == reference.assembled(checkpoint("minicpmv-2.5")).tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.decode(ids) == text


def test_2_5_stops_at_the_end_of_a_turn(vlm):
    pipe = vlm("minicpmv-2.5")
    assert pipe._model.tokenizer.text.token_id("<|eot_id|>") in pipe.get_generation_config().stop_token_ids
