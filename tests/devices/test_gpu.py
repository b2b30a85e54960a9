"""The GPU plugin gives the CPU's answers. Without a GPU it runs on an emulated one, which shows nothing of speed."""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import openvino.opset15 as op
import pytest
from safetensors.numpy import load_file, save_file

import ovgenai
from ovgenai.runtime.engine.blocks import DeviceStorage
from ovgenai.runtime.engine.engine import Engine
from tests.support import catalogue, lora
from tests.support.awkward import picture

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
PROMPT = "Tell me about the sea, the ships on it, and the people who sail them."
SOUND = np.sin(np.arange(32000, dtype=np.float32) ** 1.2 / 90)
NEAR_TIE = {"f32": 0.01, "auto": 0.15}
"""In log-probability. The default precision is f16."""
ASKING = {"max_new_tokens": 6, "logprobs": 3, "ignore_eos": True}


def assert_agrees(result, expected, precision="auto"):
    """The tokens are equal, and as likely, up to the first near-tie."""
    for ours, theirs in zip(result.logprobs[0], expected.logprobs[0], strict=True):
        assert ours.logprob == pytest.approx(theirs.logprob, abs=NEAR_TIE[precision])
        if ours.token != theirs.token:
            assert theirs.top.get(ours.token) == pytest.approx(theirs.logprob, abs=NEAR_TIE[precision])
            return


def ids(count, seed=0):
    return ov.Tensor(np.random.default_rng(seed).integers(5, 200, (1, count)))


def test_the_control():
    """If this fails, the device or its emulation is at fault."""
    weights, values = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    x = op.parameter([-1, 64], np.float32)
    compiled = ov.Core().compile_model(ov.Model([op.matmul(x, weights, False, True)], [x]), "GPU")
    np.testing.assert_allclose(compiled(values)[0], values @ weights.T, atol=0.2)
    x = op.parameter([1, 200, 128], np.float32)
    values = np.resize(values, x.shape)
    compiled = ov.Core().compile_model(ov.Model([op.transpose(x, [0, 2, 1])], [x]), "GPU")
    np.testing.assert_allclose(compiled(values)[0], values.transpose(0, 2, 1), atol=0.01)


@pytest.fixture(scope="module")
def paged(package):
    return ovgenai.LLMPipeline(package("llama"), "GPU")


def test_short_case_batches_shares_prefixes_and_speculates(paged, llm):
    cpu = llm("llama")
    assert isinstance(paged._model.engine.backend.storage, DeviceStorage)
    prompts = [PROMPT * count for count in (1, 2, 3)]
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda prompt: paged.generate([prompt], **ASKING), prompts))
    for prompt, result in zip(prompts, results, strict=True):
        assert_agrees(result, cpu.generate([prompt], **ASKING))
    expected = cpu.generate([f"{prompts[2]} Why?"], **ASKING)
    later = paged.generate([f"{prompts[2]} Why?"], prediction=expected.texts[0], **ASKING)
    assert_agrees(later, expected)
    assert later.usage.cached_tokens > 32
    assert later.perf_metrics.decoder_passes < 6


def test_preemption_and_beams(paged, llm, monkeypatch):
    preempted = []
    preempt = Engine.preempt
    monkeypatch.setattr(Engine, "preempt", lambda *arguments: preempted.append(1) or preempt(*arguments))
    monkeypatch.setattr(paged._model.engine.backend.blocks, "capacity", 9)
    long = ASKING | {"max_new_tokens": 30}
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda seed: paged.generate(ids(40, seed), **long), range(3)))
    for seed, result in enumerate(results):
        assert_agrees(result, llm("llama").generate(ids(40, seed), **long))
    assert preempted
    beams = [pipe.generate(ids(20), num_beams=2, max_new_tokens=4).scores for pipe in (paged, llm("llama"))]
    assert beams[0] == pytest.approx(beams[1], abs=0.1)


def test_positions_above_2048(paged, llm):
    assert_agrees(paged.generate(ids(2200), **ASKING), llm("llama").generate(ids(2200), **ASKING))


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_prefix_from_the_disk(package, llm, tmp_path, backend):
    options = {"prefix_cache_dir": tmp_path, "ATTENTION_BACKEND": backend}
    runs = [ovgenai.LLMPipeline(package("llama"), "GPU", **options).generate(ids(150), **ASKING) for _ in range(2)]
    assert [run.usage.cached_tokens for run in runs] == [0, 128]
    assert_agrees(runs[1], llm("llama").generate(ids(150), **ASKING))


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantised_weights(package, weights):
    folder = package("llama", weights)
    expected = ovgenai.LLMPipeline(folder, precision="f32").generate([PROMPT], **ASKING)
    assert_agrees(ovgenai.LLMPipeline(folder, "GPU").generate([PROMPT], **ASKING), expected)


def test_an_adapter(checkpoint, package, tmp_path):
    lora.tune(checkpoint("llama"), tmp_path / "tuned")
    adapters = ovgenai.AdapterConfig(ovgenai.Adapter(tmp_path / "tuned"))
    gpu, cpu = (
        ovgenai.LLMPipeline(package("llama"), device, adapters=adapters, precision=precision)
        for device, precision in (("GPU", "auto"), ("CPU", "f32"))
    )
    assert_agrees(gpu.generate([PROMPT], **ASKING), cpu.generate([PROMPT], **ASKING))


def overflowing(source, folder, up, down):
    """The same function, with activations in one MLP that are far beyond f16."""
    shutil.copytree(source, folder)
    tensors = load_file(folder / "model.safetensors")
    for name in tensors:
        tensors[name] = tensors[name] * (5e4 if name.endswith(up) else 2e-5 if name.endswith(down) else 1)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return ovgenai.export_model(folder, folder.with_name("package"), weights="f32", progress=False)


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_an_overflow_is_retried_in_f32_and_remembered(checkpoint, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path / "cache"))
    folder = overflowing(checkpoint("llama"), tmp_path / "source", "1.mlp.up_proj.weight", "1.mlp.down_proj.weight")
    expected = ovgenai.LLMPipeline(folder, precision="f32").generate([PROMPT], **ASKING)
    with pytest.warns(UserWarning, match="The decoder overflowed f16"):
        assert_agrees(
            ovgenai.LLMPipeline(folder, "GPU", ATTENTION_BACKEND=backend).generate([PROMPT], **ASKING), expected, "f32"
        )
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_agrees(
            ovgenai.LLMPipeline(folder, "GPU", ATTENTION_BACKEND=backend).generate([PROMPT], **ASKING), expected, "f32"
        )


def test_an_encoder_that_overflows(checkpoint, tmp_path):
    folder = overflowing(checkpoint("idefics3"), tmp_path / "source", "0.mlp.fc1.weight", "0.mlp.fc2.weight")
    expected = ovgenai.VLMPipeline(folder, precision="f32").encode_image(picture(64, 64)).embeddings
    with pytest.warns(UserWarning, match="The encoder overflowed f16"):
        found = ovgenai.VLMPipeline(folder, overlay={"encoder": "GPU"}).encode_image(picture(64, 64)).embeddings
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_doctors_check(cli):
    code, out, _ = cli("doctor", "--check", "--device", "GPU", "--json")
    assert (code, {check["outcome"] for check in json.loads(out)["checks"]}) == (0, {"agrees"}), out


@pytest.mark.parametrize("precision", ["auto", "f32"])
class TestFamilies:
    @pytest.mark.parametrize("name", [*catalogue.TEXT, "gemma4-moe_text"])
    def test_text(self, package, llm, name, precision):
        gpu = ovgenai.LLMPipeline(package(name), "GPU", precision=precision)
        assert_agrees(gpu.generate([PROMPT], **ASKING), llm(name).generate([PROMPT], **ASKING), precision)

    @pytest.mark.parametrize("name", catalogue.VISION)
    def test_vision(self, package, vlm, name, precision):
        gpu = ovgenai.VLMPipeline(package(name), "GPU", precision=precision)
        found, expected = (pipe.encode_image(picture(60, 90)).embeddings for pipe in (gpu, vlm(name)))
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
        asking = ASKING | {"images": [picture(60, 90)]}
        assert_agrees(gpu.generate(PROMPT, **asking), vlm(name).generate(PROMPT, **asking), precision)

    def test_whisper(self, package, precision):
        devices = (("GPU", precision), ("CPU", "f32"))
        pipes = (ovgenai.WhisperPipeline(package("whisper"), device, precision=each) for device, each in devices)
        asking = {"vad_filter": False, "fallback_temperatures": ()}
        gpu, cpu = ([pipe.generate(SOUND, max_new_tokens=count, **asking) for count in range(1, 5)] for pipe in pipes)
        for count, (ours, theirs) in enumerate(zip(gpu, cpu, strict=True), 1):
            assert ours.scores == pytest.approx(theirs.scores, abs=NEAR_TIE[precision] / count)
            if ours.token_ids != theirs.token_ids:
                assert precision != "f32", "Only f16 may break a near-tie otherwise."
                break
        assert cpu[-1].texts != [""]

    def test_a_recording_in_a_prompt(self, package, vlm, precision):
        gpu = ovgenai.VLMPipeline(package("phi4_multimodal"), "GPU", precision=precision)
        asking = ASKING | {"audios": [SOUND]}
        assert_agrees(gpu.generate(PROMPT, **asking), vlm("phi4_multimodal").generate(PROMPT, **asking), precision)

    def test_translation(self, package, translator, precision):
        gpu = ovgenai.TranslationPipeline(package("marian"), "GPU", precision=precision)
        asking = {"max_new_tokens": 4, "num_beams": 1}
        assert str(gpu.generate("The ship sails.", **asking)) == str(
            translator("marian").generate("The ship sails.", **asking)
        )

    def test_speech(self, package, precision):
        asking = {
            "max_new_tokens": 3,
            "do_sample": False,
            "subtalker_dosample": False,
            "language": "en",
            "speaker": "ryan",
        }
        devices = (("GPU", precision), ("CPU", "f32"))
        pipes = (
            ovgenai.Text2SpeechPipeline(package("qwen3_tts-custom"), device, precision=each) for device, each in devices
        )
        gpu, cpu = (np.array(pipe.generate("Hello there.", **asking).speeches[0].data) for pipe in pipes)
        assert np.linalg.norm(gpu - cpu) < 0.05 * np.linalg.norm(cpu)

    @pytest.mark.parametrize(
        "name",
        [
            "bert-embedder",
            "qwen3-embedding",
            "embeddinggemma",
            "lfm2-embedder",
            "modernbert-embedder",
            "clip",
            "siglip",
            "siglip2",
        ],
    )
    def test_embedders(self, package, name, precision):
        pipes = [
            ovgenai.TextEmbeddingPipeline(package(name), device, precision=each)
            for device, each in (("GPU", precision), ("CPU", "f32"))
        ]
        gpu, cpu = (np.array(pipe.embed_documents([PROMPT, "Why?"])) for pipe in pipes)
        np.testing.assert_allclose(gpu, cpu, atol=0.02 * np.abs(cpu).max())
        if name.startswith(("clip", "siglip")):
            gpu, cpu = (np.array(pipe.embed_images([picture(60, 90)] * 2)) for pipe in pipes)
            np.testing.assert_allclose(gpu, cpu, atol=0.02 * np.abs(cpu).max())
