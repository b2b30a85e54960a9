"""The encoder cache and prefix caching with pictures and video."""

import numpy as np
import pytest

import ovgenai
from tests.support import clips
from tests.support.awkward import picture


@pytest.mark.parametrize("name", ["smolvlm", "qwen2_5_vl"])
def test_cached_and_uncached_tokens_are_equal(vlm, name):
    first, second, frames = picture(150, 100), picture(90, 140), clips.moving(4)
    requests = [
        ("What?", {"images": [first]}),
        ("Why?", {"images": [first]}),
        ("Why?", {"images": [first], "pruning_ratio": 50}),
        ("Why?", {"images": [first], "pruning_ratio": 50, "relevance_weight": 1}),
        ("Why?", {"images": [first], "detail": "low"}),
        ("Why?", {"images": [first, second]}),
        ("Why?", {"videos": [frames], "fps": 1}),
        ("Why?", {"videos": [frames], "fps": 0.5}),
        ("Why?", {"images": [frames[0]]}),
    ]
    for text, request in requests * 2:
        cached = vlm(name).generate(text, max_new_tokens=8, **request)
        plain = vlm(name, prefix_cache=False, encoder_cache=False).generate(text, max_new_tokens=8, **request)
        assert cached.token_ids == plain.token_ids
        assert plain.usage.cached_tokens == plain.perf_metrics.cached_tiles == 0
    assert cached.perf_metrics.cached_tiles == cached.perf_metrics.tiles


def test_a_second_question_skips_preprocessing_and_the_encoder(vlm):
    pixels = picture(201, 133)
    vlm("idefics3").generate("What is this?", pixels, max_new_tokens=20)
    again = vlm("idefics3").generate("Anything else?", pixels.copy(), max_new_tokens=1)
    assert again.usage.cached_tokens > again.usage.visual_tokens > 0
    assert not again.perf_metrics.durations.keys() & {"preprocessing", "vision_encoding"}


def test_the_cache_key_covers_every_pixel_and_the_shape(vlm):
    def cached(pixels):
        return vlm("qwen2_vl").generate("Hi", pixels, max_new_tokens=1).perf_metrics.cached_tiles

    pixels = np.random.default_rng(1).integers(0, 256, (56, 112, 3), np.uint8)
    assert [cached(pixels), cached(pixels), cached(pixels.reshape(112, 56, 3))] == [0, 1, 0]
    pixels[55, 111, 2] ^= 1
    assert cached(pixels) == 0


def test_equal_tiles_are_encoded_once(package):
    pipe, page = ovgenai.VLMPipeline(package("idefics3")), np.full((256, 192, 3), 255, np.uint8)
    page[10:20, 10:50] = 0
    first = pipe.generate("Hi", page, max_new_tokens=1).perf_metrics
    page[200:210, 10:50] = 90
    second = pipe.generate("Hi", page, max_new_tokens=1).perf_metrics
    assert (first.tiles, first.encoded_tiles, second.encoded_tiles) == (13, 3, 2)
