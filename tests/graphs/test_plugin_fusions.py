"""The CPU plugin's kernel fusions. A pattern that it no longer matches still gives right answers, only slowly."""

import pytest

import ovgenai
from ovgenai.runtime.packages.inspection import count_fusions
from tests.support import tiny

LAYERS = 2


@pytest.mark.parametrize(
    ("name", "weights"), [("idefics3", "int8"), ("idefics3-mistral", "int4"), ("qwen2_vl", "int8")]
)
@pytest.mark.parametrize(("backend", "attention"), [("PA", "PagedAttention"), ("SDPA", "ScaledDotProductAttention")])
def test_compiled_decoder_has_the_fused_nodes(package, name, weights, backend, attention):
    pipe = ovgenai.VLMPipeline(package(name, weights), "CPU", precision="f32", ATTENTION_BACKEND=backend)
    assert count_fusions(pipe._model.stages[-1].compiled) == {
        "FullyConnectedCompressed": 7 * LAYERS + 1,
        "RMS": 2 * LAYERS + 1,
        "RoPE": 2 * LAYERS,
        attention: LAYERS,
    }


@pytest.mark.parametrize(
    ("name", "overrides", "matrices", "others"),
    [
        ("qwen3", {}, 7, {"RMS": 4 * LAYERS + 1, "RoPE": 2 * LAYERS}),
        ("phi3", tiny.LONGROPE, 7, {"RMS": 2 * LAYERS + 1, "RoPE": 2 * LAYERS}),
        ("gemma3_text", {}, 7, {"RMS": 6 * LAYERS + 1, "RoPE": 2 * LAYERS}),
        ("gpt2", {}, 6, {"MVN": 2 * LAYERS + 1}),
    ],
)
def test_compiled_text_decoder_has_the_fused_nodes(package, name, overrides, matrices, others):
    pipe = ovgenai.LLMPipeline(package(name, "int8", **overrides), "CPU", precision="f32", ATTENTION_BACKEND="SDPA")
    shared = {"FullyConnectedCompressed": matrices * LAYERS + 1, "ScaledDotProductAttention": LAYERS}
    assert count_fusions(pipe._model.stages[-1].compiled) == shared | others
