"""Multi-LoRA: adapters that are loaded with a pipeline and switched for each request, compared with PEFT."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset15 as op
import peft
import pytest
import torch

import ovgenai
from ovgenai import Adapter, AdapterConfig
from ovgenai.graphs.ops import build_model, f32, parameter
from ovgenai.runtime.request.adapters import InstalledAdapters
from tests.support import lora, reference
from tests.support.layouts import edited_json


def pipeline(folder, adapters):
    kind = ovgenai.VLMPipeline if lora.pictures(folder) else ovgenai.LLMPipeline
    return kind(folder, "CPU", precision="f32", adapters=adapters)


def scaled(*pairs):
    """PEFT with several adapters at once, each with its final multiplier."""
    first = pairs[0][0]
    model = peft.PeftModel.from_pretrained(lora.base_model(first.base), first.folder, "tuned0")
    for index, (tuned, _) in enumerate(pairs[1:], 1):
        model.load_adapter(tuned.folder, f"tuned{index}")
    model.base_model.set_adapter([f"tuned{index}" for index in range(len(pairs))])
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.scaling = {name: pairs[int(name[-1])][1] for name in module.scaling}
    return replace(first, model=model.eval())


@pytest.fixture(scope="module")
def text(checkpoint, tmp_path_factory):
    return lora.tune(checkpoint("llama"), tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="module")
def two(checkpoint, tmp_path_factory):
    configs = {}, {"seed": 1, "r": 3, "target_modules": ["v_proj", "fc2"]}
    return [lora.tune(checkpoint("idefics3"), tmp_path_factory.mktemp("adapter"), **config) for config in configs]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 15}, "dtype": torch.bfloat16}),
        ("gpt2", {"use_rslora": True}),
        ("phi3", {}),
        ("idefics3", {"target_modules": ["q_proj", "fc1", "proj", "patch_embedding"]}),
        ("idefics3", {"target_modules": ["out_proj", "fc1"]}),
        ("qwen2_vl", {"target_modules": ["v_proj", "qkv", "proj", "mlp.2"]}),
    ],
)
def test_a_runtime_lora_matches_peft(checkpoint, package, tmp_path, name, config):
    tuned = lora.tune(base := checkpoint(name), tmp_path, **config)
    tuned.check(pipe := pipeline(package(name), AdapterConfig(Adapter(tuned.folder))))
    plain = reference.greedy(base, lora.PROMPT, lora.pictures(base), lora.TOKENS)
    reference.assert_same_tokens(lora.tokens(pipe, adapters=AdapterConfig()), plain)


def test_adapters_do_not_share_the_prefix_cache(two, package):
    adapters = [Adapter(tuned.folder) for tuned in two]
    pipe, answers = pipeline(package("idefics3"), AdapterConfig(adapters)), [tuned.answer() for tuned in two]
    assert answers[0].tokens != answers[1].tokens

    def ask(which):
        result = lora.generate(pipe, adapters=AdapterConfig(adapters[which]))
        reference.assert_same_tokens(result.token_ids[0], answers[which])
        return result.usage.cached_tokens, result.perf_metrics.cached_tiles

    first, second, *again = map(ask, (0, 1, 0, 1))
    assert first[0] == 0 and second == first
    assert all(tokens > 0 for tokens, _ in again)

    pipe = pipeline(package("idefics3"), AdapterConfig(adapters))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda start: [ask((start + turn) % 2) for turn in range(4)], (0, 1)))


def test_two_adapters_at_once_with_alphas(two, package):
    first, second = (Adapter(tuned.folder) for tuned in two)
    loaded = AdapterConfig([(first, 0.7), (second, -1.2)])
    pipe = pipeline(package("idefics3"), loaded)
    loaded.set_alpha(first, 2).remove(second)
    scaled((two[0], 0.7), (two[1], -1.2)).check(pipe)
    scaled((two[0], 2)).check(pipe, adapters=loaded)


def test_a_bare_file_has_an_alpha_of_one(text, package):
    file = text.folder / "adapter_model.safetensors"
    from_file, from_memory = Adapter(file), Adapter(ov.Tensor(np.fromfile(file, np.uint8)))
    loaded = AdapterConfig([from_file, from_memory, Adapter(text.folder)], AdapterConfig.Mode.MODE_STATIC)
    assert [alpha for _, alpha in loaded.get_adapters_and_alphas()] == [1, 1, 1.5]
    pipe = pipeline(package("llama"), loaded)
    scaled((text, 1)).check(pipe, adapters=AdapterConfig(from_file))
    text.check(pipe, adapters=AdapterConfig(from_memory, 1.5))


def test_int8_weights(text, package):
    """PEFT on the same rounded weights is the reference."""
    model = lora.base_model(text.base)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 2:
                scale = (weight.abs().amax(1, keepdim=True) / 127).half().float()
                weight.copy_((weight / scale).round() * scale)
    rounded = replace(text, model=peft.PeftModel.from_pretrained(model, text.folder).eval())
    rounded.check(pipeline(package("llama", "int8"), AdapterConfig(Adapter(text.folder))))


@pytest.mark.parametrize("transposed", [True, False])
def test_optimums_node_names(checkpoint, tmp_path, transposed):
    only = {"target_modules": ["k_proj"], "layers_to_transform": [0]}
    tuned = lora.tune(checkpoint("llama"), tmp_path, **only)
    layer, x = tuned.model.model.model.layers[0].self_attn.k_proj, parameter("x", [-1, 96], "f32")
    weight = layer.base_layer.weight.detach().numpy()
    y = op.matmul(x, f32(weight if transposed else weight.T.copy()), False, transposed)
    y.set_friendly_name("__module.model.layers.0.self_attn.k_proj/ov_ext::linear/MatMul")
    installed = InstalledAdapters(AdapterConfig(Adapter(tuned.folder)))
    installed.install(graph := build_model("layer", {"y": y}, [x]))
    installed.check_installed()
    rows = torch.randn(3, 96)
    compiled = ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    ours = compiled({"x": rows.numpy()} | installed.select(None))["y"]
    np.testing.assert_allclose(ours, layer(rows).detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"target_modules": ["lm_head"]}, "lm_head.lora_A.weight adapts an embedding or the output head"),
        ({"target_modules": ["embed_tokens"]}, "lora_embedding_A adapts an embedding"),
        ({"modules_to_save": ["norm"]}, "norm.weight replaces a whole tensor"),
        ({"use_dora": True}, "is DoRA"),
    ],
)
def test_adapters_that_must_be_merged_are_refused(checkpoint, tmp_path, config, cause):
    with pytest.raises(ovgenai.ModelError, match=f"{cause}.*export --adapter"):
        Adapter(lora.tune(checkpoint("llama"), tmp_path, **config).folder)


def test_mistakes_are_named(text, two, package, llm, tmp_path):
    adapter = Adapter(text.folder)
    mistakes = {
        "was not loaded with this pipeline": lambda: lora.tokens(llm("llama"), adapters=AdapterConfig(adapter)),
        "connector.* matches nothing": lambda: pipeline(package("llama"), AdapterConfig(Adapter(two[0].folder))),
        "for a layer of 96 inputs": lambda: pipeline(package("qwen2_vl"), AdapterConfig(adapter)),
        "use an ovgenai.AdapterConfig": lambda: pipeline(package("llama"), adapter),
        "use ovgenai.Adapter": lambda: AdapterConfig(str(text.folder)),
        "finite number": lambda: AdapterConfig(adapter, float("nan")),
        "already": lambda: AdapterConfig([adapter, adapter]),
        "does not exist": lambda: Adapter(tmp_path / "missing"),
        "damaged": lambda: Adapter(text.folder / "adapter_config.json"),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(ovgenai.InputError, match=cause):
            mistake()


def test_a_calibrated_decoder_takes_no_adapter(package, copied, text):
    with edited_json((folder := copied(package("llama"))) / "ovgenai.json") as manifest:
        manifest["components"]["model"]["calibrated"] = True
    with pytest.raises(ovgenai.InputError, match="Calibration rescaled model"):
        ovgenai.LLMPipeline(folder, adapters=ovgenai.AdapterConfig(ovgenai.Adapter(text.folder)))
