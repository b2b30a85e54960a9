"""Guessing changes how often the decoder runs, and nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.speculative import NgramProposer
from tests.support.awkward import picture


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=40), st.integers(-1, 9))
def test_a_guess_follows_the_latest_longest_match(keys, room):
    matches = [(n, end) for n in range(3, 6) for end in range(n, len(keys)) if keys[end - n : end] == keys[-n:]]
    expected = []
    if matches:
        length, end = max(matches)
        expected = keys[end:][: max(0, min(room, 7 if length == 5 else length))]
    assert NgramProposer(7, 5).propose(np.array(keys), room) == expected[: [*expected, -1].index(-1)]


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("name", ["idefics3-mistral", "qwen2_vl"])
@pytest.mark.parametrize("search", [{}, {"do_sample": True, "repetition_penalty": 1.2}], ids=["greedy", "sampled"])
def test_right_and_wrong_guesses_leave_the_tokens_alone(vlm, monkeypatch, backend, name, search):
    request = {"images": [picture(90, 60)], "max_new_tokens": 40, **search}
    plain = vlm(name, ATTENTION_BACKEND="SDPA", prompt_lookup=False).generate("Hi", **request)
    pipe, tokens, calls = vlm(name, ATTENTION_BACKEND=backend), plain.token_ids[0], []

    def propose(self, keys, room):
        """Right for none to three tokens, and then wrong."""
        calls.append(done := len(keys) - plain.usage.prompt_tokens)
        return [*tokens[done : done + len(calls) % 4], 3, 4][:room]

    monkeypatch.setattr(NgramProposer, "propose", propose)
    for _ in range(2):  # the second time from the cache that guesses went through
        assert pipe.generate("Hi", **request).token_ids == plain.token_ids
    assert len(calls) < 40


def test_an_answer_that_quotes_its_prompt_takes_few_calls(monkeypatch):
    text = "The old lighthouse keeper climbed the ninety stone steps every evening, "
    text += "trimmed the wick, and wrote the weather in a green book."
    pipe = ovgenai.LLMPipeline("HuggingFaceTB/SmolLM2-135M-Instruct", precision="f32", weights="int8", progress=False)
    infer, calls = pipe._model.decoder.infer, []
    monkeypatch.setattr(pipe._model.decoder, "infer", lambda *arguments: (calls.append(1), infer(*arguments))[1])
    answer = pipe.generate(f"{text}\n{text}\nThe old", apply_chat_template=False, max_new_tokens=20)
    assert text.startswith(f"The old{answer}")
    assert len(calls) <= 7
