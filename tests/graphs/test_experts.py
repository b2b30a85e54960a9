"""The routed block of experts in each weight format, and how its tensors are read."""

import numpy as np
import openvino as ov
import pytest
import torch
import transformers as tf

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.families.registry import read_spec
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.runtime.packages.inspection import count_fusions
from tests.support import layouts
from tests.support.families.experts import as_mxfp4

IDS = np.random.default_rng(0).integers(1, 400, (1, 24))


def logits(folder):
    graph = ov.compile_model(folder / "openvino_model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return graph([IDS, np.ones_like(IDS), np.arange(IDS.size)[None], np.zeros(1, np.int32)])[0]


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize(
    ("name", "weights", "layers"),
    [
        *(("granitemoe", weights, 2) for weights in ("f32", "f16", "int8", "int4")),
        *(("qwen3_moe", "int4", 2), ("qwen3_5_moe", "int8", 3), ("gemma4-moe", "int8", 2)),
        ("lfm2_moe", "int8", 2),
    ],
)
def test_a_token_reads_only_its_own_experts(package, name, weights, layers, backend):
    pipe = ovgenai.VLMPipeline(package(name, weights), ATTENTION_BACKEND=backend, fused_decode=False)
    kind = "GatherMatmul" + "Compressed" * weights.startswith("int")
    assert count_fusions(pipe._model.stages[-1].compiled).get(kind) == 3 * layers


@pytest.mark.parametrize(("weights", "error"), [("f16", 0.002), ("int8", 0.05), ("int4", 0.5)])
def test_quantised_experts_stay_close(package, weights, error):
    """By the median over tokens, since a rounded input may choose another expert."""
    exact, rounded = logits(package("granitemoe")), logits(package("granitemoe", weights))
    assert 0 < np.median(np.linalg.norm(rounded - exact, axis=2) / np.linalg.norm(exact, axis=2)) < error


def test_stacked_experts_are_read_one_at_a_time(checkpoint):
    tensors, sizes = Checkpoint(checkpoint("granitemoe", num_local_experts=40)), []
    tensors.on_read = sizes.append
    read_spec(tensors.folder).graph("model", Weights(tensors, WeightFormat("int8")))
    assert max(sizes) == np.prod(tensors.shape("model.embed_tokens.weight")) < 40 * 64 * 96


def test_a_missing_expert_is_named(checkpoint, copied, tmp_path):
    tensors = layouts.read_tensors(folder := copied(checkpoint("qwen3_moe")))
    del tensors["model.layers.1.mlp.experts.4.up_proj.weight"]
    layouts.write_tensors(folder, tensors)
    with pytest.raises(ovgenai.ModelError, match=r"no tensor model\.layers\.1\.mlp\.experts\.4\.up_proj"):
        ovgenai.export_model(folder, tmp_path / "out", progress=False)


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_gpt_oss_from_mxfp4_is_exact_and_reads_only_the_chosen_experts(checkpoint, tmp_path, backend):
    source = layouts.rewrite(checkpoint("gpt_oss"), tmp_path / "released", as_mxfp4)
    model = tf.AutoModelForCausalLM.from_pretrained(
        source, quantization_config=tf.Mxfp4Config(dequantize=True), dtype=torch.float32
    )
    ids = np.random.default_rng(0).integers(5, 200, (1, 30))
    expected = model.float()(torch.tensor(ids)).logits[0, -1].log_softmax(0)
    for weights, error in (("f32", 1e-3), ("auto", 0.1)):
        folder = ovgenai.export_model(source, tmp_path / weights, weights=weights, progress=False)
        pipe = ovgenai.LLMPipeline(folder, precision="f32", ATTENTION_BACKEND=backend)
        [first] = pipe.generate(ov.Tensor(ids), max_new_tokens=1, logprobs=1).logprobs[0]
        assert first.logprob == pytest.approx(expected[first.token].item(), abs=error)
        assert first.logprob == pytest.approx(expected.max().item(), abs=error)
    assert count_fusions(pipe._model.stages[-1].compiled).get("GatherMatmulCompressed") == 4
