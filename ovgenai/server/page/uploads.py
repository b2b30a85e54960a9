"""Large files that the page sends once and then names, since a chat of photos or a scanned PDF outgrows a body."""

import asyncio
import io
import secrets

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

ROUTE = "/v1/attachments"
SCHEME = "upload:"
_KEPT_SECONDS = 600
_ARRIVAL_SECONDS = 120


class Uploads:
    """Uploads live in memory under names that cannot be guessed. The page sends one again when it is gone."""

    def __init__(self, room: int) -> None:
        """`room` is the bytes of all uploads together, those that are still arriving included."""
        self._room = room
        self._arriving = 0
        self._kept: dict[str, bytes] = {}

    async def add(self, request: Request) -> dict[str, str]:
        """Keep the request's body, and answer with the URL that stands for it."""
        url = SCHEME + secrets.token_urlsafe()
        try:
            self._kept[url] = await asyncio.wait_for(self._receive(request), _ARRIVAL_SECONDS)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The file did not arrive within {_ARRIVAL_SECONDS} s.") from None
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._kept.pop, url, None)
        return {"url": url}

    def read(self, url: str, where: str) -> bytes:
        data = self._kept.get(url)
        if data is None:
            raise HTTPException(410, f"The server no longer has {where}. Send it again.")
        return data

    async def _receive(self, request: Request) -> bytes:
        file = io.BytesIO()
        try:
            async for block in request.stream():
                self._arriving += file.write(block)
                self._make_room()
            return file.getvalue()
        finally:
            self._arriving -= file.tell()

    def _make_room(self) -> None:
        """The oldest upload goes first. Each counts as at least a thousandth of the room, which bounds their number."""
        if self._arriving > self._room:
            raise HTTPException(429, "Too many files are arriving. Try again shortly.", {"Retry-After": "1"})
        while self._arriving + sum(max(len(data), self._room // 1000) for data in self._kept.values()) > self._room:
            del self._kept[next(iter(self._kept))]
