"""Resize plans at the released models' sizes, against the functions of transformers' processors."""

import transformers as tf
from hypothesis import example, given
from hypothesis import strategies as st
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.glm46v import image_processing_pil_glm46v as glm
from transformers.models.paddleocr_vl import image_processing_pil_paddleocr_vl as paddle

from ovgenai.families.registry import VISION_FAMILIES
from ovgenai.media.images import Size
from ovgenai.settings import Settings

sides = st.integers(1, 60) | st.integers(1, 6000)
sizes = st.builds(Size, sides, sides).filter(lambda size: max(size) < 150 * min(size))


def plan(name, size, detail="reference"):
    """With the defaults of its config and its processor."""
    config = Settings(tf.AutoConfig.for_model(name, vision_config={}).to_dict(), "config")
    return VISION_FAMILIES[name](config, Settings({}, "processor")).plan(size, detail)


@given(sizes)
@example(Size(1, 400))
def test_gemma4(size):
    assert plan("gemma4", size).sizes == (get_aspect_ratio_preserving_size(*size, 16, 280 * 9, 3),)
    assert plan("gemma4", size, "low").sizes == (get_aspect_ratio_preserving_size(*size, 16, 70 * 9, 3),)


@given(sizes)
def test_paddleocr_vl(size):
    assert plan("paddleocr_vl", size).sizes == (paddle.smart_resize(*size),)


@given(sizes)
def test_glm_ocr(size):
    assert plan("glm_ocr", size).sizes == (glm.smart_resize(2, *size, max_pixels=28 * 28 * 15000),)


@given(sizes)
@example(Size(1024, 1024))
@example(Size(1000, 3000))
def test_lfm2_vl(size):
    theirs = tf.Lfm2VlImageProcessor()._get_split_layout(*size, 2, 2, 10, 64, 256, 16, 512, 2.0)
    ours, (is_split, rows, columns, *whole) = plan("lfm2_vl", size), theirs
    assert (len(ours.tiles), ours.tiles[-1].sizes[0]) == (rows * columns * is_split + 1, tuple(whole))
    assert not is_split or ours.sizes[0] == (512 * rows, 512 * columns)
