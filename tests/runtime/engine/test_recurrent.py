"""Recurrent layers in the engine: their states go back only to checkpoints, and the tokens must not show it."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.packages.inspection import count_fusions
from tests.families.text.test_parity import IDS, assert_continues_as_reference, load
from tests.support import reference
from tests.support.awkward import picture

families = pytest.mark.parametrize("name", ["lfm2", "qwen3_5_text"])
QUESTION = "The quick brown fox jumps over the lazy dog. What happens in the video?"


def turn(role, text):
    return {"role": role, "content": text}


def test_the_delta_rule_is_fused(llm):
    """Unfused, the Loop is several times slower, and the plugin has been seen to get it wrong."""
    assert count_fusions(llm("qwen3_5_text")._model.decoder.compiled)["GatedDeltaNet"] == 2


@families
def test_a_shared_prefix_is_reused_from_its_third_use(checkpoint, package, name):
    pipe, folder = load(package(name)), checkpoint(name)
    prompts = [IDS[:60], IDS[:60], IDS[:50] + IDS[100:103], IDS[:50] + IDS[110:120], IDS[:35] + IDS[130:133]]
    assert [assert_continues_as_reference(pipe, folder, ids, 6) for ids in prompts] == [0, 59, 0, 50, 0]


@families
def test_a_continuation_reuses_the_answer_too(checkpoint, package, name):
    pipe = load(package(name))
    answer = pipe.generate(ov.Tensor(np.array([IDS[:30]])), max_new_tokens=9).token_ids[0]
    assert assert_continues_as_reference(pipe, checkpoint(name), IDS[:30] + answer + IDS[50:55], 6) == 38


@families
def test_later_turns_do_not_pay_for_earlier_ones(checkpoint, package, name):
    """Qwen3.5's template opens an answer with a thought that the next turn leaves out."""
    pipe, messages, tokenizer = load(package(name)), [], reference.load(checkpoint(name))[1]
    asked = 0
    for question in (QUESTION, "And then?", "Why?"):
        messages.append(turn("user", question))
        result = pipe.generate(ovgenai.ChatHistory(messages), max_new_tokens=8)
        reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint(name), messages, (), 8))
        assert result.usage.cached_tokens == asked
        asked = len(tokenizer.apply_chat_template(messages, return_dict=False))
        messages.append(turn("assistant", "It waits by the river."))


@pytest.mark.parametrize("name", ["lfm2_vl", "qwen3_5"])
def test_another_question_about_a_picture_reuses_the_picture(checkpoint, package, name):
    pipe, image = ovgenai.VLMPipeline(package(name), precision="f32"), picture(300, 190)
    pipe.generate(QUESTION, image, max_new_tokens=4, detail="reference")
    result = pipe.generate("Who?", image, max_new_tokens=8, detail="reference")
    assert result.usage.cached_tokens > result.usage.visual_tokens
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint(name), "Who?", [image], 8))


@families
@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 2), st.integers(0, 9)), min_size=2, max_size=5))
def test_any_order_of_prompts_gives_the_uncached_tokens(llm, name, prompts):
    for shared, branch, own in prompts:
        ids = ov.Tensor(np.array([IDS[:shared] + IDS[100 + 10 * branch :][:own]]))
        pipes = llm(name, prefill_chunk=7), llm(name, prefix_cache=False)
        cached, plain = (pipe.generate(ids, max_new_tokens=3, logprobs=1) for pipe in pipes)
        assert cached.scores == pytest.approx(plain.scores, abs=1e-3)


@families
def test_beams_choices_and_threads(checkpoint, llm, name):
    pipe, options = llm(name), {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 6}
    tokens, scores = reference.beams(checkpoint(name), QUESTION, **options)
    result = pipe.generate([QUESTION], **options)
    assert (result.token_ids, result.scores) == (tokens, pytest.approx(scores, abs=1e-3))

    choices = ["a red circle", "a red square", "the cat"]
    forward, backward = (pipe.generate([QUESTION], choices=each).probabilities[0] for each in (choices, choices[::-1]))
    assert forward == pytest.approx(backward, rel=1e-3)

    prompts = [QUESTION[:length] for length in (10, 30, 50, 70)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda prompt: pipe.generate([prompt], max_new_tokens=8), prompts))
    for prompt, answer in zip(prompts, answers, strict=True):
        reference.assert_same_tokens(answer.token_ids[0], reference.greedy(checkpoint(name), prompt, (), 8))


def test_speculation_and_paging_say_why_they_are_off(checkpoint, package, caplog):
    with caplog.at_level(logging.INFO, "ovgenai"):
        pipe = load(package("lfm2"))
    assert "Paged attention does not work with recurrent layers" in caplog.text
    assert "Speculative decoding is off" in caplog.text
    answer = reference.greedy(checkpoint("lfm2"), QUESTION, (), 12)
    result = pipe.generate([QUESTION], max_new_tokens=12, prediction=answer.text[:9] + "wrong")
    assert (result.token_ids[0], result.perf_metrics.decoder_passes) == (answer.tokens, 12)


def test_the_npu_is_refused(package):
    with pytest.raises(ovgenai.InputError, match="recurrent layers on the NPU"):
        ovgenai.LLMPipeline(package("lfm2"), "NPU", NPUW_DEVICES="CPU")
