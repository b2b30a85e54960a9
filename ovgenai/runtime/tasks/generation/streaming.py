"""Streaming: hands an answer to its caller as it comes, through a streamer or as an iterator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum
from typing import Any, Self, TypeAlias

from ovgenai.errors import InputError, unknown_option
from ovgenai.runtime.request.asynchronous import AsyncIterable
from ovgenai.runtime.request.results import DecodedResults, Delta
from ovgenai.runtime.tasks.generation.request import Request, Step
from ovgenai.runtime.text.text_tokenizer import IncrementalDetokenizer
from ovgenai.runtime.text.tokenizer import Tokenizer

_PROMPTS_AT_ONCE = 16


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


def run(request: Request, streamer: Streamer | None) -> DecodedResults:
    if streamer is not None:
        if not isinstance(streamer, StreamerBase) and not callable(streamer):
            raise InputError(f"streamer is a {type(streamer).__name__}; use a function or an ovgenai.StreamerBase.")
        _check_single(request)
    with closing(request.steps()) as steps:
        for step in steps:
            status = status_of(_send(streamer, step))
            if status is StreamingStatus.CANCEL:
                request.cancelled = True
            elif status is not StreamingStatus.RUNNING:
                request.stopped = True
    if isinstance(streamer, StreamerBase):
        streamer.end()
    assert request.result is not None
    return request.result


def run_together(requests: list[Request]) -> list[DecodedResults]:
    """On a thread each, so that continuous batching joins their steps."""
    can_batch = requests[0].model.engine.backend.can_batch
    with ThreadPoolExecutor(_PROMPTS_AT_ONCE if can_batch else 1) as threads:
        try:
            return list(threads.map(lambda request: run(request, None), requests))
        finally:  # after an error or Ctrl-C, the others need not finish
            for request in requests:
                request.cancelled = True


def _send(streamer: Streamer | None, step: Step) -> object:
    if isinstance(streamer, StreamerBase):
        return streamer.write(step.tokens[0]) if step.tokens else None
    return streamer(step.text) if streamer and step.text else None


class Stream(AsyncIterable[str]):
    """An answer's text in pieces. Leaving it early, by `close` or by dropping it, frees what it holds."""

    def __init__(self, request: Request) -> None:
        _check_single(request)
        self._request, self._steps = request, request.steps()

    @property
    def result(self) -> DecodedResults | None:
        """Set once the last piece has been read."""
        return self._request.result

    def __next__(self) -> str:
        while not (text := next(self._steps).text):
            pass
        return text

    def deltas(self) -> Iterator[Delta]:
        """In place of the text: its reasoning and its content apart. Tool calls come with the `result`."""
        for step in self._steps:
            yield from step.deltas

    def cancel(self) -> None:
        """End the iteration after the current step. Any thread may call it."""
        self._request.cancelled = True

    def close(self) -> None:
        self._steps.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
