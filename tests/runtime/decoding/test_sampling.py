"""Sampling with temperature, top-k, top-p and min-p, against transformers."""

import numpy as np
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st

from ovgenai import GenerationConfig
from ovgenai.runtime.decoding.sampling import choose, distribution


@given(
    st.integers(0, 99), st.floats(0.2, 3), st.sampled_from([1, 7, 900, 5000]), st.floats(0.05, 0.99), st.floats(0, 0.5)
)
def test_the_distribution_is_that_of_transformers(seed, temperature, top_k, top_p, min_p):
    scores = np.random.default_rng(seed).normal(0, 2, 2000)
    warpers = [tf.TemperatureLogitsWarper(temperature), tf.TopKLogitsWarper(top_k), tf.TopPLogitsWarper(top_p)]
    warped = tf.LogitsProcessorList([*warpers, tf.MinPLogitsWarper(min_p)])(None, torch.tensor(scores[None]))
    ours = np.zeros(len(scores))
    config = GenerationConfig(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    tokens, ours_kept = distribution(scores, config)
    ours[tokens] = ours_kept
    np.testing.assert_allclose(ours, warped.softmax(-1)[0], atol=1e-9)


def test_draws_follow_the_distribution():
    rng, scores = np.random.default_rng(0), np.array([np.log(0.7), -np.inf, np.log(0.1), np.log(0.2)])
    draws = [choose(scores, GenerationConfig(do_sample=True), rng) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(draws) / 3000, [0.7, 0, 0.1, 0.2], atol=0.025)
