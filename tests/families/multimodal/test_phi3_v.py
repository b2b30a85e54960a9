"""Phi-3-vision: the HD transform, numbered image tags and stop tokens."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ovgenai
from ovgenai.families.multimodal.phi3_v import Phi3V
from ovgenai.families.registry import TEXT_FAMILIES
from ovgenai.media.images import Size
from ovgenai.settings import Settings
from tests.support import reference
from tests.support.awkward import picture
from tests.support.families.phi3_v import CONFIG, PROCESSOR, landscape_size

ROPE = {"type": "su", "short_factor": [1.05] * 48, "long_factor": [1.08] * 48}
RELEASED = CONFIG | {"max_position_embeddings": 131072, "sliding_window": 262144, "rope_scaling": ROPE}


def family(config=None, **processor):
    return Phi3V(Settings(RELEASED | (config or {}), "config.json"), Settings(PROCESSOR | processor, "processor"))


@given(size=st.builds(Size, st.integers(16, 5000), st.integers(16, 5000)), crops=st.sampled_from([1, 4, 16]))
def test_the_resize_plan_matches_the_reference(size, crops):
    long, short = landscape_size(max(size), min(size), 336, crops)
    scaled = (short, long) if size.width >= size.height else (long, short)
    rows, columns = (-(-length // 336) for length in scaled)
    plan = family(num_crops=crops).plan(size, "reference")
    assert plan.sizes == (scaled, (rows * 336, columns * 336))
    assert plan.tokens == (rows * columns + 1) * 144 + 1 + (rows + 1) * 12


def test_released_token_counts():
    older, newer = family(num_crops=16), family()
    assert [model.plan(Size(1344, 1344), "reference").tokens for model in (older, newer)] == [2509, 757]
    assert [older.plan(Size(700, 700), detail).tokens for detail in ("reference", "native", "low")] == [2509, 757, 313]
    assert older.plan(Size(1344, 1344), "native", 2000).tokens == 1489
    assert older.plan(Size(1, 9000), "low").tokens == 313
    text = TEXT_FAMILIES[newer.text_config.get("model_type", str)](newer.text_config)
    assert (text.rope_switch, text.windows) == (4096, [None] * 32)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("embd_layer", "hd_transform_order", "glb_sub"),
        ("embd_layer", "projection_cls", None),
        ("embd_layer", "use_hd_transform", False),
        ("img_processor", "type_feature", "cls_patch"),
        ("img_processor", "image_dim_out", 768),
        ("img_processor", "layer_idx", 25),
        ("rope_scaling", "type", "yarn"),
        ("vision_config", "image_size", 350),
    ],
)
def test_unsupported_settings_are_named(section, key, value):
    with pytest.raises(ovgenai.Error, match=f"config.json: {section}.{key}"):
        family({section: RELEASED.get(section, {}) | {key: value}})


@torch.no_grad()
def test_numbered_tags_place_the_pictures(checkpoint, vlm, monkeypatch):
    model, images = reference.assembled(checkpoint("phi3_v")), [picture(90, 60), picture(40, 70)]
    text = "<|user|>\nIs <|image_2|><|image_1|> a cat?<|end|>\n<|assistant|>\n"
    monkeypatch.setattr(model, "prompt", model.tagged)
    answer = model.greedy(text, [Image.fromarray(image) for image in images[::-1]], 8)
    result = vlm("phi3_v").generate(text, images, apply_chat_template=False, detail="reference", max_new_tokens=8)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)


def test_the_end_of_turn_token_stops_though_the_released_config_omits_it(package):
    pipe = ovgenai.VLMPipeline(package("phi3_v", layout="released"), preprocess="host")
    end = pipe._model.tokenizer.text.token_id("<|end|>")
    assert end in pipe.get_generation_config().stop_token_ids
    assert {end, 7} <= pipe._request("Hi", ovgenai.GenerationConfig(stop_token_ids={7}), {}).config.stop_token_ids
