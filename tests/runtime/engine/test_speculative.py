"""Speculative decoding by prompt lookup and predicted outputs saves decoder passes and changes no token."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.speculative import AdaptiveProposer, NgramProposer, Prediction
from tests.support.awkward import picture
from tests.support.replay import passes_for


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=40), st.integers(-1, 9))
def test_the_ngram_proposer_follows_the_latest_longest_match(keys, room):
    matches = [(n, end) for n in range(3, 6) for end in range(n, len(keys)) if keys[end - n : end] == keys[-n:]]
    expected = []
    if matches:
        length, end = max(matches)
        expected = keys[end:][: max(0, min(room, 7 if length == 5 else length))]
    assert NgramProposer(7, 5).propose(np.array(keys), room) == expected[: [*expected, -1].index(-1)]


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("name", ["idefics3-mistral", "qwen2_vl"])
@pytest.mark.parametrize("search", [{}, {"do_sample": True, "repetition_penalty": 1.2}], ids=["greedy", "sampled"])
def test_speculative_decoding_matches_plain_decoding(vlm, monkeypatch, backend, name, search):
    request = {"images": [picture(90, 60)], "max_new_tokens": 40, **search}
    plain = vlm(name, ATTENTION_BACKEND="SDPA", prompt_lookup=False).generate("Hi", **request)
    pipe, tokens, calls = vlm(name, ATTENTION_BACKEND=backend), plain.token_ids[0], []

    def propose(self, keys, room, is_shared):
        """Right for none to three tokens, and then wrong."""
        calls.append(done := len(keys) - plain.usage.prompt_tokens)
        return [*tokens[done : done + len(calls) % 4], 3, 4][:room]

    monkeypatch.setattr(NgramProposer, "propose", propose)
    for _ in range(2):  # the second time from the KV cache that draft tokens went through
        assert pipe.generate("Hi", **request).token_ids == plain.token_ids
    assert len(calls) < 40


@pytest.mark.slow
def test_prompt_lookup_saves_passes_when_a_real_model_quotes_its_prompt(monkeypatch):
    text = "The old lighthouse keeper climbed the ninety stone steps every evening, "
    text += "trimmed the wick, and wrote the weather in a green book."
    pipe = ovgenai.LLMPipeline("HuggingFaceTB/SmolLM2-135M-Instruct", precision="f32", weights="int8", progress=False)
    infer, calls = pipe._model.stages[-1].infer, []
    monkeypatch.setattr(pipe._model.stages[-1], "infer", lambda *arguments: (calls.append(1), infer(*arguments))[1])
    answer = pipe.generate(f"{text}\n{text}\nThe old", apply_chat_template=False, max_new_tokens=20)
    assert text.startswith(f"The old{answer}")
    assert len(calls) <= 7


def predicting(tokens):
    return AdaptiveProposer(Prediction.of(tokens), 0, None)


@given(st.randoms(use_true_random=False), st.integers(0, 6))
def test_a_predicted_output_realigns_after_each_edit(rng, edits):
    predicted = np.random.default_rng(rng.randrange(1000)).integers(0, 300, 400).tolist()
    answer = list(predicted)
    for _ in range(edits):
        place = rng.randrange(len(answer))
        answer[place : place + rng.randrange(20)] = range(1000, 1000 + rng.randrange(4))
    assert passes_for(answer, predicting(predicted))[0] <= 16 + 9 * edits


def test_drafting_backs_off_at_a_low_acceptance_rate_and_recovers():
    predicted, other = np.random.default_rng(0).integers(0, 300, (2, 400)).tolist()
    passes, drafted = passes_for(other, predicting(predicted))
    assert (passes > 390, drafted < 60) == (True, True)
    assert passes_for(other + predicted, predicting(predicted))[0] < passes + 40


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_predicted_output_saves_passes_and_changes_no_token(llm, monkeypatch, backend):
    plain = llm("llama", speculation=False).generate(["Hi"], max_new_tokens=60, prediction="It is a red circle")
    pipe, tokens = llm("llama", ATTENTION_BACKEND=backend), plain.token_ids[0]
    assert plain.perf_metrics.decoder_passes == len(tokens) == 60
    wrong = pipe.generate(["Hi"], max_new_tokens=60, prediction="It is a red circle <|eot_id|>")
    # A random model's tokens are not those that its text would be encoded to.
    monkeypatch.setattr(pipe._model.tokenizer.text, "encode_plain", lambda _: [np.array(tokens[:20] + tokens[25:])])
    nearly = pipe.generate(["Hi"], max_new_tokens=60, prediction="nearly")
    assert wrong.token_ids[0] == nearly.token_ids[0] == tokens
    assert nearly.perf_metrics.decoder_passes <= 15
