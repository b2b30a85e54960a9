"""`with`, `close()` and asyncio."""

import asyncio
import threading
import weakref

import pytest

import ovgenai
from tests.support.families import whisper


@pytest.mark.parametrize(
    ("kind", "name", "use"),
    [
        (ovgenai.LLMPipeline, "llama", lambda pipe: pipe.generate("Hi", max_new_tokens=2)),
        (ovgenai.WhisperPipeline, "whisper", lambda pipe: pipe.generate(whisper.CHIRP)),
        (ovgenai.TextRerankPipeline, "bert", lambda pipe: pipe.rerank("a", ["b"])),
        (ovgenai.RankingSession, "clm", lambda pipe: pipe.run({"state": "a", "candidates": ["b", "c"]})),
    ],
)
def test_closing_frees_the_model(package, kind, name, use):
    with kind(package(name)) as pipe:
        use(pipe)
        model = weakref.ref(pipe._model)
    pipe.close()
    assert model() is None
    with pytest.raises(ovgenai.InputError, match="is closed"):
        use(pipe)


def test_async_calls_give_the_same_answers_and_leave_the_loop_free(llm):
    pipe, threads = llm("llama"), set()

    async def streamed(prompt):
        return "".join([piece async for piece in pipe.stream(prompt, max_new_tokens=12)])

    async def both():
        noting = lambda _: threads.add(threading.current_thread())  # noqa: E731
        return await asyncio.gather(pipe.generate_async("A cat", max_new_tokens=12, streamer=noting), streamed("A dog"))

    assert asyncio.run(both()) == [pipe.generate(prompt, max_new_tokens=12) for prompt in ("A cat", "A dog")]
    assert threads and threading.current_thread() not in threads


def test_cancelling_the_task_ends_the_request(llm):
    pieces = []

    async def cancelled():
        task = asyncio.create_task(llm("llama").generate_async("Go on.", streamer=pieces.append, ignore_eos=True))
        while not pieces:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancelled())
    assert len(pieces) < 2000
