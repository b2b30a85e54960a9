"""Draft models save passes and change no token."""

import pytest

import ovgenai
from tests.support import layouts
from tests.support.awkward import picture

OPTIONS = {"precision": "f32", "prompt_lookup": False}
REQUEST = {"max_new_tokens": 40, "ignore_eos": True, "assistant_confidence_threshold": 1e-9, "num_assistant_tokens": 4}


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_model_that_drafts_for_itself_is_always_right(llm, package, backend):
    draft = ovgenai.draft_model(package("llama"), "CPU", precision="f32", ATTENTION_BACKEND=backend)
    pipe = ovgenai.LLMPipeline(package("llama"), "CPU", draft_model=draft, **OPTIONS)
    for prompt in ("One", "One", "And two"):
        result = pipe.generate([prompt], **REQUEST)
        assert result.token_ids == llm("llama").generate([prompt], **REQUEST).token_ids
        assert result.perf_metrics.decoder_passes == 9
    unsure = pipe.generate(["One"], **REQUEST | {"assistant_confidence_threshold": 1})
    assert unsure.perf_metrics.decoder_passes > 15


@pytest.mark.parametrize("search", [{}, {"do_sample": True}, {"num_beams": 2}], ids=["greedy", "sampled", "beams"])
def test_wrong_drafts_change_no_token(vlm, package, search):
    """The draft model sees no picture, and has other weights."""
    draft, request = package("qwen2_vl", weights="int4"), {"images": [picture(90, 60)], **REQUEST, **search}
    pipe = ovgenai.VLMPipeline(package("qwen2_vl"), draft_model=draft, **OPTIONS)
    assert pipe.generate("Hi", **request).token_ids == vlm("qwen2_vl").generate("Hi", **request).token_ids
    engine = pipe._model.drafter.engine
    assert len(engine.backend._slots) == len(engine.prefix_cache._entries)


def test_a_draft_model_whose_kv_cache_is_full_changes_no_token(llm, package):
    pipe = ovgenai.LLMPipeline(package("llama"), draft_model=package("llama"), **OPTIONS)
    pipe._model.drafter.engine.backend.blocks.capacity = 1
    assert pipe.generate(["One"], **REQUEST).token_ids == llm("llama").generate(["One"], **REQUEST).token_ids


def test_the_command_line_takes_a_draft_model(cli, package):
    command = "run", package("llama"), "Hi", "--max-new-tokens", 12, "--precision", "f32"
    assert cli(*command, "--draft-model", package("llama"))[:2] == cli(*command)[:2]
    code, _, error = cli(*command, "--draft-model", package("whisper"))
    assert code == 2
    assert "is a model for transcription" in error


def test_an_unfit_draft_model_is_refused_or_left_out(checkpoint, package, copied):
    other = copied(checkpoint("llama"))
    with layouts.edited_json(other / "tokenizer.json") as tokenizer:
        vocabulary = tokenizer["model"]["vocab"]
        tokenizer["model"]["vocab"] = dict(zip(vocabulary, reversed(vocabulary.values()), strict=True))
    with pytest.raises(ovgenai.InputError, match="Give one with the same tokenizer"):
        ovgenai.LLMPipeline(package("llama"), draft_model=other)
    with pytest.raises(ovgenai.InputError, match="draft_model is 3"):
        ovgenai.LLMPipeline(package("llama"), draft_model=3)
    with pytest.warns(UserWarning, match="The draft model is not used"):
        ovgenai.LLMPipeline(package("lfm2"), draft_model=package("lfm2"))
