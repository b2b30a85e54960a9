"""A full KV cache delays requests, and changes no token."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest

import ovgenai
from ovgenai.runtime.engine.engine import Engine
from tests.support.awkward import picture

SEARCHES = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}, {"prediction": "abc abc"}]


@pytest.fixture
def resumed(monkeypatch):
    """How many sequences each preempted request had."""
    counts, resume = [], Engine._resume
    monkeypatch.setattr(Engine, "_resume", lambda self, *them: (counts.append(len(them[0])), resume(self, *them))[1])
    monkeypatch.setattr("ovgenai.runtime.engine.paged._STALLED_SECONDS", 0.05)
    return counts


def cramped(pipe, blocks):
    pipe._model.engine.backend.blocks.capacity = blocks
    return pipe


def assert_no_block_is_lost(pipe):
    engine = pipe._model.engine
    while slot := engine.prefix_cache.evict():
        engine.backend.release(slot)
    assert (engine.backend.blocks.in_use, engine.backend._slots) == (0, set())


def test_callers_that_do_not_fit_together_all_get_their_answers(llm, package, resumed):
    """Each needs up to 13 of the 16 blocks, and none goes on before all have started."""
    rows, started = np.random.default_rng(0).integers(0, 200, (4, 1, 70)), threading.Barrier(4)
    pipe = cramped(ovgenai.LLMPipeline(package("llama"), precision="f32"), 16)

    def answer(pipe, row, search):
        return pipe.generate(ov.Tensor(row), max_new_tokens=70, ignore_eos=True, **search).tokens

    def together(row, search):
        started.wait(30)
        return answer(pipe, row, search)

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(together, rows, SEARCHES))
    assert answers == [answer(llm("llama"), *each) for each in zip(rows, SEARCHES, strict=True)]
    assert resumed
    assert_no_block_is_lost(pipe)


@pytest.mark.parametrize("search", SEARCHES[:3], ids=["greedy", "beams", "samples"])
def test_a_request_that_pauses_gives_way_and_goes_on_later(vlm, package, resumed, monkeypatch, search):
    request = {"images": [picture(90, 60)], "max_new_tokens": 20, "ignore_eos": True, **search}
    expected, long = vlm("qwen2_vl").generate("Hi", **request), {"max_new_tokens": 4, "apply_chat_template": False}
    pipe = cramped(ovgenai.VLMPipeline(package("qwen2_vl"), precision="f32"), 16)
    text = "The harbour lantern is copper. "
    while pipe.get_tokenizer().encode(text).input_ids.size < 14 * 32:
        text += "Copper. "
    steps, others, step = [], [], Engine.step

    def pausing(engine, sequences):
        steps.append(1)
        if len(steps) == 9:
            others.append(pipe.generate(text, **long).token_ids)
        step(engine, sequences)

    monkeypatch.setattr(Engine, "step", pausing)
    assert pipe.generate("Hi", **request).token_ids == expected.token_ids
    assert others == [vlm("qwen2_vl").generate(text, **long).token_ids]
    assert resumed == [1, 3 if search else 1]
    assert_no_block_is_lost(pipe)
