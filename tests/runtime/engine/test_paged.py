"""Paged attention: shared KV cache blocks, copying on write, and eviction."""

import logging
import warnings

import numpy as np
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.runtime.engine.backend import Span
from ovgenai.runtime.engine.paged import PagedBackend
from ovgenai.runtime.engine.stateful import StatefulBackend
from tests.support.awkward import picture

STATEFUL = {"ATTENTION_BACKEND": "SDPA", "prompt_lookup": False}
LONG = "The harbour lantern is copper. " * 12


def test_paged_attention_is_the_default_and_a_fallback_gives_its_reason(package, caplog):
    def load(**options):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO, "ovgenai"):
            warnings.simplefilter("always", UserWarning)
            backend = ovgenai.LLMPipeline(folder, **options)._model.engine.backend
        return type(backend), [str(each.message) for each in caught], caplog.messages

    folder = package("llama")
    reason = "Paged attention does not work with extra_outputs, so the cache is stateful and callers take turns."
    not_fused = "OpenVINO runs the decoder, since its weights are not int8 or int4."
    assert load() == load(ATTENTION_BACKEND="PA") == (PagedBackend, [], [not_fused])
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
        return backend.extend([Span(slot, np.array(tokens), np.arange(len(held), len(held) + len(tokens))[None])])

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


def test_a_block_is_cleared_for_its_next_user(package):
    """It may hold NaNs."""
    pipe = ovgenai.LLMPipeline(package("llama"), prefix_cache=False)
    pipe.generate("Hi", max_new_tokens=2)
    backend = pipe._model.engine.backend
    assert backend.storage.read([0]).any()
    assert backend.blocks.take() == 0
    assert not backend.storage.read([0]).any()


def test_the_kv_cache_shrinks_after_a_burst_and_keeps_its_cached_prefix(package, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.blocks._SPARE_BYTES", 0)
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
