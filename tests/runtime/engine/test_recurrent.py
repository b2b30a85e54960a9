"""Recurrent layers in the engine: their states go back only to snapshots, and the tokens must not show it."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.backend import SNAPSHOTS, Preempted, Span
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.paged import HybridBackend
from ovgenai.runtime.packages.inspection import count_fusions
from tests.families.text.test_parity import IDS, assert_continues_as_reference, load
from tests.runtime.engine.test_scheduler import steps_of
from tests.support import catalogue, reference
from tests.support.awkward import picture

families = pytest.mark.parametrize("name", ["lfm2", "qwen3_5_text"])
backends = pytest.mark.parametrize("backend", ["PA", "SDPA"])
SEARCHES = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}]
MOVES = ["extend", "snapshot", "fork", "truncate", "release"]
QUESTION = "The quick brown fox jumps over the lazy dog. What happens in the video?"


def turn(role, text):
    return {"role": role, "content": text}


def tensor(ids):
    return ov.Tensor(np.array([ids]))


@pytest.mark.parametrize(("backend", "node"), [("PA", "PagedGatedDeltaNet"), ("SDPA", "GatedDeltaNet")])
def test_the_delta_rule_is_fused(llm, backend, node):
    """Unfused, the Loop is several times slower, and the plugin has been seen to get it wrong."""
    assert count_fusions(llm("qwen3_5_text", ATTENTION_BACKEND=backend)._model.stages[-1].compiled)[node] == 2


def test_the_paged_delta_rule_keeps_its_state_in_f32(package):
    pipe = ovgenai.LLMPipeline(package("qwen3_5_text", weights="int8"))
    pipe.generate(QUESTION, max_new_tokens=2)
    tensors = pipe._model.engine.backend.storage.states.tensors
    assert [each.element_type for each in tensors.values()] == [ov.Type.f32] * 4


@pytest.mark.parametrize("name", catalogue.RECURRENT)
def test_the_paged_backend_gives_the_stateful_tokens(llm, vlm, name):
    is_text = name in catalogue.TEXT
    paged, stateful = ((llm if is_text else vlm)(name, ATTENTION_BACKEND=each) for each in ("PA", "SDPA"))
    assert isinstance(paged._model.engine.backend, HybridBackend)
    for index, options in enumerate(SEARCHES):
        prompt = f"{index}. {QUESTION}"
        arguments = [[prompt]] if is_text else [prompt, picture(130, 90)]
        ours, theirs = (pipe.generate(*arguments, max_new_tokens=20, **options) for pipe in (paged, stateful))
        assert ours.token_ids == theirs.token_ids


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 40)), min_size=6, max_size=14))
def test_forks_and_snapshots_are_isolated_and_no_state_leaks(llm, moves):
    backend = llm("qwen3_5_text", prefix_cache=False)._model.engine.backend

    def extend(slot, held, tokens, is_snapshot=False):
        positions = np.arange(len(held), len(held) + len(tokens))[None]
        return backend.extend([Span(slot, np.array(tokens), positions, is_snapshot=is_snapshot)])

    slots = [(backend.create({}), [], [])]
    for turn, (move, number) in enumerate(moves):
        slot, held, snapshots = slots[number % len(slots)]
        if move in ("extend", "snapshot"):
            tokens = [(turn * 31 + index) % 200 for index in range(number + 1)]
            extend(slot, held, tokens, move == "snapshot")
            held += tokens
            if move == "snapshot":
                snapshots[:] = [*snapshots, len(held)][-SNAPSHOTS:]
        elif move == "fork":
            slots.append((backend.fork(slot), list(held), list(snapshots)))
        elif move == "truncate":
            wanted = max(0, len(held) - number)
            del held[max(length for length in (0, *snapshots, len(held)) if length <= wanted) :]
            assert backend.truncate(slot, wanted) == len(held)
            snapshots[:] = [length for length in snapshots if length <= len(held)]
        elif len(slots) > 1:
            backend.release(slots.pop(number % len(slots))[0])
    for slot, held, _ in slots:
        fresh = backend.create({})
        np.testing.assert_allclose(extend(slot, held, [7]), extend(fresh, [], [*held, 7]), atol=2e-3)
        backend.release(slot)
        backend.release(fresh)
    assert (backend.blocks.in_use, backend.states.in_use) == (0, 0)


@families
def test_prompts_step_together_and_share_a_running_prefix(llm, package, name, monkeypatch):
    pipe = load(package(name), prefill_chunk=50)
    steps = steps_of(pipe, monkeypatch)
    prompts = [f"{QUESTION * 8} {ending}" for ending in "ABCDE"]
    options = {"max_new_tokens": 30, "ignore_eos": True}
    result = pipe.generate(prompts, **options)
    assert result.token_ids == llm(name, ATTENTION_BACKEND="SDPA").generate(prompts, **options).token_ids
    assert max(map(len, steps)) == 5
    assert result.usage.cached_tokens > 0.5 * result.usage.prompt_tokens


@pytest.mark.parametrize("options", SEARCHES)
def test_requests_are_preempted_when_the_states_are_full(llm, package, options, monkeypatch):
    pipe = load(package("qwen3_5_text"), kv_cache=1)
    preempt = Engine.preempt
    preempted = []
    monkeypatch.setattr(Engine, "preempt", lambda *given: preempted.append(preempt(*given)))
    prompts = [f"{number}. {QUESTION}" for number in range(5)]
    expected = llm("qwen3_5_text", ATTENTION_BACKEND="SDPA").generate(prompts, max_new_tokens=12, **options)
    assert pipe.generate(prompts, max_new_tokens=12, **options).token_ids == expected.token_ids
    assert preempted
    held = pipe._model.engine.backend.storage.states.tensors["conv_state_table.0"].shape[0]
    assert held == (6 if options else 2) + SNAPSHOTS


@pytest.mark.parametrize("options", SEARCHES[1:])
def test_forks_that_are_preempted_in_their_answer_share_the_prompt_again(llm, package, options, monkeypatch):
    pipe = load(package("qwen3_5_text"), prefix_cache=False)
    runner = pipe._model.engine.backend.runner
    run = runner.run
    counts = []

    def run_once_without_room(batch, storage):
        counts.append(len(batch.inputs))
        if len(counts) == 7:
            raise Preempted
        return run(batch, storage)

    monkeypatch.setattr(runner, "run", run_once_without_room)
    pipes = pipe, llm("qwen3_5_text", ATTENTION_BACKEND="SDPA")
    result, expected = (each.generate([QUESTION * 3], max_new_tokens=10, **options) for each in pipes)
    assert result.token_ids == expected.token_ids
    assert 2 * result.usage.prompt_tokens < sum(counts) < 3 * result.usage.prompt_tokens


def test_a_shared_step_that_fails_is_taken_again_with_the_same_states(llm, package, monkeypatch):
    pipe = load(package("qwen3_5_text"))
    runner = pipe._model.engine.backend.runner
    run = runner.run
    shared_steps = []

    def run_and_spoil(batch, storage):
        logits = run(batch, storage)
        if len(batch.inputs) == len(batch.past_lengths) == 2:
            shared_steps.append(batch)
            if len(shared_steps) == 2:
                raise ovgenai.InferenceError("The step failed after its last layer.")
            if len(shared_steps) == 4:
                logits[0] = np.nan
        return logits

    monkeypatch.setattr(runner, "run", run_and_spoil)
    pipes = pipe, llm("qwen3_5_text", ATTENTION_BACKEND="SDPA")
    result, expected = (each.generate([QUESTION, "Why?"], max_new_tokens=30, ignore_eos=True) for each in pipes)
    assert len(shared_steps) > 4
    assert result.token_ids == expected.token_ids


def test_cached_snapshots_stay_within_half_of_kv_cache_and_their_memory_is_given_back(package, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.blocks._SPARE_BYTES", 0)
    pipe = load(package("qwen3_5_text"), kv_cache=4 << 20, prefix_cache=1000)
    tensors = pipe._model.engine.backend.storage.states.tensors
    answers = [pipe.generate(tensor(IDS[start : start + 9]), max_new_tokens=3) for start in range(30)]
    assert 1.9 * 2**20 < sum(each.byte_size for each in tensors.values()) <= 2 << 20

    pipe._model.engine.prefix_cache.capacity = 2
    pipe.generate(tensor(IDS[50:59]), max_new_tokens=3)
    assert sum(each.byte_size for each in tensors.values()) < 1 << 20
    again = pipe.generate(tensor(IDS[29:38]), max_new_tokens=3)
    assert (again.token_ids, again.usage.cached_tokens) == (answers[-1].token_ids, 8)


def test_a_model_without_attention_stays_stateful(package):
    with pytest.warns(UserWarning, match="does not work with only recurrent layers"):
        pipe = load(package("lfm2", full_attn_idxs=[]), ATTENTION_BACKEND="PA")
    result = pipe.generate([QUESTION], max_new_tokens=4)
    assert len(result.token_ids[0]) == 4


@families
@backends
def test_a_shared_prefix_is_reused_from_its_third_use(checkpoint, package, name, backend):
    pipe, folder = load(package(name), ATTENTION_BACKEND=backend), checkpoint(name)
    prompts = [IDS[:60], IDS[:60], IDS[:50] + IDS[100:103], IDS[:50] + IDS[110:120], IDS[:35] + IDS[130:133]]
    assert [assert_continues_as_reference(pipe, folder, ids, 6) for ids in prompts] == [0, 59, 0, 50, 0]


@families
@backends
def test_a_continuation_reuses_the_answer_too(checkpoint, package, name, backend):
    pipe = load(package(name), ATTENTION_BACKEND=backend)
    answer = pipe.generate(ov.Tensor(np.array([IDS[:30]])), max_new_tokens=9).token_ids[0]
    assert assert_continues_as_reference(pipe, checkpoint(name), IDS[:30] + answer + IDS[50:55], 6) == 38


@families
@backends
def test_later_turns_do_not_pay_for_earlier_ones(checkpoint, package, name, backend):
    """Qwen3.5's template opens an answer with a thought that the next turn leaves out."""
    pipe, messages, tokenizer = load(package(name), ATTENTION_BACKEND=backend), [], reference.load(checkpoint(name))[1]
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
@backends
@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 2), st.integers(0, 9)), min_size=2, max_size=5))
def test_any_order_of_prompts_gives_the_uncached_tokens(llm, name, backend, prompts):
    for shared, branch, own in prompts:
        ids = ov.Tensor(np.array([IDS[:shared] + IDS[100 + 10 * branch :][:own]]))
        pipes = llm(name, prefill_chunk=7, ATTENTION_BACKEND=backend), llm(name, prefix_cache=False)
        cached, plain = (pipe.generate(ids, max_new_tokens=3, logprobs=1) for pipe in pipes)
        assert cached.scores == pytest.approx(plain.scores, abs=1e-3)


@families
@backends
def test_beams_choices_and_threads(checkpoint, llm, name, backend):
    pipe = llm(name, ATTENTION_BACKEND=backend)
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 6}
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


def test_speculation_says_why_it_is_off(checkpoint, package, caplog):
    with caplog.at_level(logging.INFO, "ovgenai"):
        pipe = load(package("lfm2"))
    assert "Speculative decoding is off" in caplog.text
    answer = reference.greedy(checkpoint("lfm2"), QUESTION, (), 12)
    result = pipe.generate([QUESTION], max_new_tokens=12, prediction=answer.text[:9] + "wrong")
    assert (result.token_ids[0], result.perf_metrics.decoder_passes) == (answer.tokens, 12)


def test_the_npu_is_refused(package):
    with pytest.raises(ovgenai.InputError, match="recurrent layers on the NPU"):
        ovgenai.LLMPipeline(package("lfm2"), "NPU", NPUW_DEVICES="CPU")
