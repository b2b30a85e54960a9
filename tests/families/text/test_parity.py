"""Every text family against transformers, and its packages under openvino.genai."""

import shutil
from functools import cache

import numpy as np
import openvino as ov
import openvino_genai
import pytest
import torch
import transformers as tf

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.families.registry import TEXT_FAMILIES, LanguageModelSpec
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings
from tests.support import catalogue, layouts, reference, tiny

PROMPT = "The quick brown fox jumps over the lazy dog. Schöne Grüße! What happens in the video?"
STEPS, WINDOW = 12, 8
IDS = np.random.default_rng(0).integers(1, 400, 200).tolist()
SWITCH = tiny.LONGROPE["original_max_position_embeddings"]
F32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}

families = pytest.mark.parametrize("name", catalogue.TEXT)
expected = cache(reference.greedy)


def load(folder, **options):
    return ovgenai.LLMPipeline(folder, "CPU", precision="f32", **options)


def assert_continues_as_reference(pipe, folder, ids, steps=STEPS):
    """The score is a finer check than the tokens. Returns how many tokens came from the cache."""
    answer, score = reference.uncached(folder, ids, steps)
    result = pipe.generate(ov.Tensor(np.array([ids], np.int64)), max_new_tokens=steps, logprobs=1)
    assert len(answer.tokens) == steps
    assert result.token_ids[0] == answer.tokens
    assert result.scores[0] == pytest.approx(score, abs=1e-3)
    return result.usage.cached_tokens


@families
def test_reference_is_varied_and_has_no_near_tie(checkpoint, name):
    answer = expected(checkpoint(name), PROMPT, (), STEPS)
    assert answer.prompt_tokens > 2 * WINDOW
    assert len(answer.tokens) == STEPS
    assert len(set(answer.tokens)) >= STEPS // 2
    assert min(answer.margins) > reference.NEAR_TIE


@families
@pytest.mark.parametrize("options", [{}, {"prefill_chunk": 7}], ids=["whole", "chunked"])
def test_greedy_tokens(checkpoint, llm, name, options):
    answer = expected(checkpoint(name), PROMPT, (), STEPS)
    result = llm(name, **options).generate([PROMPT], max_new_tokens=STEPS)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    assert result.token_ids[0] == answer.tokens


@pytest.mark.parametrize("name", [name for name in catalogue.TEXT if name not in catalogue.RECURRENT])
@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_prefix_caching_after_truncating_more_than_a_sliding_window(checkpoint, llm, name, backend):
    """In a stateful cache the second request leaves the dropped tokens as a hole, and the third rewrites it."""
    pipe, folder = llm(name, ATTENTION_BACKEND=backend), checkpoint(name)
    assert_continues_as_reference(pipe, folder, IDS[:60])
    assert assert_continues_as_reference(pipe, folder, IDS[:50] + IDS[100:103]) == 50
    assert assert_continues_as_reference(pipe, folder, IDS[:35] + IDS[110:113]) == 35


def scaled(kind, **values):
    return {"rope_scaling": {"rope_type": kind, "factor": 4.0, **values}}


LLAMA3 = scaled("llama3", original_max_position_embeddings=64, low_freq_factor=1.0, high_freq_factor=4.0)
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
SETTINGS = {
    "linear-and-biases": ("llama", scaled("linear") | {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", LLAMA3),
    "dynamic": ("llama", scaled("dynamic")),
    "yarn": ("qwen2", scaled("yarn", original_max_position_embeddings=1024)),
    "yarn-tuned": ("llama", scaled("yarn", beta_fast=200, beta_slow=40, attention_factor=1.3)),
    "qwen2-window": ("qwen2", QWEN_WINDOW),
    "qwen3-window-and-bias": ("qwen3", QWEN_WINDOW | {"attention_bias": True, "tie_word_embeddings": True}),
    "gemma-soft-cap": ("gemma3_text", {"final_logit_softcapping": 2.0, "attention_bias": True}),
    "yarn-mscale": ("llama", scaled("yarn", mscale=0.7, mscale_all_dim=1.5)),
    "some-dense-layers": ("qwen3_moe", {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}),
    "experts-unnormalised": ("qwen3_moe", {"norm_topk_prob": False, "use_sliding_window": True, "sliding_window": 8}),
    "smollm3-window": ("smollm3", {"use_sliding_window": True, "sliding_window": WINDOW}),
    "lfm2-bias": ("lfm2", {"conv_bias": True, "conv_L_cache": 4, "block_auto_adjust_ff_dim": False}),
    "gpt2-by-layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
    "gpt2-unscaled": ("gpt2", {"scale_attn_weights": False, "n_inner": 64, "tie_word_embeddings": False}),
}


@pytest.mark.parametrize(("name", "overrides"), SETTINGS.values(), ids=SETTINGS)
def test_config_variants_match_the_reference(checkpoint, package, name, overrides):
    assert_continues_as_reference(load(package(name, **overrides)), checkpoint(name, **overrides), IDS[:40])


@pytest.mark.parametrize(
    ("name", "layout", "overrides"),
    [
        ("gpt2", "gpt2-released", {}),
        ("gemma3_text", "gemma-released", {}),
        ("gemma3_text", "fourth", {}),
        ("llama", "fourth", LLAMA3),
        ("phi3", "fourth", tiny.LONGROPE),
        *((name, kind, {}) for name in catalogue.TEXT for kind in catalogue.OWN_LAYOUTS.get(name, ())),
    ],
)
def test_checkpoint_layouts(checkpoint, package, name, layout, overrides):
    pipe = load(package(name, layout=layout, **overrides))
    assert_continues_as_reference(pipe, checkpoint(name, **overrides), IDS[:40])


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen2", "qwen3", "phi3", "gemma3_text", "granitemoe", "smollm3"])
def test_defaults_are_those_of_transformers(name):
    """Released configs leave them out."""
    bare, full = (
        TEXT_FAMILIES[name](Settings(values, "config")) for values in ({}, tf.AutoConfig.for_model(name).to_dict())
    )
    for key in bare._config.values.keys() - {"sliding_window"}:  # Qwen clears it when it is unused
        assert bare._config.values[key] == full._config.values[key], key
    assert vars(bare) | {"_config": None} == vars(full) | {"_config": None}


@pytest.mark.parametrize("name", ["gemma3_text", "gpt2"])
def test_a_decoder_takes_inputs_embeds(checkpoint, name):
    folder, core = checkpoint(name), ov.Core()
    family, weights = LanguageModelSpec.read(folder).text, Weights(Checkpoint(folder), WeightFormat("f32"))
    port, ids = parameter("input_ids", [-1, -1], "i64"), np.array([IDS[:20]], np.int64)
    rows = core.compile_model(build_model("embed", {"rows": family.embed(weights, port)}, [port]), "CPU", F32)(ids)[0]
    decoder = family.decoder(weights, takes_ids=False)
    decoder.add_outputs(["hidden_states.1", "last_hidden_state"])
    ours = core.compile_model(decoder, "CPU", F32)([rows, np.ones_like(ids), np.arange(20)[None], np.zeros(1, "i4")])
    with torch.no_grad():
        theirs = reference.load(folder)[0](torch.tensor(ids), output_hidden_states=True)
    for index, tensor in enumerate([theirs.logits, *theirs.hidden_states[1:]]):
        np.testing.assert_allclose(ours[index], tensor, atol=1e-4)


class TestLongRope:
    @pytest.fixture
    def check(self, checkpoint, package):
        pipe, folder = load(package("phi3", **tiny.LONGROPE), prefill_chunk=7), checkpoint("phi3", **tiny.LONGROPE)
        return lambda ids, steps=STEPS: assert_continues_as_reference(pipe, folder, ids, steps)

    def test_prompts_at_and_just_past_the_switch(self, check):
        check(IDS[:SWITCH], 1)
        check(IDS[: SWITCH + 1], 1)

    def test_short_and_long_prompts_with_a_common_prefix(self, check):
        check(IDS[:15])
        assert check(IDS[:50]) == 0
        assert check(IDS[:45] + IDS[100:103]) == 45
        check(IDS[:18])

    def test_an_answer_that_crosses_the_switch(self, check):
        check(IDS[: SWITCH - 5])

    @pytest.mark.parametrize("kind", ["su", "yarn"])
    def test_old_names(self, checkpoint, copied, kind):
        folder = copied(checkpoint("phi3", layout="fourth", **tiny.LONGROPE))
        ropes = LanguageModelSpec.read(folder).text._ropes
        with layouts.edited_json(folder / "config.json") as config:
            config["rope_scaling"]["type"] = kind
        assert tf.AutoConfig.from_pretrained(folder).rope_parameters["rope_type"] == "longrope"
        assert LanguageModelSpec.read(folder).text._ropes == ropes


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("gpt2", {"activation_function": "mish"}, "activation_function is 'mish'"),
        ("gpt2", {"n_head": 5}, "n_head is 5"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 5.0}}, "rope_parameters.sliding_attention is missing"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types has 'linear_attention'"),
        ("qwen3", {"layer_types": ["full_attention"]}, "layer_types has 1 entries"),
        ("qwen3", {"num_key_value_heads": 4}, "num_key_value_heads is 4"),
        ("llama", scaled("su"), "rope_scaling.rope_type is 'su'"),
        ("llama", scaled("yarn", alpha=0.7), "rope_scaling.alpha"),
        ("qwen3_moe", {"num_experts_per_tok": 7}, "num_experts_per_tok is 7, but there are 6"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers has 1 entries"),
        ("llama", {"rope_parameters": {"full_attention": {}}}, "rope_parameters.full_attention"),
        ("phi3", scaled("longrope", short_factor=[1], long_factor=[1]), "short_factor must be a list of 6"),
        ("phi3", {"partial_rotary_factor": 0.2}, "partial_rotary_factor"),
    ],
)
def test_unsupported_settings_are_named(checkpoint, copied, tmp_path, name, values, cause):
    with layouts.edited_json((folder := copied(checkpoint(name, layout="fourth"))) / "config.json") as config:
        config |= values
    with pytest.raises(ovgenai.Error, match=f"config.json: .*{cause}"):
        ovgenai.export_model(folder, tmp_path / "out", progress=False)


@pytest.mark.parametrize(
    ("name", "overrides", "backend"),
    [
        (name, overrides, backend)
        for name, overrides in [*((name, {}) for name in catalogue.TEXT), ("phi3", tiny.LONGROPE)]
        for backend in (["SDPA"] if name in catalogue.RECURRENT else ["PA", "SDPA"])
    ],
)
@pytest.mark.slow
def test_openvino_genai_gives_our_tokens(checkpoint, package, name, overrides, backend):
    """The prompt is longer than the windows, and than LongRoPE's switch. A backend that is named has no fallback."""
    folder = package(name, **overrides)
    prompt_ids = expected(checkpoint(name, **overrides), PROMPT, (), STEPS).prompt_ids
    ours = load(folder).generate([PROMPT], max_new_tokens=STEPS)
    pipe = openvino_genai.LLMPipeline(folder, "CPU", **F32, ATTENTION_BACKEND=backend)
    theirs = pipe.generate(ov.Tensor(np.array([prompt_ids], np.int64)), max_new_tokens=STEPS)
    assert theirs.tokens == ours.token_ids
    assert pipe.get_tokenizer().encode(PROMPT).input_ids.data[0].tolist() == reference.load(checkpoint(name))[1].encode(
        PROMPT
    )


@pytest.mark.slow
def test_openvino_genai_runs_recurrent_layers_only_unpaged(package):
    """It lacks the rewrite of the convolutions that `page` makes."""
    with pytest.raises(RuntimeError, match="beam_idx"):
        openvino_genai.LLMPipeline(package("lfm2"), "CPU", **F32, ATTENTION_BACKEND="PA")
    assert openvino_genai.LLMPipeline(package("lfm2"), "CPU", **F32).generate(PROMPT, max_new_tokens=2)


@pytest.mark.parametrize(("name", "windows"), [("mistral", [WINDOW, WINDOW]), ("gemma3_text", [WINDOW, 0])])
def test_the_paged_attention_pass_keeps_each_window(package, name, windows):
    graph = ov.Core().read_model(package(name) / "openvino_model.xml")
    ov._offline_transformations.paged_attention_transformation(graph)
    nodes = [node for node in graph.get_ordered_ops() if node.get_type_name() == "PagedAttentionExtension"]
    read = ov.compile_model(ov.Model([node.input_value(10) for node in nodes], []), "CPU")
    assert [int(value) for value in read().to_tuple()] == windows


REAL = {
    "openai-community/gpt2": ("The best way to make coffee is", "Thanks for reading, and see you next time"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("Why is the sky blue?", "What is the capital of France?"),
    "ibm-granite/granite-4.0-350m": ("Why is the sky blue?", "What is the capital of France? Answer in one word."),
}
"""A prompt with a long answer, and one whose answer ends soon."""


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.large] * ("granite" in name)) for name in REAL]
)
def real(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-text") / "package"
    ovgenai.export_model(request.param, folder, weights="f32", progress=False)
    yield request.param, load(folder)
    reference.load.cache_clear()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("ends", [False, True], ids=["by-length", "by-eos"])
@pytest.mark.slow
def test_real_weights_greedy(real, ends):
    model, pipe = real
    answer = reference.greedy(model, REAL[model][ends], (), STEPS)
    result = pipe.generate([REAL[model][ends]], max_new_tokens=STEPS)
    assert (answer.tokens[-1] == reference.load(model)[1].eos_token_id) == ends
    assert result.usage.prompt_tokens == answer.prompt_tokens
    assert (result.token_ids, result.texts) == ([answer.tokens], [answer.text])


@pytest.mark.parametrize(
    ("ends", "options"),
    [
        (False, {"num_beams": 2, "num_return_sequences": 2, "length_penalty": 2.0, "max_new_tokens": 5}),
        (True, {"num_beams": 3, "num_return_sequences": 3, "length_penalty": 0.5, "max_new_tokens": 10}),
    ],
)
@pytest.mark.slow
def test_real_weights_beams(real, ends, options):
    model, pipe = real
    tokens, scores = reference.beams(model, REAL[model][ends], **options)
    result = pipe.generate([REAL[model][ends]], **options)
    assert any(row[-1] == reference.load(model)[1].eos_token_id for row in tokens) == ends
    assert result.token_ids == tokens
    assert result.scores == pytest.approx(scores, abs=1e-3)
