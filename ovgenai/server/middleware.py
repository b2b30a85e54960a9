"""Middleware: turns away what is not meant for this server before its body is read, and logs each request."""

import ipaddress
import logging
import re
import secrets
import time
from contextlib import suppress
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ovgenai.server.errors import error_response
from ovgenai.server.files import UPLOAD_ROUTES
from ovgenai.server.policy import Policy

_WITHOUT_KEY = re.compile(r"/(health|page/[\w.]+)?")


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size, scope["path"])
            return message

        try:
            if scope["type"] == "http":
                self._check(scope["path"], Headers(scope=scope))
        except HTTPException as error:
            await error_response(error, scope["path"])(scope, receive, send)
        else:
            await self._app(scope, counted, send)

    def _check(self, path: str, headers: Headers) -> None:
        """A foreign page can reach loopback through a name that it controls, or by posting a form."""
        host = headers.get("host", "")
        key = self._policy.api_key
        if not self._is_ours(host):
            raise HTTPException(403, f"This server does not go by the name {host!r}. Add it with --allow-host.")
        origin = headers.get("origin", f"://{host}").lower()
        if origin.partition("://")[2] != host.lower() and not {origin, "*"} & set(self._policy.origins):
            raise HTTPException(403, "Requests from the pages of other sites are refused. Add one with --allow-origin.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        offered = (given if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        is_right = any(secrets.compare_digest(each.encode("latin-1"), (key or "").encode()) for each in offered)
        if key and not is_right and not _WITHOUT_KEY.fullmatch(path):
            raise HTTPException(401, "The API key is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "")
        if length.isdecimal():
            self._check_size(int(length), path)

    def _is_ours(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if name in ("localhost", *map(str.lower, self._policy.hosts)):
                return "@" not in host
            return (ipaddress.ip_address(name).is_loopback or self._policy.is_public) and "@" not in host
        return False

    def _check_size(self, size: int, path: str) -> None:
        name, most = ("file", self._policy.max_upload) if path in UPLOAD_ROUTES else ("body", self._policy.max_body)
        if size > most:
            raise HTTPException(413, f"The {name} is larger than {most >> 20} MiB, which is the limit.")


NOTES = "ovgenai.notes"
"""The key in the scope of what the route has to add, such as its model."""
log = logging.getLogger("ovgenai.server.requests")


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        status = 500
        notes = scope.setdefault(NOTES, {})

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                client = (scope.get("client") or ["-"])[0]
                seconds = time.perf_counter() - start
                more = "".join(f" {key}={value}" for key, value in dict(notes).items())
                log.info(
                    "%s %s %s %d %.2fs%s", client, scope["method"], quote(scope["path"][:200]), status, seconds, more
                )
