"""Pixtral and Mistral 3: resizing, row breaks and the chat template."""

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from transformers.models.pixtral.image_processing_pixtral import get_resize_output_image_size

import ovgenai
from ovgenai.errors import ModelError
from ovgenai.families.multimodal.pixtral import Mistral3, Pixtral
from ovgenai.media.images import Size
from ovgenai.settings import Settings
from tests.families.multimodal.test_parity import assert_answers_as_reference
from tests.support import reference
from tests.support.awkward import picture
from tests.support.families.llama_variants import MINISTRAL

PIXTRAL = {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
MISTRAL3 = {"spatial_merge_size": 2, "vision_config": {"image_size": 1540, "patch_size": 14}}
RELEASED = {"pixtral": (Pixtral, PIXTRAL, 1024), "mistral3": (Mistral3, MISTRAL3, 1540)}


def released(name, config=None, processor=None):
    family, values, longest = RELEASED[name]
    processor = {"size": {"longest_edge": longest}} | (processor or {})
    return family(Settings(values | (config or {}), "config"), Settings(processor, "processor"))


@pytest.mark.parametrize(("name", "longest", "cell"), [("pixtral", 1024, 16), ("mistral3", 1540, 28)])
@given(size=st.builds(Size, st.integers(1, 6000), st.integers(1, 6000)))
@example(size=Size(3000, 4000))
def test_pictures_are_resized_as_the_reference_does(name, longest, cell, size):
    theirs = get_resize_output_image_size(np.broadcast_to(0, (*size, 3)), longest, cell, "channels_last")
    assume(min(theirs) > 0)
    assert released(name).plan(size, "reference").sizes == (theirs,)


@pytest.mark.parametrize(("name", "side", "low"), [("pixtral", 64, 16), ("mistral3", 55, 14)])
def test_released_token_counts(name, side, low):
    family = released(name)
    plan = family.plan(Size(2000, 2000), "reference")
    assert plan.tokens == side**2
    assert family.layout(plan)[1::2] == ["[IMG_BREAK]"] * (side - 1) + ["[IMG_END]"]
    assert family.plan(Size(2000, 2000), "low").tokens == low**2
    assert family.plan(Size(1, 5000), "reference").tokens == side


@pytest.mark.parametrize(
    ("name", "config", "processor", "message"),
    [
        ("pixtral", {"vision_feature_select_strategy": "default"}, {}, "vision_feature_select_strategy is 'default'"),
        ("pixtral", {"vision_feature_layer": -2}, {}, "vision_feature_layer is -2"),
        ("pixtral", {}, {"size": {"longest_edge": 2048}}, "size.longest_edge is 2048"),
        ("pixtral", {}, {"size": {"height": 512, "width": 256}}, "size.height is 512"),
        ("mistral3", {"vision_feature_layer": [-2, -1]}, {}, "vision_feature_layer"),
        ("mistral3", {"vision_config": {"model_type": "clip_vision_model"}}, {}, "vision_config.model_type"),
        ("mistral3", {}, {"do_resize": False}, "do_resize"),
    ],
)
def test_refused_settings(name, config, processor, message):
    with pytest.raises(ModelError, match=message):
        released(name, config, processor)


@pytest.mark.parametrize("name", RELEASED)
def test_a_picture_of_one_row(checkpoint, vlm, name):
    image = picture(100, 9)
    result = vlm(name).generate("What is this?", image, max_new_tokens=16)
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint(name), "What is this?", [image]))


def test_pruning_may_empty_a_row_and_keeps_its_break(vlm):
    options = {"images": [picture(32, 128)], "max_new_tokens": 2}
    whole, pruned = (vlm("pixtral").generate("What is this?", pruning_ratio=n, **options).usage for n in (0, 75))
    assert (whole.visual_tokens, pruned.visual_tokens) == (16, 4)
    assert whole.prompt_tokens - pruned.prompt_tokens == 12


def test_a_system_message_reaches_the_template_as_a_string(checkpoint, vlm):
    images = [picture(64, 48)]
    messages = [{"role": "system", "content": "Be brief."}, reference.user_turn("What is this?", images)]
    result = vlm("mistral3").generate(messages, images, max_new_tokens=16)
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint("mistral3"), messages, images))


def test_ministral3_has_the_same_tower(checkpoint, package):
    decoder = MINISTRAL | {"model_type": "ministral3"}
    pipe = ovgenai.VLMPipeline(package("mistral3", **decoder), precision="f32")
    assert_answers_as_reference(pipe, checkpoint("mistral3", **decoder), "two")
