"""/v1/embeddings, /v1/rerank with Cohere's /v2/rerank, /v1/rank and /v1/systemone."""

import base64
import secrets
from typing import Annotated, Any, Literal

import numpy as np
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ovgenai.errors import InputError
from ovgenai.package.manifest import DECISION, EMBEDDING, RANKING, RERANKING
from ovgenai.pipelines import internal
from ovgenai.pipelines.retrieval import sigmoid
from ovgenai.runtime.tasks.scoring.requests import read_request
from ovgenai.server.bodies import Body, refused
from ovgenai.server.call import Call
from ovgenai.server.work import Reply

_MOST_TEXTS = 2048
_TOKEN_IDS = (
    "input has token ids, which are those of another tokenizer. Send the text. "
    "In LangChain, that is OpenAIEmbeddings(check_embedding_ctx_length=False)."
)


class _Embedding(Body):
    input: str | Annotated[list[str], Field(min_length=1, max_length=_MOST_TEXTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class _Document(BaseModel):
    text: str


class _Reranking(Body):
    IGNORED = ("user", "priority")
    REFUSED = refused(rank_fields=["text"], max_chunks_per_doc=1)

    query: str
    documents: list[str | _Document] = Field(min_length=1, max_length=_MOST_TEXTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False
    max_tokens_per_doc: int | None = Field(None, ge=1)


def embeddings(call: Call) -> Reply:
    if isinstance(given := call.json["input"].value, list) and given and isinstance(given[0], int | list):
        raise InputError(_TOKEN_IDS)
    form = call.read(_Embedding)
    pipeline = call.pipeline(form.model, EMBEDDING)
    texts = [form.input] if isinstance(form.input, str) else form.input
    vectors: list[Any] = pipeline.embed_documents(texts)
    if form.dimensions not in (None, len(vectors[0])):
        raise InputError(
            f"dimensions is {form.dimensions}, but this model's vectors have {len(vectors[0])}. Leave it out."
        )
    if form.encoding_format == "base64":
        vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), internal.count_tokens(pipeline, texts))
    return JSONResponse({"object": "list", "model": call.model_name, "data": data, "usage": usage})


def rerank(call: Call) -> Reply:
    form = call.read(_Reranking)
    pipeline = call.pipeline(form.model, RERANKING)
    texts = [each if isinstance(each, str) else each.text for each in form.documents]
    logits = internal.rerank_logits(pipeline, form.query, texts, form.max_tokens_per_doc)
    results = [
        {"index": index, "relevance_score": float(sigmoid(logits[index]))}
        | ({"document": {"text": texts[index]}} if form.return_documents else {})
        for index in np.argsort(-logits, kind="stable")[: form.top_n].tolist()
    ]
    return JSONResponse({"id": secrets.token_hex(12), "model": call.model_name, "results": results})


def rank(call: Call) -> Reply:
    return _respond(call, RANKING, RERANKING, EMBEDDING)


def systemone(call: Call) -> Reply:
    return _respond(call, DECISION)


def _respond(call: Call, *tasks: str) -> Reply:
    request = read_request(call.json)
    pipeline = call.pipeline(call.json["model"].expect(str | None, "a model's name"), *tasks)
    return JSONResponse(internal.respond(pipeline, request))
