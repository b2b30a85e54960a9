"""Resize and tiling plans of Qwen2-VL and SmolVLM against transformers, and under token budgets."""

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from transformers.models.idefics3 import image_processing_pil_idefics3 as idefics3
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from ovgenai.families.multimodal.idefics3 import Idefics3
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL
from ovgenai.media.images import Size
from ovgenai.settings import Settings

SMOL = Idefics3(
    Settings({"scale_factor": 4, "vision_config": {"patch_size": 16}}, "config"),
    Settings({"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}, "processor"),
)
QWEN = Qwen2VL(Settings({}, "config"), Settings({"min_pixels": 3136, "max_pixels": 12845056}, "processor"))
sizes = st.builds(Size, st.integers(1, 6000), st.integers(1, 6000))


@given(sizes)
@example(Size(350, 350))  # a half, which rounds to the even 336
def test_qwen_resizes_as_the_reference(size):
    assume(max(size) <= 200 * min(size))
    assert QWEN.plan(size, "reference").sizes == (smart_resize(*size, 28, 3136, 12845056),)


@given(sizes)
def test_smolvlm_resizes_and_tiles_as_the_reference(size):
    plan = SMOL.plan(size, "reference")
    assert plan.sizes[0] == idefics3._resize_output_size_rescale_to_max_len(*size, max_len=2048)
    processor = idefics3.Idefics3ImageProcessorPil()
    processor.resize = lambda image, size, **_: (size["height"], size["width"])
    scaled = type("Shape", (), {"shape": (3, *plan.sizes[0])})
    assert plan.sizes[1] == processor.resize_for_vision_encoder(scaled, 512)


@pytest.mark.parametrize(
    ("width", "height", "tokens"),
    [
        (1, 1, 64),
        (600, 400, 64),
        (767, 400, 64),
        (768, 300, 192),
        (1280, 720, 448),
        (1240, 1754, 640),
        (4000, 3000, 832),
    ],
)
def test_auto_takes_the_nearest_multiple_of_the_tile(width, height, tokens):
    assert SMOL.plan(Size(height, width), "native").tokens == tokens


@given(sizes, st.integers(1, 2000), st.sampled_from(["native", "reference", "low"]))
@example(Size(639, 31), 20, "native")
@example(Size(30, 5000), 7, "reference")
def test_a_plan_keeps_to_its_budget(size, budget, detail):
    assume(max(size) <= 200 * min(size))
    for family, least in ((QWEN, 1), (SMOL, 64)):
        assert (
            least
            <= family.plan(size, detail, budget).tokens
            <= min(max(budget, least), family.plan(size, detail).tokens)
        )
