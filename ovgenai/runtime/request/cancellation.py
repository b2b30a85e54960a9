"""Cancelling a call that has no `cancel` of its own, such as a ranking."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ovgenai.errors import InputError

_event: ContextVar[threading.Event | None] = ContextVar("cancel", default=None)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Within the block, `check_cancelled` raises once the event is set."""
    token = _event.set(event)
    try:
        yield
    finally:
        _event.reset(token)


def check_cancelled() -> None:
    if (event := _event.get()) and event.is_set():
        raise InputError("The request was cancelled.")
