"""Cancelling: every request has one event that ends it. Under asyncio, cancelling the task sets that event."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from ovgenai.errors import InputError

T = TypeVar("T")


class Cancelled(InputError):
    """Ends a request that has no partial result to give."""

    def __init__(self, message: str = "The request was cancelled.") -> None:
        super().__init__(message)


class CancelEvent(threading.Event):
    """One request's event. It follows the caller's, which other requests may share, and never sets that one."""

    def __init__(self, callers: threading.Event | None = None) -> None:
        super().__init__()
        self._callers = callers

    def is_set(self) -> bool:
        return super().is_set() or (self._callers is not None and self._callers.is_set())


async def awaited(future: Future[T], cancel: Callable[[], object], ended: Future[Any] | None = None) -> T:
    """If the task is cancelled, it calls `cancel` and waits for `ended`, so that what the request held is free."""
    import asyncio  # a program that awaits has it already, and the others start sooner without it

    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        cancel()
        with suppress(Exception):
            await asyncio.wrap_future(ended or future)
        raise


async def in_thread(work: Callable[[], T], cancel: Callable[[], object]) -> T:
    """Await blocking work. If the task is cancelled, it calls `cancel` and waits for the work to end."""
    import asyncio

    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel()
        with suppress(Exception):
            await running
        raise


class AsyncIterable(Generic[T]):
    """Gives a blocking iterator `async for`."""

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


def check_cancelled(cancel: threading.Event | None) -> None:
    if cancel is not None and cancel.is_set():
        raise Cancelled
