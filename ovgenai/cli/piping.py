"""Text that is piped into a command which did not ask for it, and which must not wait for ever."""

import os
import sys
import threading
import time
import warnings
from concurrent.futures import Future, wait
from contextlib import suppress

from ovgenai.cli import flags

_PATIENCE = 2


class PipedText:
    """The wait starts when it is made, so that loading the model meanwhile costs none."""

    def __init__(self) -> None:
        self._start: Future[None] = Future()
        self._deadline, self._first = time.monotonic() + _PATIENCE, b""
        self._is_piped = sys.stdin is not None and not sys.stdin.isatty()
        if self._is_piped:
            threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """Not through `sys.stdin`, whose lock a thread that still waits would hold at exit."""
        with suppress(OSError):
            self._first = os.read(sys.stdin.fileno(), 1)
        self._start.set_result(None)

    def read(self) -> str:
        if self._is_piped and not wait([self._start], self._deadline - time.monotonic()).done:
            warnings.warn(
                "Nothing has come on standard input, so it is left out. To wait for it, give - as the prompt.",
                stacklevel=1,
            )
        return flags.standard_input(self._first) if self._first else ""
