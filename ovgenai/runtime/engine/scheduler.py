"""Continuous batching: one driver thread admits requests, steps all of them together, and preempts one at a time.

A request is a generator, its `Work`, which yields what it waits for: `Encode`, `Admit` or `Compute`. Only the driver
resumes it and touches the engine, so the engine needs no locks and Ctrl-C never lands inside a shared step. Callers
hold a `Job`, and wait on its futures from a thread or from asyncio.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

from ovgenai.errors import InferenceError
from ovgenai.runtime.engine.backend import Preempted
from ovgenai.runtime.engine.engine import Engine, Sequence
from ovgenai.runtime.engine.prefix_cache import common_length
from ovgenai.runtime.engine.prompt import Prompt
from ovgenai.runtime.request.cancellation import CancelEvent, Cancelled

_STALLED_SECONDS = 1.0
"""A stream that nobody has read for this long gives its KV cache to a request that waits for room."""
_POLL_SECONDS = 0.05
"""Nothing announces that a caller's own event was set, and on Windows only a timed wait notices Ctrl-C."""
_ENCODING_TURN_SECONDS = 10.0
"""Media are encoded in the order of arrival, but after this long a request lets the later ones pass."""
_WORTH_SHARING = 64
"""A prompt waits for another's prefill only to share at least this many tokens."""

T = TypeVar("T")


class Encode:
    """The work will next encode a piece of media. Until it yields again, it must leave the engine alone."""


@dataclass(frozen=True)
class Admit:
    """The work will next open a sequence. It does so late, when more of the prompt may be cached."""

    prompt: Prompt


@dataclass(slots=True)
class Compute:
    """The work needs the next logits of all its open sequences.

    A streamed job's reader gets `output` meanwhile, and the work goes on only when the reader asks for more. So the
    reader can end an answer at any token, and yet its handling of one token overlaps with the next step.
    """

    sequences: list[Sequence]
    output: Any = None
    seconds: float = 0.0
    """The duration of the steps that it took part in."""


Need: TypeAlias = Encode | Admit | Compute
Work: TypeAlias = Generator[Need, None, T]


class Job(Generic[T]):
    """A submitted request. Its caller uses the methods; the other attributes are the driver's."""

    def __init__(self, work: Work[T], cancel: CancelEvent, is_streamed: bool, scheduler: "Scheduler") -> None:
        self.work = work
        self.cancel = cancel
        self.is_streamed = is_streamed
        self.outcome: Future[T] = _pending()
        self.next_output: Future[Any] = _pending()
        """The reader's next output, or None at the end."""
        self.is_unread = False
        """Whether the reader has yet to come back after its last output."""
        self.unread_since = 0.0
        self.need: Need | None = None
        self.sequences: list[Sequence] = []
        self.behind: list[Sequence] = []
        """Those of `sequences` that the next step computes."""
        self.is_preempted = False
        self.is_encoding_aside = False
        self.encoding_seconds = 0.0
        self._scheduler = scheduler
        self._has_read = False

    def result(self) -> T:
        try:
            return waited(self.outcome)
        finally:
            self.close()

    def read(self) -> Future[Any]:
        """Let the work go on. Returns the future of its next output, which is None at the end."""
        if not self._has_read:
            self._has_read = True
            return self.next_output
        self.next_output = _pending()
        if self.outcome.done():
            return _finished()
        self.is_unread = False
        self._scheduler.wake()
        return self.next_output

    def outputs(self) -> Iterator[Any]:
        while (output := waited(self.read())) is not None:
            yield output

    def abandon(self) -> None:
        """Cancel the work, if it has not ended."""
        if not self.outcome.done():
            self.cancel.set()
            self._scheduler.wake()

    def close(self) -> None:
        """Cancel the work, and wait until it has freed what it holds."""
        self.abandon()
        if not self._scheduler.is_driving():  # the collector may close a dropped stream on any thread
            while not wait([self.outcome], _POLL_SECONDS).done:
                pass


def waited(future: Future[T]) -> T:
    while True:
        try:
            future.exception(_POLL_SECONDS)
        except TimeoutError:
            continue
        return future.result()


def _pending() -> Future[Any]:
    """A future that only the driver can end."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _finished() -> Future[Any]:
    future = _pending()
    future.set_result(None)
    return future


class Scheduler:
    """Its thread starts with the first job and sleeps while there is none. It does not keep the engine alive."""

    def __init__(self, engine: Engine) -> None:
        self._engine: Engine = weakref.proxy(engine)
        self._limits = engine.backend.limits
        self._submitted: deque[Job[Any]] = deque()
        self._jobs: list[Job[Any]] = []
        """The oldest first."""
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        """Not an event, since the collector may have to wake the driver from the driver's own thread."""
        self._can_batch = engine.backend.can_batch
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._next_encoding = 0.0
        self._is_closed = False
        weakref.finalize(engine, self._close)

    def submit(self, work: Work[T], cancel: CancelEvent, *, is_streamed: bool = False) -> Job[T]:
        """Once `cancel` is set, `Cancelled` is raised in the work."""
        job = Job(work, cancel, is_streamed, self)
        with self._starting:
            self._is_closed = False
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._drive, name="ovgenai-scheduler", daemon=True)
                self._thread.start()
        self._submitted.append(job)
        self.wake()
        return job

    def map(
        self,
        works: Iterable[Work[T]],
        cancel: threading.Event | None = None,
        *,
        at_once: int | None = None,
        on_wait: Callable[[], object] | None = None,
    ) -> Generator[T, None, None]:
        """The results in order. Works are drawn as room comes free, and those left running at the end are cancelled."""
        works = iter(works)
        at_once = min(at_once or self._limits.requests_at_once, self._limits.requests_at_once)
        own_cancel = CancelEvent(cancel)
        jobs: deque[Job[T]] = deque()
        try:
            while True:
                running = [job.outcome for job in jobs if not job.outcome.done()]
                room = min(at_once - len(running), 4 * at_once - len(jobs))
                for work in list(islice(works, room)):
                    jobs.append(self.submit(work, own_cancel))
                    running.append(jobs[-1].outcome)
                if not jobs:
                    return
                if not jobs[0].outcome.done():
                    wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                if on_wait:
                    on_wait()
                while jobs and jobs[0].outcome.done():
                    yield jobs.popleft().outcome.result()
        finally:
            for job in jobs:
                job.close()

    def is_driving(self) -> bool:
        return threading.current_thread() is self._thread

    def wake(self) -> None:
        self._wake_ups.put(None)

    def _close(self) -> None:
        """End the thread once the engine is gone, or at exit, when no step may be left running in native code."""
        for job in [*self._submitted.copy(), *self._jobs]:
            job.close()
        self._is_closed = True
        self.wake()

    def _drive(self) -> None:
        while not self._is_closed:
            while not self._wake_ups.empty():
                self._wake_ups.get()
            if not self._round() and not self._is_closed:
                is_polling = any(not job.is_unread for job in self._jobs)
                with suppress(Empty):
                    self._wake_ups.get(timeout=_POLL_SECONDS if is_polling else None)

    def _round(self) -> bool:
        """Resume the jobs that can go on, take one step, and encode one piece of media. Returns whether any did."""
        while self._submitted:
            self._jobs.append(self._submitted.popleft())
        has_resumed = False
        for job in self._jobs:
            if not job.is_encoding_aside:
                has_resumed |= self._advance(job)
        self._jobs = [job for job in self._jobs if not job.outcome.done()]
        try:
            batch = self._schedule()
        except Exception as error:  # no caller may be left waiting for ever
            batch = []
            for job in self._jobs:
                if not job.is_encoding_aside:
                    self._resume(job, error)
        for group in [batch] if batch and self._can_batch else [[job] for job in batch]:
            self._step(group)
        has_encoded = self._encode(is_idle=not batch)
        return has_resumed or bool(batch) or has_encoded

    def _advance(self, job: Job[Any]) -> bool:
        """Resume the job for as long as it needs no step, as with accepted draft tokens. Returns whether it was."""
        has_resumed = False
        while not job.outcome.done():
            if job.need is not None and job.cancel.is_set():
                self._resume(job, Cancelled())
            elif job.need is None or (isinstance(job.need, Compute) and not (job.behind or job.is_unread)):
                self._resume(job)
            else:
                break
            has_resumed = True
        return has_resumed

    def _resume(self, job: Job[Any], error: BaseException | None = None) -> None:
        """Run the work up to its next need, or to its end."""
        if job.outcome.done():
            return
        job.behind = []
        try:
            job.need = job.work.throw(error) if error else next(job.work)
            if isinstance(job.need, Compute):
                job.sequences = job.need.sequences or job.sequences
                job.behind = self._engine.behind(job.need.sequences)
            else:
                job.sequences = []
                job.is_preempted = False
        except StopIteration as end:
            job.outcome.set_result(end.value)
        except BaseException as failure:
            job.work.close()
            job.outcome.set_exception(failure)
        if job.outcome.done():
            job.need = None
            job.sequences = []
            reading = job.next_output
            if not reading.done():
                reading.set_result(None)
        elif job.is_streamed and isinstance(job.need, Compute) and job.need.output is not None:
            job.is_unread = True
            job.unread_since = time.monotonic()
            job.next_output.set_result(job.need.output)

    def _schedule(self) -> list[Job[Any]]:
        """Every job that decodes, the oldest prefill, and then the shortest prefills that fit."""
        has_room = self._readmit()
        batch: list[Job[Any]] = []
        prefills: list[tuple[int, Job[Any]]] = []
        for job in self._jobs:
            if job.is_encoding_aside or job.is_preempted:
                continue
            if job.behind:
                tokens = len(job.behind[0]) - job.behind[0].num_computed_tokens
                if tokens == 1:
                    batch.append(job)
                else:
                    prefills.append((tokens, job))
            elif has_room and isinstance(job.need, Admit):
                prefills.append((len(job.need.prompt), job))
        if not prefills:
            return batch
        prefills[1:] = sorted(prefills[1:], key=lambda prefill: prefill[0])
        chunk = self._chunk()
        room = 2 * chunk
        for tokens, job in prefills:
            if min(tokens, chunk) > room:
                break
            if isinstance(job.need, Admit):
                if self._gains_by_waiting(job.need.prompt):
                    continue
                self._resume(job)
            if job.behind:
                batch.append(job)
                room -= min(len(job.behind[0]) - job.behind[0].num_computed_tokens, chunk)
        return batch

    def _chunk(self) -> int:
        """The most tokens of a prompt in one step. They are few while a stream's next token waits for the step."""
        if self._has_reader():
            return min(self._engine.prefill_chunk, self._limits.shared_chunk)
        return self._engine.prefill_chunk

    def _has_reader(self) -> bool:
        recently = time.monotonic() - _STALLED_SECONDS
        return any(job.unread_since and (not job.is_unread or job.unread_since > recently) for job in self._jobs)

    def _gains_by_waiting(self, prompt: Prompt) -> bool:
        """Whether the prefix that another prompt will leave in the cache saves more than half of the wait for it."""
        if not (self._can_batch and self._engine.prefix_cache.capacity):
            return False
        for job in self._jobs:
            if job.behind and not job.is_preempted and not job.behind[0].tokens:
                other = job.behind[0]
                gain = common_length(prompt.keys, other.prompt.keys) - other.num_cached_tokens
                if gain >= _WORTH_SHARING and 2 * gain >= len(other) - other.num_computed_tokens:
                    return True
        return False

    def _step(self, jobs: list[Job[Any]]) -> None:
        """A step that fails is taken again for each job alone, so that an error reaches only the job that caused it."""
        jobs = [job for job in jobs if job.behind and not job.is_preempted]
        if not jobs:
            return
        start = time.perf_counter()
        failure = None
        try:
            self._engine.step([sequence for job in jobs for sequence in job.behind], self._chunk())
            seconds = time.perf_counter() - start
            for job in jobs:
                assert isinstance(job.need, Compute)
                job.need.seconds += seconds
                job.behind = self._engine.behind(job.sequences)
        except Preempted:
            holders = self._holders()
            self._preempt(next(filter(_is_stalled, holders), holders[-1]))
        except BaseException as error:
            failure = error
        if failure and len(jobs) == 1:
            self._resume(jobs[0], failure)
        elif failure:
            failure = None  # its traceback holds the graph that failed
            for job in jobs:
                self._step([job])

    def _holders(self) -> list[Job[Any]]:
        """The jobs that may have a KV cache, the oldest first."""
        return [job for job in self._jobs if job.sequences and not job.is_preempted]

    def _preempt(self, job: Job[Any]) -> None:
        self._engine.preempt(job.sequences)
        job.is_preempted = True
        if job.behind:
            job.behind = self._engine.behind(job.sequences)

    def _readmit(self) -> bool:
        """Let preempted jobs go on, the oldest first, as far as they fit. Returns whether none is left waiting."""
        for job in self._jobs:
            if not (job.is_preempted and job.behind and not job.is_unread):
                continue
            try:
                while not self._engine.has_room(job.sequences):
                    stalled = next(filter(_is_stalled, self._holders()), None)
                    if stalled is None:
                        return False
                    self._preempt(stalled)
            except InferenceError as error:
                self._resume(job, error)
            job.is_preempted = False
            return False  # its first step takes its blocks
        return True

    def _encode(self, *, is_idle: bool) -> bool:
        """Encode one piece of media. The steps then get as much time as the piece took. Returns whether any waits.

        A piece may be a whole picture, which takes seconds. So while a stream is read, it is encoded beside the steps.
        """
        waiting = [job for job in self._jobs if isinstance(job.need, Encode) or job.is_encoding_aside]
        if not waiting or any(job.is_encoding_aside for job in waiting):
            return False
        job = min(waiting, key=lambda job: job.encoding_seconds // _ENCODING_TURN_SECONDS)
        if self._has_reader():
            job.is_encoding_aside = True
            threading.Thread(target=self._encode_piece, args=(job,), name="ovgenai-encoder", daemon=True).start()
        elif is_idle or time.monotonic() >= self._next_encoding:
            self._encode_piece(job)
        return True

    def _encode_piece(self, job: Job[Any]) -> None:
        start = time.monotonic()
        self._resume(job)
        seconds = time.monotonic() - start
        job.encoding_seconds += seconds
        self._next_encoding = start + 2 * seconds
        job.is_encoding_aside = False
        self.wake()


def _is_stalled(job: Job[Any]) -> bool:
    return job.is_unread and time.monotonic() - job.unread_since > _STALLED_SECONDS
