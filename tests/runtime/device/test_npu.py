"""The NPU plugin's static pipeline, executed on the CPU. This tests our side of it, not the NPU's compiler."""

from functools import partial

import numpy as np
import openvino as ov
import pytest

import ovgenai
from tests.support import tiny

PROMPT = "Tell me about the sea, the ships on it, and the people who sail them."
PICTURE = np.random.default_rng(0).integers(0, 256, (84, 112, 3), np.uint8)
# The plugin's search for repeated blocks fails on some decoders of very few layers.
ON_CPU = {"NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE", "precision": "f32", "progress": False}
SHORT = {"MAX_PROMPT_LEN": 64, "MIN_RESPONSE_LEN": 8}
CHUNKS = {"MAX_PROMPT_LEN": 256, "NPUW_LLM_PREFILL_CHUNK_SIZE": 64}


@pytest.fixture(scope="module")
def text(package):
    return ovgenai.LLMPipeline(package("mistral"), "NPU", GENERATE_HINT="BEST_PERF", **ON_CPU, **SHORT)


def _conversation(pipe, **media):
    """Two requests, then a chat of two turns. The NPU's cache is f16, so these prompts have no near-ties."""
    results = [pipe.generate(PROMPT, max_new_tokens=10, **media), pipe.generate("Why?", max_new_tokens=10)]
    pipe.start_chat()
    try:
        results += [pipe.generate("Look.", max_new_tokens=6, **media), pipe.generate("What else?", max_new_tokens=10)]
    finally:
        pipe.finish_chat()
    return [result.token_ids for result in results]


def _ids(pipe, ids, **options):
    return pipe.generate(ov.Tensor(np.array([ids])), ignore_eos=True, **options).token_ids[0]


@pytest.mark.parametrize("name", ["mistral", "idefics3", "qwen2_vl"])
def test_tokens_equal_the_cpus(package, vlm, name):
    media = {} if name == "mistral" else {"images": [PICTURE]}
    pipe = ovgenai.VLMPipeline(package(name), "NPU", MAX_PROMPT_LEN=256, **ON_CPU)
    assert pipe._model.stages[-1].compiled.get_property("NPUW_LLM_MAX_PROMPT_LEN") == 256
    assert _conversation(pipe, **media) == _conversation(vlm(name), **media)


def test_a_prompt_of_one_token_resets_the_kv_cache(text, llm):
    for ids in (range(5, 25), [7], [9], range(9)):
        assert _ids(text, ids, max_new_tokens=8) == _ids(llm("mistral"), ids, max_new_tokens=8)


def test_generation_ends_when_the_static_kv_cache_is_full(text, llm):
    assert _ids(text, range(64), max_new_tokens=50) == _ids(llm("mistral"), range(64), max_new_tokens=8)


def test_a_photo_is_shrunk_to_fit_max_prompt_len(package):
    pipe = ovgenai.VLMPipeline(package("qwen2_vl"), "NPU", MAX_PROMPT_LEN=128, MIN_RESPONSE_LEN=8, **ON_CPU)
    photo = np.tile(PICTURE, (6, 6, 1))
    with pytest.warns(UserWarning, match="shrunk from .* MAX_PROMPT_LEN") as caught:
        usage = pipe.generate(PROMPT, [photo], max_new_tokens=2).usage
    assert (len(caught), 110 < usage.prompt_tokens <= 128) == (1, True)
    with pytest.raises(ValueError, match="compiled for 128"):
        pipe.generate(PROMPT, [photo], detail="reference")


def test_a_prompt_past_the_limit(text):
    with pytest.raises(ValueError, match=r"65 tokens.* 64 .*MAX_PROMPT_LEN"):
        _ids(text, range(65), max_new_tokens=1)


@pytest.mark.parametrize("options", [{"num_beams": 2}, {"do_sample": True, "num_return_sequences": 2}])
def test_several_sequences_are_refused(text, llm, options):
    with pytest.raises(ValueError, match="one sequence at a time"):
        text.generate(PROMPT, max_new_tokens=4, **options)
    assert text.generate(PROMPT, max_new_tokens=4) == llm("mistral").generate(PROMPT, max_new_tokens=4)


@pytest.fixture(scope="module")
def mixed_windows(package):
    """Layers with and without a window, and enough of them for the plugin to fold them into one function."""
    folder = package("gemma3_text", num_hidden_layers=12)
    return partial(ovgenai.LLMPipeline, folder, precision="f32", progress=False)


def _prompt(length):
    return np.random.default_rng(length).integers(5, 200, length)


@pytest.mark.slow
def test_sliding_windows_with_chunked_prefill(mixed_windows):
    pipe, cpu = mixed_windows("NPU", NPUW_DEVICES="CPU", MAX_PROMPT_LEN=2048), mixed_windows("CPU")
    for ids in map(_prompt, (30, 1030)):
        assert _ids(pipe, ids, max_new_tokens=4) == _ids(cpu, ids, max_new_tokens=4)


def test_hints_that_would_break_sliding_windows_are_overruled_with_a_warning(mixed_windows):
    hints = {"NPUW_LLM_PREFILL_ATTENTION_HINT": "PYRAMID", "NPUW_LLM_GENERATE_ATTENTION_HINT": "DYNAMIC"}
    with pytest.warns(UserWarning, match="sliding window, so STATIC is used") as warned:
        pipe = mixed_windows("NPU", NPUW_DEVICES="CPU", **CHUNKS, **hints)
    assert {str(each.message).split()[0] for each in warned} >= {f"{name}={hint}" for name, hint in hints.items()}
    assert _ids(pipe, _prompt(70), max_new_tokens=4) == _ids(mixed_windows("CPU"), _prompt(70), max_new_tokens=4)


def test_bidirectional_image_attention_disables_chunked_prefill(package, vlm):
    with pytest.warns(UserWarning, match="PREFILL_HINT=DYNAMIC would .* picture"):
        pipe = ovgenai.VLMPipeline(package("gemma3"), "NPU", PREFILL_HINT="DYNAMIC", **CHUNKS, **ON_CPU)
    request = {"images": [PICTURE] * 3, "max_new_tokens": 1, "logprobs": 1}  # the third lies across token 64
    ours, expected = (each.generate("Why?", **request).logprobs[0][0] for each in (pipe, vlm("gemma3")))
    assert (ours.token, ours.logprob) == (expected.token, pytest.approx(expected.logprob, abs=0.003))


def test_longrope_uses_one_set_of_frequencies_for_the_whole_prompt(package):
    folder = package("phi3", **tiny.LONGROPE | {"original_max_position_embeddings": 80})
    pipe, cpu = ovgenai.LLMPipeline(folder, "NPU", **CHUNKS, **ON_CPU), ovgenai.LLMPipeline(folder, precision="f32")
    assert _ids(pipe, _prompt(100), max_new_tokens=4) == _ids(cpu, _prompt(100), max_new_tokens=4)


def test_symmetric_int4(cli, checkpoint, tmp_path):
    source = checkpoint("mistral", num_hidden_layers=12, hidden_size=128, intermediate_size=256, num_attention_heads=4)
    assert cli("export", source, tmp_path / "int4", "--weights", "int4", "--symmetric")[0] == 0
    run = ("run", tmp_path / "int4", PROMPT, "--max-new-tokens", 8, "--precision", "f32")
    on_npu = ("--device", "NPU", "--property", "NPUW_DEVICES=CPU", "--property", "MAX_PROMPT_LEN=64")
    code, answer, _ = cli(*run, *on_npu)
    assert (code, answer) == (0, cli(*run)[1])
    assert answer.strip()


@pytest.mark.parametrize("stage", ["decoder.0", "decoder.1"])
def test_one_stage_on_the_npu(checkpoint, llm, stage):
    pipe = ovgenai.LLMPipeline(checkpoint("mistral"), stages=2, overlay={stage: "NPU"}, **ON_CPU, **SHORT)
    for ids in (range(5, 25), [7]):
        assert _ids(pipe, ids, max_new_tokens=8) == _ids(llm("mistral"), ids, max_new_tokens=8)


def test_only_an_encoder_of_fixed_size_goes_to_the_npu(package, vlm):
    pipe = ovgenai.VLMPipeline(package("idefics3"), overlay={"encoder": "NPU"}, **ON_CPU)
    ours, expected = (p.encode_image(PICTURE).embeddings for p in (pipe, vlm("idefics3")))
    np.testing.assert_allclose(ours, expected, atol=1e-3)
    with pytest.raises(ValueError, match="needs fixed sizes"):
        ovgenai.VLMPipeline(package("qwen2_vl"), overlay={"encoder": "NPU"}, **ON_CPU)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_outputs": ["last_hidden_state"]}, "NPU cannot give the extra output"),
        ({"NPUW_FOLDD": "YES"}, "NPUW_FOLDD"),
        ({"MAX_PROMPT_LEN": -1}, "MAX_PROMPT_LEN is -1"),
    ],
)
def test_refused_at_load(package, options, message):
    with pytest.raises(ValueError, match=message):
        ovgenai.LLMPipeline(package("mistral"), "NPU", **ON_CPU, **options)
