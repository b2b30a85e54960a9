"""A pattern that the CPU plugin no longer matches still gives right answers, only slowly. These tests notice."""

import pytest

import ovgenai
from ovgenai.runtime.inspection import count_fusions

LAYERS = 2


@pytest.mark.parametrize(
    ("name", "weights"), [("idefics3", "int8"), ("idefics3-mistral", "int4"), ("qwen2_vl", "int8")]
)
def test_compiled_decoder_has_the_fused_nodes(package, name, weights):
    pipe = ovgenai.VLMPipeline(package(name, weights), "CPU", precision="f32")
    assert count_fusions(pipe._model.decoder.compiled) == {
        "FullyConnectedCompressed": 7 * LAYERS + 1,
        "RMS": 2 * LAYERS + 1,
        "RoPE": 2 * LAYERS,
        "ScaledDotProductAttention": LAYERS,
    }
