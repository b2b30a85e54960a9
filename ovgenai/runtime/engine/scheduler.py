"""Continuous batching without a background thread: the caller that finds the decoder idle runs the step for all."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ovgenai.runtime.engine.backend import Span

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


class BatchScheduler:
    def __init__(self, batch_tokens: int) -> None:
        self._batch_tokens = batch_tokens
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._leader: Job | None = None
        self._expected: set[int] = set()
        self._deadline = 0.0

    @property
    def is_shared(self) -> bool:
        """Whether other threads are at work too."""
        with self._changed:
            return bool({*self._expected, *(job.caller for job in self._waiting)} - {threading.get_ident()})

    def submit(self, spans: Sequence[Span], run: Callable[[list[Job]], None]) -> list[np.ndarray]:
        """`run` sets each job's outcome. If it fails or is interrupted, the jobs left without one are run again."""
        job = Job(spans)
        try:
            with self._changed:
                self._waiting.append(job)
            while batch := self._await_turn(job):
                start = time.perf_counter()
                _run_isolated(batch, run)
                self._hand_over(batch, time.perf_counter() - start)
        finally:  # Ctrl-C may come at any line above
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not job]
                if self._leader is job:
                    self._hand_over([], 0)
        if isinstance(job.outcome, Exception):
            raise job.outcome
        assert job.outcome is not None
        return job.outcome

    def _await_turn(self, job: Job) -> list[Job]:
        """The batch that this caller is to run, or none once its job has an outcome."""
        with self._changed:
            while job.outcome is None:
                absent = self._expected - {other.caller for other in self._waiting}
                patience = self._deadline - time.perf_counter() if absent else 0
                if self._leader or patience > 0:
                    self._changed.wait(None if self._leader else patience)
                else:
                    self._leader = job
                    return self._next_batch()
            return []

    def _hand_over(self, batch: list[Job], seconds: float) -> None:
        with self._changed:
            self._expected = {job.caller for job in batch}
            self._deadline = time.perf_counter() + min(_PATIENCE * seconds, _LONGEST_WAIT)
            self._waiting = [job for job in self._waiting if job.outcome is None]
            self._changed.notify_all()
            self._leader = None

    def _next_batch(self) -> list[Job]:
        """The oldest job, and then the shortest that fit: decoding never waits behind a queue of prefills."""
        oldest, *others = self._waiting
        batch, room = [oldest], self._batch_tokens
        for job in sorted(others, key=lambda job: job.tokens):
            if (room := room - job.tokens) >= 0:
                batch.append(job)
        return batch


def _run_isolated(jobs: list[Job], run: Callable[[list[Job]], None]) -> None:
    """A batch that fails is run again a job at a time, so that an error reaches only the caller who caused it."""
    try:
        run(jobs)
        return
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].outcome = error
    for job in jobs:
        if job.outcome is None:
            _run_isolated([job], run)
