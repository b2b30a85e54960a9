"""GLM and GLM-Edge-V: resize plans, refused settings, and LoRA on interleaved projections."""

import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.mllama.image_processing_mllama import get_image_size_fit_to_canvas

import ovgenai
from ovgenai.families.multimodal.glm_edge_v import GlmEdgeV
from ovgenai.families.text.glm import Glm
from ovgenai.media.images import Size
from ovgenai.settings import Settings
from tests.support import lora

TOWER = {"hidden_size": 1152, "num_hidden_layers": 27, "num_attention_heads": 16, "image_size": 672, "patch_size": 14}
PROCESSOR = {"size": {"height": 672, "width": 672}, "max_image_tiles": 1, "resample": 3}
lengths = st.integers(1, 5000)


def family(**processor):
    return GlmEdgeV(Settings({"vision_config": TOWER}, "config"), Settings(PROCESSOR | processor, "processor"))


@given(size=st.builds(Size, lengths, lengths) | lengths.map(lambda side: Size(side, side)))
def test_the_resize_plan_matches_the_reference(size):
    assert family().plan(size, "reference").sizes == (get_image_size_fit_to_canvas(*size, 672, 672, 672),)


def test_the_released_model_takes_578_visual_tokens():
    assert family().plan(Size(480, 640), "native").tokens == 578
    assert family().placeholder_repeats == 578


@pytest.mark.parametrize(
    ("key", "value"),
    [("max_image_tiles", 4), ("do_pad", False), ("size", {"height": 448}), ("image_processor_type", "Siglip")],
)
def test_unsupported_settings_are_named(key, value):
    with pytest.raises(ovgenai.Error, match=f"processor: {key}"):
        family(**{key: value})


def test_the_decoders_defaults_are_those_of_transformers():
    defaults = Glm(Settings({}, "config"))._config.values
    theirs = tf.GlmConfig().to_dict() | tf.GlmConfig().rope_parameters
    assert defaults == {key: theirs[key] for key in defaults}


def test_an_adapter_fits_the_interleaved_projections(checkpoint, package, tmp_path):
    tuned = lora.tune(checkpoint("glm"), tmp_path)
    adapters = ovgenai.AdapterConfig(ovgenai.Adapter(tuned.folder))
    tuned.check(ovgenai.LLMPipeline(package("glm"), "CPU", precision="f32", adapters=adapters))
