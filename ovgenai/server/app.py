"""The FastAPI application and its routes."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest
from starlette.exceptions import HTTPException

from ovgenai.server import audio, documents, files, page, scoring
from ovgenai.server.bodies import read_form
from ovgenai.server.dialects import anthropic, completions, ocr, responses
from ovgenai.server.errors import error_response
from ovgenai.server.middleware import NOTES, Guard, RequestLog
from ovgenai.server.models import Models, ServedModel
from ovgenai.server.policy import Policy
from ovgenai.server.service import Call, Service
from ovgenai.server.work import Reply, Workers

_ROUTES: dict[str, tuple[Callable[[Request], Awaitable[Any]], Callable[[Call], Reply]]] = {
    "/v1/chat/completions": (Request.body, completions.create_chat),
    "/v1/completions": (Request.body, completions.create_completion),
    "/v1/responses": (Request.body, responses.create),
    "/v1/messages": (Request.body, anthropic.create),
    "/v1/messages/count_tokens": (Request.body, anthropic.count_tokens),
    "/v1/parse": (documents.read_body, documents.parse),
    "/v1/ocr": (Request.body, ocr.create),
    "/v1/preview": (Request.body, documents.preview),
    "/v1/embeddings": (Request.body, scoring.embeddings),
    "/v1/rerank": (Request.body, scoring.rerank),
    "/v2/rerank": (Request.body, scoring.rerank),
    "/v1/rank": (Request.body, scoring.rank),
    "/v1/systemone": (Request.body, scoring.systemone),
    "/v1/audio/transcriptions": (read_form, audio.transcriptions),
    "/v1/audio/translations": (read_form, audio.translations),
    "/v1/audio/speech": (Request.body, audio.speech),
}


def create_app(pipelines: Mapping[str, Any], policy: Policy | None = None) -> FastAPI:
    """An ASGI application that serves `pipelines` by name."""
    served = [ServedModel.of(name, pipeline) for name, pipeline in pipelines.items()]
    return app_for(Models(lambda: served), policy or Policy())


def app_for(models: Models, policy: Policy) -> FastAPI:
    service = Service(models, policy)
    started = int(time.time())
    app = FastAPI(openapi_url=None)
    workers = Workers(service.policy)
    app.add_middleware(Guard, policy=service.policy)
    if origins := service.policy.origins:  # around the guard: a preflight has no key, and a refusal must be readable
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"]
        )
    app.add_middleware(RequestLog)
    app.add_exception_handler(HTTPException, lambda request, error: error_response(error, request.scope["path"]))
    admitted = Gauge("ovgenai_requests_in_flight", "Uploading, waiting or running", registry=service.registry)
    admitted.set_function(lambda: workers.admitted)

    def add_route(path: str) -> None:
        read, work = _ROUTES[path]

        @app.post(path)
        async def answer(request: Request) -> Response:
            call = Call(service, path, request.scope[NOTES])
            try:
                response = await workers.answer(request, call, read, work)
            except HTTPException as error:
                response = error_response(error, call.path)
            service.requests.labels(path.removeprefix("/v1/"), response.status_code).inc()
            return response

    for path in _ROUTES:
        add_route(path)

    def card(served: ServedModel) -> dict[str, Any]:
        return {"id": served.name, "object": "model", "created": started, "owned_by": "ovgenai"} | served.card

    @app.get("/v1/models")
    def cards() -> dict[str, Any]:
        return {"object": "list", "data": list(map(card, models.all()))}

    @app.get("/v1/models/{name:path}")
    def one_card(name: str) -> dict[str, Any]:
        found = models.named(name)
        if not found:
            raise HTTPException(404, f"There is no model {name!r}. GET /v1/models lists them.")
        return card(found[0])

    @app.get("/health")
    def health() -> Response:
        """The server's health. It is not ready before the models that it was started with are."""
        offered = models.all()
        starting = [each.name for each in offered if not each.owner.is_known.is_set()]
        loading = starting + [each.name for each in offered if each.is_loading]
        body = {"status": "loading" if starting else "ok"} | ({"loading": loading} if loading else {})
        return JSONResponse(body, 503 if starting else 200)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    files.add_routes(app, service.uploads)
    page.add_routes(app)
    return app
