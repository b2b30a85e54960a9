"""The scheduler batches, preempts and cancels requests, and changes no token."""

import asyncio
import subprocess
import sys
import threading

import numpy as np
import openvino as ov
import pytest

import ovgenai
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.multimodal.vision import VisionEncoder
from ovgenai.runtime.request.cancellation import CancelEvent
from ovgenai.runtime.tasks.generation import streaming
from tests.support.awkward import picture

LONG = "The harbour lantern is copper. " * 12
SEARCHES = [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3}, {"prediction": "abc abc"}]


def steps_of(pipe, monkeypatch):
    """The lengths of the spans in each step from now on."""
    backend, steps = pipe._model.engine.backend, []
    extend = backend.extend
    monkeypatch.setattr(
        backend, "extend", lambda spans: (steps.append([len(s.inputs) for s in spans]), extend(spans))[1]
    )
    return steps


def together(pipe, calls):
    """What each call of `generate` gives or raises, when the driver finds them all at once."""
    begun, submitted = threading.Event(), threading.Event()

    def holding():
        begun.set()
        submitted.wait(60)
        yield from ()

    pipe._model.scheduler.submit(holding(), CancelEvent())
    begun.wait(60)
    jobs = [streaming.submit(pipe._plan(prompt, **options).requests[0]) for prompt, options in calls]
    submitted.set()
    return [job.outcome.exception() or job.result().token_ids for job in jobs]


def ids(row):
    return ov.Tensor(np.array([row]))


def test_a_list_of_prompts_is_one_batch(llm, monkeypatch):
    pipe, prompts = llm("llama", prompt_lookup=False), ["One", "And two", "Three"]
    alone, steps = [pipe.generate(prompt, max_new_tokens=50) for prompt in prompts], steps_of(pipe, monkeypatch)
    assert pipe.generate(prompts, max_new_tokens=50).texts == alone
    assert [1, 1, 1] in steps


def test_tasks_share_steps_and_take_no_thread_each(llm, monkeypatch):
    pipe, prompts = llm("llama", prompt_lookup=False), [f"Number {number}" for number in range(70)]
    options = {"max_new_tokens": 150, "ignore_eos": True}
    alone, steps = pipe.generate(prompts, **options).texts, steps_of(pipe, monkeypatch)

    async def ask():
        return await asyncio.gather(*(pipe.generate_async(prompt, **options) for prompt in prompts))

    assert asyncio.run(ask()) == alone
    assert max(map(len, steps)) > 32  # the most threads that asyncio has


def test_a_lone_async_stream_keeps_its_drafts_after_a_burst(llm):
    pipe, options = llm("llama"), {"max_new_tokens": 60, "ignore_eos": True}
    options["prediction"] = pipe.generate("Hi", **options)
    passes = pipe.generate(["Hi"], **options).perf_metrics.decoder_passes

    async def read():
        stream = pipe.stream("Hi", **options)
        assert "".join([piece async for piece in stream]) == options["prediction"]
        return stream.result.perf_metrics.decoder_passes

    async def after_a_burst():
        await asyncio.gather(*(read() for _ in range(8)))
        return await read()

    assert asyncio.run(after_a_burst()) == passes < 60


def test_a_prompt_is_prefilled_in_small_chunks_while_a_stream_is_read(llm, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.scheduler._STALLED_SECONDS", 60)
    pipe, options = llm("llama", prompt_lookup=False, prefix_cache=False), {"max_new_tokens": 40, "ignore_eos": True}
    alone = [pipe.generate(prompt, **options) for prompt in ("One", LONG * 4)]
    steps, stream = steps_of(pipe, monkeypatch), pipe.stream("One", **options)
    first = next(stream)
    assert pipe.generate(LONG * 4, **options) == alone[1]
    assert first + "".join(stream) == alone[0]
    assert max(map(max, steps)) == 128


def test_prompts_that_come_together_compute_their_common_start_once(llm, monkeypatch):
    pipe = llm("llama")
    steps = steps_of(pipe, monkeypatch)
    together(pipe, [(f"Once. {LONG} {number}", {"max_new_tokens": 1}) for number in range(4)])
    assert sum(length > 64 for step in steps for length in step) == 1


def test_a_stream_goes_on_while_a_picture_is_encoded(vlm, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.scheduler._STALLED_SECONDS", 60)
    pipe, options = vlm("qwen2_vl", encoder_cache=False), {"max_new_tokens": 20, "ignore_eos": True}
    expected = [pipe.generate("Hi", images, **options) for images in (None, picture(90, 60))]
    begun, read, encode = threading.Event(), threading.Event(), VisionEncoder._encode_tile
    monkeypatch.setattr(VisionEncoder, "_encode_tile", lambda *given: (begun.set(), read.wait(60), encode(*given))[2])
    stream = pipe.stream("Hi", **options)
    first = next(stream)
    job = streaming.submit(pipe._plan("Hi", picture(90, 60), **options).requests[0])
    assert begun.wait(60)
    assert (first + "".join(stream), job.outcome.done()) == (expected[0].texts[0], False)
    read.set()
    assert job.result().token_ids == expected[1].token_ids


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("error", [ovgenai.InferenceError, MemoryError, KeyboardInterrupt])
def test_an_error_in_a_step_fails_only_the_request_that_caused_it(llm, monkeypatch, error, culprit):
    pipe, rows = llm("llama", prefix_cache=False), [[5, 6, 7], [8, 9], [10, 11, 12, 13]]
    calls, backend = [(ids(row), {"max_new_tokens": 9}) for row in rows], pipe._model.engine.backend
    expected, extend = [pipe.generate(prompt, **options).token_ids for prompt, options in calls], backend.extend

    def failing(spans):
        logits = extend(spans)
        if rows[culprit] in [span.inputs.tolist() for span in spans]:
            raise error
        return logits

    monkeypatch.setattr(backend, "extend", failing)
    outcomes = together(pipe, calls)
    assert type(outcomes.pop(culprit)) is error
    assert (outcomes, backend.blocks.in_use) == (expected[:culprit] + expected[culprit + 1 :], 0)


@pytest.mark.parametrize("precision", ["f32", "auto"])
def test_nans_reach_neither_a_neighbour_nor_the_next_user_of_their_blocks(vlm, precision):
    pipe, options = vlm("qwen2_vl", prefix_cache=False, precision=precision), {"max_new_tokens": 40}
    broken = pipe.encode_image(picture(300, 300))
    broken.embeddings[:] = np.nan
    expected = pipe.generate("Why?", **options).token_ids
    answer, error = together(pipe, [("Why?", options), ("Why?", options | {"images": [broken]})])
    assert (type(error), "not finite" in str(error)) == (ovgenai.InferenceError, True)
    assert answer == pipe.generate("Why?", **options).token_ids == expected


@pytest.mark.slow
def test_a_program_ends_with_streams_left_open_and_a_thread_still_asking(package):
    program = """
import sys, threading, ovgenai
pipe = ovgenai.LLMPipeline(sys.argv[1])
stream = pipe.stream("Hi", ignore_eos=True)
next(stream)
def ask():
    print(len(pipe.generate(["Hi"], max_new_tokens=300, ignore_eos=True).token_ids[0]))
threading.Thread(target=ask).start()
"""
    done = subprocess.run([sys.executable, "-c", program, package("llama")], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"300", b"")


@pytest.fixture
def preempted(monkeypatch):
    """How many sequences each preempted request had."""
    counts, preempt = [], Engine.preempt
    monkeypatch.setattr(Engine, "preempt", lambda self, them: (counts.append(len(them)), preempt(self, them))[1])
    monkeypatch.setattr("ovgenai.runtime.engine.scheduler._STALLED_SECONDS", 0.05)
    return counts


def cramped(pipe, blocks):
    pipe._model.engine.backend.blocks.capacity = blocks
    return pipe


def assert_no_block_is_lost(pipe):
    engine = pipe._model.engine
    while slot := engine.prefix_cache.evict():
        engine.backend.release(slot)
    assert (engine.backend.blocks.in_use, engine.backend._slots) == (0, set())


def test_requests_that_do_not_fit_together_all_get_their_answers(llm, package, preempted):
    """Each needs up to 13 of the 16 blocks. The youngest gives way, so each kind takes each place in turn."""
    pipe = cramped(ovgenai.LLMPipeline(package("llama"), precision="f32"), 16)
    rows = np.random.default_rng(0).integers(0, 200, (4, 70))
    common = {"max_new_tokens": 70, "ignore_eos": True}
    calls = [(ids(row), common | search) for row, search in zip(rows, SEARCHES, strict=True)]
    expected = [llm("llama").generate(prompt, **options).token_ids for prompt, options in calls]
    for turn in range(4):
        assert together(pipe, calls[turn:] + calls[:turn]) == expected[turn:] + expected[:turn]
    assert {1, 3} <= set(preempted)
    assert_no_block_is_lost(pipe)


def test_a_stream_that_nobody_reads_gives_way_and_goes_on_later(vlm, package, preempted):
    request = {"images": [picture(90, 60)], "max_new_tokens": 20, "ignore_eos": True}
    long = {"max_new_tokens": 4, "apply_chat_template": False}
    pipe = cramped(ovgenai.VLMPipeline(package("qwen2_vl"), precision="f32"), 16)
    text = "The harbour lantern is copper. "
    while pipe.get_tokenizer().encode(text).input_ids.size < 14 * 32 + 8:
        text += "Copper. "
    stream = pipe.stream("Hi", **request)
    first = next(stream)
    assert pipe.generate(text, **long).token_ids == vlm("qwen2_vl").generate(text, **long).token_ids
    assert first + "".join(stream) == vlm("qwen2_vl").generate("Hi", **request).texts[0]
    assert preempted
    assert_no_block_is_lost(pipe)


def test_a_request_that_waits_for_room_can_be_cancelled(package, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.engine.scheduler._STALLED_SECONDS", 60)
    pipe, cancel, preempt = cramped(ovgenai.LLMPipeline(package("llama")), 16), threading.Event(), Engine.preempt
    monkeypatch.setattr(Engine, "preempt", lambda *given: (preempt(*given), cancel.set())[0])
    with pipe.stream(LONG, ignore_eos=True) as stream:
        next(stream)
        result = pipe.generate(ids([5] * 450), cancel=cancel)
    assert result.finish_reasons == [ovgenai.GenerationFinishReason.NONE]
    assert_no_block_is_lost(pipe)
