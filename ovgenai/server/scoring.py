"""/v1/embeddings, /v1/rerank, /v1/rank and /v1/systemone."""

import base64
import threading
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ovgenai.errors import InputError
from ovgenai.pipelines import internal
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline, sigmoid
from ovgenai.pipelines.sessions import DecisionSession, RankingSession
from ovgenai.runtime.tasks.scoring.requests import read_request
from ovgenai.server.service import Body, Service
from ovgenai.server.work import Reply

_MOST_TEXTS, _BETWEEN_CHECKS = 2048, 128


class _Embedding(Body):
    input: str | Annotated[list[str], Field(min_length=1, max_length=_MOST_TEXTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class _Document(BaseModel):
    text: str


class _Reranking(Body):
    query: str
    documents: list[str | _Document] = Field(min_length=1, max_length=_MOST_TEXTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False


def _while_wanted(texts: list[str], cancel: threading.Event) -> Iterator[list[str]]:
    for start in range(0, len(texts), _BETWEEN_CHECKS):
        if cancel.is_set():
            raise InputError("The client left.")
        yield texts[start : start + _BETWEEN_CHECKS]


def embeddings(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    form = service.read(_Embedding, body)
    name, pipeline = service.model(form.model, TextEmbeddingPipeline)
    texts = [form.input] if isinstance(form.input, str) else form.input
    vectors: list[Any] = [vector for part in _while_wanted(texts, cancel) for vector in pipeline.embed_documents(part)]
    if form.dimensions not in (None, len(vectors[0])):
        raise InputError(
            f"dimensions is {form.dimensions}, but this model's vectors have {len(vectors[0])}. Leave it out."
        )
    if form.encoding_format == "base64":
        vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), internal.count_tokens(pipeline, texts))
    return JSONResponse({"object": "list", "model": name, "data": data, "usage": usage})


def rerank(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    form = service.read(_Reranking, body)
    name, pipeline = service.model(form.model, TextRerankPipeline)
    texts = [each if isinstance(each, str) else each.text for each in form.documents]
    parts = _while_wanted(texts, cancel)
    logits = np.concatenate([internal.rerank_logits(pipeline, form.query, part) for part in parts])
    results = [
        {"index": index, "relevance_score": float(sigmoid(logits[index]))}
        | ({"document": {"text": texts[index]}} if form.return_documents else {})
        for index in np.argsort(-logits, kind="stable")[: form.top_n].tolist()
    ]
    return JSONResponse({"model": name, "results": results})


def rank(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    return _respond(service, body, RankingSession | TextRerankPipeline | TextEmbeddingPipeline)


def systemone(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    return _respond(service, body, DecisionSession)


def _respond(service: Service, body: bytes, kind: Any) -> Reply:
    request = read_request(root := service.json(body))
    pipeline: Any = service.model(root["model"].expect(str | None, "a model's name"), kind)[1]
    return JSONResponse(internal.respond(pipeline, request))
