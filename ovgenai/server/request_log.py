"""Middleware that logs one line for each request, with none of its content."""

import logging
import time
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

NOTES = "ovgenai.notes"
"""The key in the scope of what the route has to add, such as its model."""
log = logging.getLogger("ovgenai.server.requests")


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status, notes = time.perf_counter(), 500, scope.setdefault(NOTES, {})

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                client, seconds = (scope.get("client") or ["-"])[0], time.perf_counter() - start
                more = "".join(f" {key}={value}" for key, value in dict(notes).items())
                log.info(
                    "%s %s %s %d %.2fs%s", client, scope["method"], quote(scope["path"][:200]), status, seconds, more
                )
