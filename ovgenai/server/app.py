"""The FastAPI application and its routes."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest
from starlette.exceptions import HTTPException

from ovgenai.pipelines.base import Pipeline
from ovgenai.server import audio, generating, scoring
from ovgenai.server.errors import error_response
from ovgenai.server.guard import Guard
from ovgenai.server.policy import Policy
from ovgenai.server.service import Service
from ovgenai.server.work import Workers

_ROUTES: dict[str, tuple[Callable[[Request], Awaitable[Any]], Callable[..., Any]]] = {
    "chat/completions": (Request.body, generating.chat),
    "completions": (Request.body, generating.completions),
    "embeddings": (Request.body, scoring.embeddings),
    "rerank": (Request.body, scoring.rerank),
    "rank": (Request.body, scoring.rank),
    "systemone": (Request.body, scoring.systemone),
    "audio/transcriptions": (audio.read_form, audio.transcriptions),
    "audio/translations": (audio.read_form, audio.translations),
    "audio/speech": (Request.body, audio.speech),
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


def create_app(pipelines: Mapping[str, Any], policy: Policy | None = None) -> FastAPI:
    """An ASGI application that serves `pipelines` by name."""
    service, started = Service(pipelines, policy or Policy()), int(time.time())
    app, workers = FastAPI(openapi_url=None), Workers(service.policy)
    app.add_middleware(Guard, policy=service.policy)
    app.add_exception_handler(HTTPException, lambda _, error: error_response(error))
    admitted = Gauge("ovgenai_requests_in_flight", "Uploading, waiting or running", registry=service.registry)
    admitted.set_function(lambda: workers.admitted)

    def add_route(route: str) -> None:
        read, work = _ROUTES[route]

        @app.post(f"/v1/{route}")
        async def answer(request: Request) -> Response:
            try:
                response = await workers.answer(request, read, partial(work, service))
            except HTTPException as error:
                response = error_response(error)
            service.requests.labels(route, response.status_code).inc()
            return response

    for route in _ROUTES:
        add_route(route)

    def card(name: str, pipeline: object) -> dict[str, Any]:
        chats = isinstance(pipeline, Pipeline)
        return {"id": name, "object": "model", "created": started, "owned_by": "ovgenai", "chat": chats}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card(*pair) for pair in service.pipelines.items()]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        return card(*service.model(name, object))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/")
    async def page() -> Response:
        return _asset("page.html", "text/html")

    @app.get("/page.js")
    async def script() -> Response:
        return _asset("page.js", "text/javascript")

    return app


def _asset(name: str, media_type: str) -> Response:
    content = files(__package__).joinpath(name).read_bytes()
    return Response(content, 200, {"Content-Security-Policy": _PAGE_POLICY}, media_type)
