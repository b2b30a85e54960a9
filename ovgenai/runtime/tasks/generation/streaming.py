"""Runs generation requests through the scheduler: to their results, to a streamer, or as an iterator."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Self, TypeAlias

from ovgenai.errors import InputError, unknown_option
from ovgenai.runtime.engine.scheduler import Job, waited
from ovgenai.runtime.request.cancellation import awaited, in_thread
from ovgenai.runtime.request.results import DecodedResults, Delta, joined
from ovgenai.runtime.tasks.generation.request import Request, Step
from ovgenai.runtime.text.text_tokenizer import IncrementalDetokenizer
from ovgenai.runtime.text.tokenizer import Tokenizer


class StreamingStatus(Enum):
    RUNNING = 0
    STOP = 1
    """The answer ends here, and stays in the chat."""
    CANCEL = 2
    """The answer ends here, and leaves the chat with its prompt."""
    TOOL_CALL_STOP = 3


class StreamerBase:
    """Subclass it to receive token ids."""

    def write(self, token: int | Sequence[int]) -> StreamingStatus | bool | None:
        raise NotImplementedError

    def end(self) -> None:
        """Called after the last token."""


TextCallback: TypeAlias = Callable[[str], StreamingStatus | bool | None]
Streamer: TypeAlias = TextCallback | StreamerBase


class TextStreamer(StreamerBase):
    """Decodes tokens and calls `callback` with whole characters."""

    def __init__(
        self, tokenizer: Tokenizer, callback: TextCallback, detokenization_params: Mapping[str, Any] | None = None
    ) -> None:
        params = dict(detokenization_params or {})
        skips = params.pop("skip_special_tokens", True)
        self._detokenizer = IncrementalDetokenizer(tokenizer._chat.text, skip_special_tokens=skips)
        self._callback = callback
        for name in params:
            raise unknown_option(name, ["skip_special_tokens"])

    def write(self, token: int | Sequence[int]) -> StreamingStatus:
        text = "".join(map(self._detokenizer.add, token if isinstance(token, Sequence) else [token]))
        return status_of(self._callback(text) if text else None)

    def end(self) -> None:
        if text := self._detokenizer.end():
            self._callback(text)


def status_of(returned: object) -> StreamingStatus:
    """Only True and a status count, so that `sys.stdout.write`, which returns a number, is a valid streamer."""
    if isinstance(returned, StreamingStatus):
        return returned
    return StreamingStatus.STOP if returned is True else StreamingStatus.RUNNING


def _check_single(request: Request) -> None:
    if not request.config.has_one_sequence():
        raise InputError("Only a single answer can be streamed. Drop the streamer, or the beams and extra sequences.")


def submit(request: Request, *, is_streamed: bool = False) -> Job[DecodedResults]:
    return request.model.scheduler.submit(request.work(is_streamed), request.cancel, is_streamed=is_streamed)


def run(request: Request, streamer: Streamer | None) -> DecodedResults:
    """The streamer is called on this thread."""
    if streamer is None:
        return submit(request).result()
    if not isinstance(streamer, StreamerBase) and not callable(streamer):
        raise InputError(f"streamer is a {type(streamer).__name__}; use a function or an ovgenai.StreamerBase.")
    _check_single(request)
    with closing(submit(request, is_streamed=True)) as job:
        for step in job.outputs():
            status = status_of(_send(streamer, step))
            if status is StreamingStatus.CANCEL:
                request.cancel.set()
            elif status is not StreamingStatus.RUNNING:
                request.is_stopped = True
    if isinstance(streamer, StreamerBase):
        streamer.end()
    return job.result()


def run_together(requests: list[Request]) -> list[DecodedResults]:
    """The requests are of one model, and the first one's `cancel` ends them all."""
    first = requests[0]
    return list(first.model.scheduler.map((request.work() for request in requests), first.cancel))


@dataclass(frozen=True)
class Generation:
    """One call of `generate`, checked and planned."""

    requests: list[Request]
    streamer: Streamer | None = None
    shape: Callable[[DecodedResults], Any] = lambda result: result
    """Gives the result the form that the call returns."""

    def run(self) -> Any:
        if len(self.requests) > 1:
            return self.shape(joined(run_together(self.requests)))
        return self.shape(run(self.requests[0], self.streamer))

    async def run_async(self) -> Any:
        """A streamer may block, so it gets a thread, as does the feeding of a list. Other requests need none."""
        if self.streamer is not None or len(self.requests) > 1:
            return await in_thread(self.run, self.requests[0].cancel.set)
        job = submit(self.requests[0])
        return self.shape(await awaited(job.outcome, job.abandon))


def _send(streamer: Streamer, step: Step) -> object:
    if isinstance(streamer, StreamerBase):
        return streamer.write(step.tokens[0]) if step.tokens else None
    return streamer(step.text) if step.text else None


class Stream:
    """An answer's text in pieces. Leaving it early, by `close` or by dropping it, frees what it holds."""

    def __init__(self, request: Request) -> None:
        _check_single(request)
        self._request = request
        self._is_closed = False

    @cached_property
    def _job(self) -> Job[DecodedResults]:
        """The request is submitted when the first piece is asked for."""
        job = submit(self._request, is_streamed=True)
        weakref.finalize(self, job.abandon)
        return job

    @property
    def result(self) -> DecodedResults | None:
        """Set once the last piece has been read."""
        return self._request.result

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while step := self._next_step():
            if step.text:
                return step.text
        raise StopIteration

    async def __aiter__(self) -> AsyncIterator[str]:
        while not self._is_closed:
            step = self._checked(await awaited(self._job.read(), self._job.abandon, self._job.outcome))
            if step and step.text:
                yield step.text

    def deltas(self) -> Iterator[Delta]:
        """In place of the text: its reasoning and its content apart. Tool calls come with the `result`."""
        while step := self._next_step():
            yield from step.deltas

    def cancel(self) -> None:
        """End the iteration after the current step. Any thread may call it."""
        self._request.cancel.set()

    def close(self) -> None:
        self._is_closed = True
        if "_job" in vars(self):
            self._job.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_step(self) -> Step | None:
        if self._is_closed:
            return None
        try:
            return self._checked(waited(self._job.read()))
        except KeyboardInterrupt:
            self.close()
            raise

    def _checked(self, step: Step | None) -> Step | None:
        """At the end, raise what the request raised."""
        if step is None:
            self._is_closed = True
            self._job.result()
        return step
