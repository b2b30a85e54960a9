"""Files that a client sends once and then names: the page's attachments, and Mistral's and OpenAI's /v1/files."""

import asyncio
import io
import secrets
import time
from typing import Any, NamedTuple

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ovgenai.server.bodies import FILE_NAME, read_form

UPLOAD_ROUTES = ("/v1/attachments", "/v1/files")
SCHEME = "upload:"
_KEPT_SECONDS = 600
_ARRIVAL_SECONDS = 120


class Upload(NamedTuple):
    content: bytes
    name: str
    created: int


class Uploads:
    """Uploads live in memory under names that cannot be guessed. A client sends one again when it is gone."""

    def __init__(self, room: int) -> None:
        """`room` is the bytes of all uploads together, those that are still arriving included."""
        self._room = room
        self._arriving = 0
        self._kept: dict[str, Upload] = {}

    async def receive(self, request: Request) -> bytes:
        try:
            return await asyncio.wait_for(self._receive(request), _ARRIVAL_SECONDS)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The file did not arrive within {_ARRIVAL_SECONDS} s.") from None

    def keep(self, content: bytes, name: str = "") -> str:
        """Returns the upload's id, which after `SCHEME` is its URL."""
        key = secrets.token_urlsafe()
        self._kept[key] = Upload(content, name, int(time.time()))
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self.drop, key)
        return key

    def get(self, key: str, where: str, status: int = 410) -> Upload:
        upload = self._kept.get(key.removeprefix(SCHEME))
        if upload is None:
            raise HTTPException(status, f"The server no longer has {where}. Send it again.")
        return upload

    def drop(self, key: str) -> None:
        self._kept.pop(key, None)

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
        while (
            self._arriving + sum(max(len(each.content), self._room // 1000) for each in self._kept.values())
            > self._room
        ):
            del self._kept[next(iter(self._kept))]


def add_routes(app: FastAPI, uploads: Uploads) -> None:
    """No route lists the files, since only its id keeps one client's file from another."""

    def described(key: str) -> dict[str, Any]:
        content, name, created = uploads.get(key, "that file", 404)
        fields = {"id": key, "object": "file", "bytes": len(content), "created_at": created, "filename": name}
        kinds = {"purpose": "ocr", "sample_type": "ocr_input", "source": "upload", "deleted": False}
        return fields | kinds | {"expires_at": created + _KEPT_SECONDS}

    @app.post("/v1/attachments")
    async def attach(request: Request) -> dict[str, str]:
        return {"url": SCHEME + uploads.keep(await uploads.receive(request))}

    @app.post("/v1/files")
    async def upload(request: Request) -> dict[str, Any]:
        body = await uploads.receive(request)

        async def again() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        fields = await read_form(Request(request.scope, again))
        if not isinstance(fields.get("file"), bytes):
            raise HTTPException(400, "file is missing. Send it as multipart/form-data.")
        return described(uploads.keep(fields["file"], str(fields[FILE_NAME])[:255]))

    @app.get("/v1/files/{key}")
    async def retrieve(key: str) -> dict[str, Any]:
        return described(key)

    @app.get("/v1/files/{key}/url")
    async def url(key: str) -> dict[str, str]:
        return {"url": SCHEME + described(key)["id"]}

    @app.get("/v1/files/{key}/content")
    async def content(key: str) -> Response:
        headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
        return Response(uploads.get(key, "that file", 404).content, 200, headers, "application/octet-stream")

    @app.delete("/v1/files/{key}")
    async def delete(key: str) -> dict[str, Any]:
        uploads.drop(described(key)["id"])
        return {"id": key, "object": "file", "deleted": True}
