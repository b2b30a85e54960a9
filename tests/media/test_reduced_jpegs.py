"""Under `auto`, a large JPEG is decoded no larger than the model needs."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

import ovgenai
from ovgenai.families.registry import read_modalities
from ovgenai.media.images import open_picture
from ovgenai.runtime.multimodal.attachments import attach_images
from ovgenai.runtime.multimodal.budget import plan_media
from tests.support.paths import PHOTO


def jpeg(width, height, orientation=1, mode="RGB", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(PHOTO) as photo:
        photo.resize((width, height)).convert(mode).save(file, "JPEG", exif=exif, quality=95, **options)
    return file.getvalue()


def decoded(folder, data, limit=None, **options):
    attachments = attach_images([data], ovgenai.GenerationConfig(**options))
    return next(plan_media(read_modalities(folder), attachments, limit)[0].frames()).shape[:2]


@given(
    st.integers(64, 300), st.integers(64, 300), st.integers(1, 8), st.sampled_from(["RGB", "L", "CMYK"]), st.booleans()
)
def test_each_reduction_has_its_stated_size_and_shows_the_same(width, height, orientation, mode, progressive):
    whole = open_picture(data := jpeg(width, height, orientation, mode, progressive=progressive))
    for by, reduced in zip((8, 4, 2), whole.reductions(), strict=True):
        assert reduced.load().shape == (*reduced.size, 3)
        shrunk = ImageOps.exif_transpose(Image.open(io.BytesIO(data)).reduce(by)).convert("RGB")
        assert np.abs(reduced.load() - np.asarray(shrunk, float)).mean() < 4


def test_only_auto_reduces(checkpoint):
    data = jpeg(1600, 1200)
    assert decoded(checkpoint("idefics3"), data) < (1200, 1600)
    for detail in ("reference", "native", "low"):
        assert decoded(checkpoint("idefics3"), data, detail=detail) == (1200, 1600)


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl", "gemma3", "llava", "llava_next", "phi3_v"])
def test_the_model_sees_nearly_the_same(vlm, name):
    data = jpeg(2400, 1800, orientation=6)
    auto, native = (vlm(name).encode_image(data, detail=each, max_visual_tokens=900) for each in ("auto", "native"))
    assert (auto.plan, auto.size) == (native.plan, native.size)
    assert np.linalg.norm(auto.embeddings - native.embeddings) < 0.1 * np.linalg.norm(native.embeddings)


def test_a_chat_keeps_the_picture_as_it_was(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := jpeg(400, 300))
    kept = open_picture(path).kept()
    path.unlink()
    assert np.array_equal(kept.reductions()[0].load(), open_picture(data).reductions()[0].load())
