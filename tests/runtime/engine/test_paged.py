"""Paged attention: continuous batching, shared KV cache blocks and eviction."""

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.backend import Span
from ovgenai.runtime.engine.block_pool import _by_block
from ovgenai.runtime.engine.paged import PagedBackend
from ovgenai.runtime.engine.scheduler import BatchScheduler
from ovgenai.runtime.engine.stateful import StatefulBackend
from tests.support.awkward import picture

STATEFUL = {"ATTENTION_BACKEND": "SDPA", "prompt_lookup": False}
LONG = "The harbour lantern is copper. " * 12


def calls_of(pipe, monkeypatch):
    """The lengths of the spans in each call of the decoder from now on."""
    calls, infer = [], pipe._model.decoder.infer

    def watched(request, inputs):
        calls.append(np.diff(inputs["subsequence_begins"]).tolist())
        return infer(request, inputs)

    monkeypatch.setattr(pipe._model.decoder, "infer", watched)
    return calls


def test_paged_attention_is_the_default_and_a_fallback_gives_its_reason(package, caplog):
    def load(**options):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO, "ovgenai"):
            warnings.simplefilter("always", UserWarning)
            backend = ovgenai.LLMPipeline(folder, **options)._model.engine.backend
        return type(backend), [str(each.message) for each in caught], caplog.messages

    folder = package("llama")
    reason = "Paged attention does not work with extra_outputs, so the cache is stateful and callers take turns."
    assert load() == load(ATTENTION_BACKEND="PA") == (PagedBackend, [], [])
    assert load(**STATEFUL) == (StatefulBackend, [], [])
    assert load(extra_outputs=["logits"]) == (StatefulBackend, [], [reason])
    warning = f'ATTENTION_BACKEND="PA" is overruled. {reason}'
    assert load(extra_outputs=["logits"], ATTENTION_BACKEND="PA") == (StatefulBackend, [warning], [])


@pytest.mark.parametrize("name", ["idefics3-mistral", "qwen2_vl"])
def test_paged_and_stateful_backends_agree(vlm, name):
    requests = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}, {"pruning_ratio": 50}, {}]
    for index, options in enumerate(requests):
        pipes = vlm(name), vlm(name, **STATEFUL)
        paged, stateful = (
            pipe.generate(f"Why {index // 2}?", picture(130, 90), max_new_tokens=40, **options) for pipe in pipes
        )
        assert paged.token_ids == stateful.token_ids


@given(st.lists(st.tuples(st.sampled_from(["extend", "fork", "truncate", "release"]), st.integers(0, 70)), max_size=12))
def test_copy_on_write_isolates_forks_and_no_block_leaks(llm, moves):
    backend = llm("llama", prefix_cache=False)._model.engine.backend

    def extend(slot, held, tokens):
        return backend.extend([Span(slot, np.array(tokens), np.arange(len(held), len(held) + len(tokens))[None])])[0]

    slots = [(backend.create({}), [])]
    for turn, (move, number) in enumerate(moves):
        slot, held = slots[number % len(slots)]
        if move == "extend":
            extend(slot, held, tokens := [(turn * 31 + index) % 200 for index in range(number + 1)])
            held += tokens
        elif move == "fork":
            slots.append((backend.fork(slot), list(held)))
        elif move == "truncate":
            del held[number:]
            backend.truncate(slot, len(held))
        elif len(slots) > 1:
            backend.release(slots.pop(number % len(slots))[0])
    for slot, held in slots:
        np.testing.assert_allclose(
            extend(slot, held, [7]), extend(fresh := backend.create({}), [], [*held, 7]), atol=2e-3
        )
        backend.release(slot)
        backend.release(fresh)
    assert backend.blocks.in_use == 0


def test_continuous_batching_mixes_decode_steps_with_chunked_prefill(llm, monkeypatch):
    pipe, prompts = llm("llama", prompt_lookup=False, prefix_cache=False), ["One", "Two", "Three", LONG * 4]
    alone = [pipe.generate(prompt, max_new_tokens=300) for prompt in prompts]
    calls, begun = calls_of(pipe, monkeypatch), threading.Barrier(4, timeout=60)

    def ask(prompt):
        if len(prompt) > 9:
            begun.wait()
            return pipe.generate(prompt, max_new_tokens=300)
        stream = pipe.stream(prompt, max_new_tokens=300)
        first = next(stream)
        begun.wait()
        return first + "".join(stream)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, prompts)) == alone
    assert any(len(call) > 1 and max(call) == 128 for call in calls)


def test_a_list_of_prompts_is_one_batch(llm, monkeypatch):
    pipe, prompts = llm("llama", prompt_lookup=False), ["One", "And two", "Three"]
    alone, calls = [pipe.generate(prompt, max_new_tokens=50) for prompt in prompts], calls_of(pipe, monkeypatch)
    assert pipe.generate(prompts, max_new_tokens=50).texts == alone
    assert max(map(len, calls)) > 1


def test_prefix_caching_shares_the_blocks_of_a_running_request(llm):
    pipe = llm("llama")
    expected = llm("llama", **STATEFUL).generate(LONG + "A", max_new_tokens=9)
    running = pipe.stream(LONG + "A", max_new_tokens=9)
    first = next(running)
    other = pipe.generate([LONG + "B"], max_new_tokens=9)
    assert other.usage.cached_tokens > 0.8 * other.usage.prompt_tokens
    assert first + "".join(running) == expected


def test_a_full_kv_cache_evicts_prefixes_and_fails_only_a_request_that_cannot_fit_alone(package):
    pipe = ovgenai.LLMPipeline(package("llama"), precision="f32", kv_cache=1)  # one context, which is 4096 tokens
    rows = np.random.default_rng(0).integers(0, 200, (5, 1, 1500))
    answers = [pipe.generate(ov.Tensor(row), max_new_tokens=2) for row in rows]
    with pytest.raises(ovgenai.InferenceError, match="cache is full at 4128 tokens"):
        pipe.generate("Hi", do_sample=True, num_return_sequences=200, max_new_tokens=9)
    assert pipe.generate(ov.Tensor(rows[0]), max_new_tokens=2).tokens == answers[0].tokens


def test_the_scheduler_requeues_jobs_when_the_batch_leader_is_interrupted():
    arrived, runs = threading.Event(), []

    def run(jobs):
        runs.append(len(jobs))
        if len(runs) == 1:
            arrived.set()
            while len(scheduler._waiting) < 3:
                arrived.wait(0.001)
        elif len(runs) == 2:
            raise KeyboardInterrupt
        for job in jobs:
            job.outcome = list(job.spans)

    def submit(number):
        arrived.wait(9 * (number > 0))
        try:
            return scheduler.submit([Span(None, [number], None)], run)[0].inputs
        except KeyboardInterrupt:
            return "interrupted"

    scheduler = BatchScheduler(99)
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(submit, range(3)))
    assert runs == [1, 2, 1]
    assert outcomes in ([[0], "interrupted", [2]], [[0], [1], "interrupted"])


def in_one_batch(backend, monkeypatch, calls):
    """What each call returns or raises, when the first of them leads a batch that has them all."""
    scheduler, next_batch = backend._scheduler, backend._scheduler._next_batch

    def all_of_them():
        monkeypatch.setattr(scheduler, "_next_batch", next_batch)
        leads.set()
        while len(scheduler._waiting) < len(calls):
            scheduler._changed.wait(0.001)
        return next_batch()

    def outcome(call):
        assert call is calls[0] or leads.wait(60)
        try:
            return call()
        except BaseException as error:
            return error

    leads = threading.Event()
    monkeypatch.setattr(scheduler, "_next_batch", all_of_them)
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(outcome, calls))


@pytest.mark.parametrize("culprit", [0, 1], ids=["leader", "follower"])
@pytest.mark.parametrize("error", [ovgenai.InferenceError, MemoryError])
def test_an_error_in_a_batched_step_fails_only_the_request_that_caused_it(llm, monkeypatch, error, culprit):
    pipe, rows = llm("llama", prefix_cache=False), [[5, 6, 7], [8, 9], [10, 11, 12, 13]]
    calls = [lambda row=row: pipe.generate(ov.Tensor(np.array([row])), max_new_tokens=9).tokens for row in rows]
    expected, infer = [call() for call in calls], pipe._model.decoder.infer

    def failing(request, inputs):
        logits = infer(request, inputs)
        if rows[culprit] in map(list, np.split(inputs["input_ids"], inputs["subsequence_begins"])):
            raise error
        return logits

    monkeypatch.setattr(pipe._model.decoder, "infer", failing)
    outcomes = in_one_batch(backend := pipe._model.engine.backend, monkeypatch, calls)
    assert type(outcomes.pop(culprit)) is error
    assert (outcomes, backend.blocks.in_use) == (expected[:culprit] + expected[culprit + 1 :], 0)


def test_ctrl_c_while_the_leader_hands_out_logits_changes_no_other_answer(llm, monkeypatch):
    pipe = llm("llama", prefix_cache=False)
    calls = [lambda text=text: pipe.generate([text], max_new_tokens=9).tokens for text in ("A", "Two", "And three")]
    expected, split = [call() for call in calls], np.split

    def interrupted(*arguments):
        monkeypatch.setattr(np, "split", split)
        yield from split(*arguments)[:2]
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "split", interrupted)
    first, *others = in_one_batch(pipe._model.engine.backend, monkeypatch, calls)
    assert (type(first), others) == (KeyboardInterrupt, expected[1:])


@pytest.mark.parametrize("precision", ["f32", "auto"])
def test_nans_reach_neither_a_neighbour_nor_the_next_user_of_their_blocks(vlm, monkeypatch, precision):
    pipe = vlm("qwen2_vl", prefix_cache=False, precision=precision)
    broken = pipe.encode_image(picture(300, 300))
    broken.embeddings[:] = np.nan

    def ask(*images):
        return pipe.generate("Why?", list(images), max_new_tokens=40).token_ids

    expected = ask()
    answer, error = in_one_batch(pipe._model.engine.backend, monkeypatch, [ask, lambda: ask(broken)])
    assert (type(error), "not finite" in str(error)) == (ovgenai.InferenceError, True)
    assert answer == ask() == expected


def test_the_blocks_of_a_request_that_gave_nans_are_cleared_for_their_next_user(package, monkeypatch):
    pipe = ovgenai.LLMPipeline(package("llama"))
    blocks, infer = pipe._model.engine.backend.blocks, pipe._model.decoder.infer
    monkeypatch.setattr(pipe._model.decoder, "infer", lambda *arguments: infer(*arguments) * np.nan)
    with pytest.raises(ovgenai.InferenceError, match="not finite"):
        pipe.generate("Hi")
    tensors = pipe._model.engine.backend.storage.tensors.values()
    assert all(_by_block(tensor)[0].any() for tensor in tensors)
    assert blocks.take() == 0
    assert not any(_by_block(tensor)[0].any() for tensor in tensors)


def test_the_kv_cache_shrinks_after_a_burst_and_keeps_its_cached_prefix(package, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.block_pool._SPARE_BYTES", 0)
    pipe = ovgenai.LLMPipeline(package("llama"), precision="f32", prefix_cache=1)
    storage = pipe._model.engine.backend.storage
    burst = [pipe.stream(f"{number} {LONG}", max_new_tokens=9) for number in range(24)]
    for stream in burst:
        next(stream)
    largest = storage.tensors["key_cache.0"].shape[0]
    last = [stream for stream in burst if "".join(stream) is not None][-1].result
    assert storage.tensors["key_cache.0"].shape[0] <= largest / 2
    again = pipe.generate([f"23 {LONG}"], max_new_tokens=9)
    assert again.usage.cached_tokens == again.usage.prompt_tokens - 1
    assert again.token_ids == last.token_ids
