"""Runs each request on a thread, a bounded number at once, and cancels it when its client leaves."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ovgenai.server.errors import describe, error_response
from ovgenai.server.policy import Policy
from ovgenai.server.service import Call

EVENTS = "text/event-stream"
DONE = b"data: [DONE]\n\n"
_UPLOAD_SECONDS = 120
_LEFT = 499


@dataclass(frozen=True)
class Streamed:
    media_type: str
    pieces: Iterator[bytes]


Reply: TypeAlias = Response | Streamed


def event(value: dict[str, Any]) -> bytes:
    """A server-sent event. One that has a type is named by it."""
    name = f"event: {value['type']}\n" if "type" in value else ""
    return f"{name}data: {json.dumps(value)}\n\n".encode()


class _Answering:
    """What a thread sends to the event loop: a reply, then any pieces, then None."""

    def __init__(self, call: Call) -> None:
        self._call, self.cancel, self._loop = call, call.cancel, asyncio.get_running_loop()
        self.sent: asyncio.Queue[Any] = asyncio.Queue()

    def run(self, work: Callable[[Call], Reply]) -> None:
        reply: Reply | None = None
        try:
            with self._call.running():
                if not self.cancel.is_set():
                    self._send(reply := work(self._call))
                    for piece in reply.pieces if isinstance(reply, Streamed) else ():
                        self._send(piece)
        except Exception as error:
            if not isinstance(reply, Streamed):
                self._send(error_response(error, self._call.path))
            else:  # the status has gone out; only events can still say what happened
                self._send(event(describe(error, self._call.path)[1]) if reply.media_type == EVENTS else error)
        finally:
            self._send(None)

    async def pieces(self) -> AsyncIterator[bytes]:
        while (piece := await self.sent.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    def _send(self, item: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.sent.put_nowait, item)


class _Stream(StreamingResponse):
    def __init__(self, answering: _Answering, media_type: str) -> None:
        super().__init__(answering.pieces(), media_type=media_type, headers={"Cache-Control": "no-cache"})
        self._answering = answering

    async def __call__(self, *arguments: Any) -> None:
        try:
            await super().__call__(*arguments)
        finally:
            self._answering.cancel.set()


class Workers:
    def __init__(self, policy: Policy) -> None:
        self._threads = ThreadPoolExecutor(policy.max_running, "ovgenai-request")
        self._most = policy.max_running + policy.max_queue
        self.admitted = 0
        """Requests that are uploading, waiting or running. Only the event loop changes it."""

    async def answer(
        self, request: Request, call: Call, read: Callable[[Request], Awaitable[Any]], work: Callable[[Call], Reply]
    ) -> Response:
        if self.admitted >= self._most:
            raise HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self.admitted += 1
        try:
            call.body = await asyncio.wait_for(read(request), _UPLOAD_SECONDS)
        except BaseException as error:
            self._leave()
            if isinstance(error, TimeoutError | ClientDisconnect):
                raise HTTPException(408, f"The body did not arrive within {_UPLOAD_SECONDS} s.") from None
            raise
        answering = _Answering(call)
        running = self._threads.submit(answering.run, work)
        asyncio.wrap_future(running).add_done_callback(self._leave)
        waits = reply, _ = asyncio.ensure_future(answering.sent.get()), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)  # all that can still come is a disconnect
        finally:
            if not reply.done():
                answering.cancel.set()
            result = reply.result() if reply.done() else Response(status_code=_LEFT)
            for wait in waits:
                wait.cancel()
        return _Stream(answering, result.media_type) if isinstance(result, Streamed) else result

    def _leave(self, *_: object) -> None:
        self.admitted -= 1
