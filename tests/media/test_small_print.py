"""Detecting small print, which decides what `detail="auto"` does."""

import io
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from ovgenai.media.small_print import has_small_print
from tests.support import questions
from tests.support.paths import PHOTO


def written(image, text, points, colour):
    ImageDraw.Draw(image).text((37, 21), text, colour, ImageFont.load_default(points))
    return image


def photographed(image):
    """Askew, soft, unevenly lit, grainy and compressed."""
    image = image.rotate(3, Image.Resampling.BICUBIC, fillcolor="white").filter(ImageFilter.GaussianBlur(0.7))
    light = np.linspace(0.5, 0.85, image.width)[:, None]
    pixels = np.asarray(image) * light + 20 + np.random.default_rng(0).normal(0, 3, (*image.size[::-1], 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["screenshot", "page", "sign", "shapes"])
def test_small_print_is_told_from_large_letters_and_shapes(kind, seed):
    image = getattr(questions, kind)(random.Random(seed))[0]
    for form in (image, ImageOps.invert(image), photographed(image)):
        assert has_small_print(np.asarray(form)) == (kind in ("screenshot", "page"))


def test_a_photograph_stays_one_with_a_time_stamp():
    photo = Image.open(PHOTO)
    assert not has_small_print(np.asarray(photo))
    assert not has_small_print(np.asarray(written(photo, "2026-01-02 13:17:40", 14, "white")))


@pytest.mark.parametrize("points", [10, 14, 24])
def test_one_line_on_an_empty_screen_counts(points):
    screen = Image.new("RGB", (1280, 720), "white")
    assert has_small_print(np.asarray(written(screen, "Invoice number: 48213", points, "black")))


@pytest.mark.parametrize("size", [(1, 1), (15, 900), (900, 15), (16, 16), (480, 640)])
def test_noise_of_any_size_is_no_print(size):
    assert not has_small_print(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
