"""One pipeline under concurrent requests, cancellation and long use."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import ovgenai
from ovgenai.runtime.device.pool import InferRequestPool
from tests.support.awkward import picture


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_concurrent_requests_match_sequential_ones(vlm, backend):
    def ask(pipe, index):
        images = [picture(60 + 28 * (index % 3), 60)] * (index % 4 > 0)
        options = {"do_sample": index % 2 == 1, "rng_seed": index, "num_beams": 1 + (index % 8 == 2)}
        return pipe.generate(f"What is {index % 5}?", images, max_new_tokens=12, **options).token_ids

    alone = [ask(vlm("qwen2_vl", prefix_cache=False, encoder_cache=False), index) for index in range(32)]
    pipe = vlm("qwen2_vl", ATTENTION_BACKEND=backend)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda index: ask(pipe, index), range(32))) == alone


@pytest.fixture(params=["PA", "SDPA"])
def watched(request, package, monkeypatch):
    """A pipeline, and a check that it has no request out and still gives its first answer."""
    pipe, slots = (
        ovgenai.LLMPipeline(package("llama"), precision="f32", prefix_cache=1, ATTENTION_BACKEND=request.param),
        set(),
    )
    backend = pipe._model.engine.backend
    release = backend.release
    for name in ("create", "fork"):
        make = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda given, make=make: (slots.add(slot := make(given)), slot)[1])
    monkeypatch.setattr(backend, "release", lambda slot: (slots.remove(slot), release(slot)))
    expected = pipe.generate("Hi", max_new_tokens=12)

    def check():
        assert slots == {entry.slot for entry in pipe._model.engine.prefix_cache._entries}
        assert [pipe.generate("Hi", max_new_tokens=12) for _ in range(2)] == [expected] * 2

    return pipe, check


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_in_a_streamer_or_just_after_a_step(watched, monkeypatch, error):
    pipe, check = watched

    def fail(*_):
        raise error

    with pytest.raises(error):
        pipe.generate("Hi", streamer=fail)
    check()

    infer, calls = InferRequestPool._call, iter([True, True, False])
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(
            InferRequestPool, "_call", lambda *args, **options: (infer(*args, **options), next(calls) or fail())
        )
        pipe.generate("Hi")
    check()


def test_a_request_that_fails_before_its_first_step_keeps_no_slot(watched, monkeypatch):
    pipe, check = watched
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("ovgenai.runtime.tasks.generation.request.Prediction.of", lambda _: 1 / 0)
        pipe.generate("Hi", prediction="abc")
    check()


def test_cancelling_from_another_thread(watched):
    pipe, check = watched
    cancel, begun = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(pipe.generate, "Hi", cancel=cancel, streamer=lambda _: (begun.set(), cancel.wait(9)))
        begun.wait(9)
        cancel.set()
    with pipe.stream("Hi") as stream:
        assert job.result() == next(stream)
    check()


def test_streams_that_are_cancelled_paused_or_dropped(watched):
    pipe, check = watched
    streams = [pipe.stream("Hi") for _ in range(12)]
    assert len({next(stream) for stream in streams}) == 1
    streams[0].cancel()
    assert list(streams[0]) == []
    assert streams[0].result.finish_reasons == [ovgenai.GenerationFinishReason.NONE]
    streams.clear()
    pipe.generate("Hi", max_new_tokens=1)  # the driver frees dropped streams before it begins this
    check()


@pytest.mark.slow
def test_memory_is_flat_over_a_thousand_requests(package):
    pipe = ovgenai.VLMPipeline(package("qwen2_vl"), encoder_cache=1 << 18)

    def resident_after(requests):
        for index in requests:
            pixels = picture(56, 56 + 28 * (index % 2))
            pixels[0, 0] = index % 256, index // 256, 0
            pipe.generate(f"{index:04} " * (index % 7), pixels, max_new_tokens=2)  # no longer than when warming up
        gc.collect()
        return psutil.Process().memory_info().rss

    warm = resident_after(range(150))
    assert resident_after(range(150, 1150)) - warm < 15e6


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_dropped_pipeline_is_freed_at_once(package, backend):
    """Windows cannot rename a package while its weights are mapped, and an export does that after its smoke run."""
    gc.disable()
    try:
        pipe = ovgenai.VLMPipeline(package("qwen2_vl"), ATTENTION_BACKEND=backend)
        pipe.generate("Hi", picture(60, 40), max_new_tokens=2)
        pools = [weakref.ref(pool) for pool in (pipe._model.stages[-1], pipe._model.vision._encoder)]
        del pipe
        assert [pool() for pool in pools] == [None, None]
    finally:
        gc.enable()
