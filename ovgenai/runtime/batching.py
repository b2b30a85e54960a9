"""Joins the calls of several threads into one. It has no thread of its own: who finds the model idle runs the batch."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ovgenai.runtime.backend import Span

_PATIENCE = 0.25
"""For how much of a step's time a batch waits for the callers of the last one, who are still choosing their tokens."""
_LONGEST_WAIT = 0.02


@dataclass(eq=False)
class Job:
    spans: Sequence[Span]
    outcome: list[np.ndarray] | Exception | None = None
    caller: int = field(default_factory=threading.get_ident)

    @property
    def tokens(self) -> int:
        return sum(len(span.inputs) for span in self.spans)


class Batcher:
    def __init__(self, batch_tokens: int) -> None:
        self._batch_tokens = batch_tokens
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._is_running = False
        self._expected: set[int] = set()
        self._deadline = 0.0

    @property
    def is_shared(self) -> bool:
        """Whether other threads are at work too."""
        with self._changed:
            return bool({*self._expected, *(job.caller for job in self._waiting)} - {threading.get_ident()})

    def submit(self, spans: Sequence[Span], run: Callable[[list[Job]], None]) -> list[np.ndarray]:
        """`run` sets each job's outcome. If it is interrupted, the jobs that it leaves without one are run again."""
        job = Job(spans)
        try:
            with self._changed:
                self._waiting.append(job)
                while job.outcome is None:
                    absent = self._expected - {other.caller for other in self._waiting}
                    patience = self._deadline - time.perf_counter() if absent else 0
                    if self._is_running or patience > 0:
                        self._changed.wait(None if self._is_running else patience)
                    else:
                        self._lead(run)
        finally:
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not job]
        if isinstance(job.outcome, Exception):
            raise job.outcome
        return job.outcome

    def _lead(self, run: Callable[[list[Job]], None]) -> None:
        """Called with the lock, which is given up while the model runs."""
        batch, start = self._next_batch(), time.perf_counter()
        self._is_running = True
        try:
            self._changed.release()
            run(batch)
        finally:
            self._changed.acquire()
            now = time.perf_counter()
            self._is_running, self._expected = False, {job.caller for job in batch}
            self._deadline = now + min(_PATIENCE * (now - start), _LONGEST_WAIT)
            self._waiting = [job for job in self._waiting if job.outcome is None]
            self._changed.notify_all()

    def _next_batch(self) -> list[Job]:
        """The oldest job, and then the shortest that fit: decoding never waits behind a queue of prefills."""
        oldest, *others = self._waiting
        batch, room = [oldest], self._batch_tokens
        for job in sorted(others, key=lambda job: job.tokens):
            if (room := room - job.tokens) >= 0:
                batch.append(job)
        return batch
