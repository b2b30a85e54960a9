"""asyncio over blocking work: it runs on a thread, and cancelling the task cancels it."""

from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
_THREADS = ThreadPoolExecutor(64, "ovgenai-async")
"""asyncio's own has a few for each core, which would bound the batch."""


async def in_thread(work: Callable[[], T], cancel: Callable[[], object]) -> T:
    import asyncio  # a program that awaits has it already, and the others start sooner without it

    running = asyncio.wrap_future(_THREADS.submit(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel()
        with suppress(Exception):  # so that what it holds is free when the task ends
            await running
        raise


class AsyncIterable(Generic[T]):
    """Gives an iterator `async for`."""

    def __next__(self) -> T:
        raise NotImplementedError

    def cancel(self) -> None:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    async def __aiter__(self) -> AsyncIterator[T]:
        pieces: Iterator[Any] = self
        while (piece := await in_thread(lambda: next(pieces, None), self.cancel)) is not None:
            yield piece
