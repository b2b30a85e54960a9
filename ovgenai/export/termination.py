"""Lets an export clean up after SIGTERM or Ctrl-Break, which otherwise end Python where it stands."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ovgenai.machine import TERMINATE


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """The signal still ends the process, once the block is left. A program's own handler is left alone."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(TERMINATE) != signal.SIG_DFL:
        yield
        return
    received = threading.Event()

    def unwind(*_: object) -> None:
        signal.signal(TERMINATE, signal.SIG_IGN)
        received.set()
        raise SystemExit(128 + TERMINATE)

    signal.signal(TERMINATE, unwind)
    try:
        yield
    finally:
        signal.signal(TERMINATE, signal.SIG_DFL)
        if received.is_set():
            signal.raise_signal(TERMINATE)
