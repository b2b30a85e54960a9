"""/v1/embeddings, /v1/rerank with Cohere's /v2/rerank, /v1/rank and /v1/systemone."""

import base64
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ovgenai.errors import InputError
from ovgenai.media.images import Picture
from ovgenai.package.manifest import DECISION, EMBEDDING, RANKING, RERANKING
from ovgenai.pipelines import internal
from ovgenai.runtime.tasks.scoring.pictures import one_picture
from ovgenai.runtime.tasks.scoring.questions import read_request
from ovgenai.runtime.tasks.scoring.retrieval import Embedder, Reranker, sigmoid
from ovgenai.server import forms
from ovgenai.server.bodies import Body, refused
from ovgenai.server.messages import check_count, check_sizes
from ovgenai.server.service import Call
from ovgenai.server.sources import Sources
from ovgenai.server.work import Reply

_MOST_TEXTS = 2048
_TOKEN_IDS = (
    "input has token ids, which are those of another tokenizer. Send the text. "
    "In LangChain, that is OpenAIEmbeddings(check_embedding_ctx_length=False)."
)
_PROMPT_NAMES = {"search_query": "query", "search_document": "document", "passage": "document"}


class _Cutting(Body):
    """A request whose texts may be too long for the model."""

    REFUSED = refused(
        *("instruction", "prompt", "task"),
        truncate_prompt_tokens=-1,
        truncation_side="right",
        truncation_direction="right",
    )

    truncate: bool | Literal["NONE", "END"] = True
    truncation: bool = True

    def check_cut(self, name: str, truncated: list[bool]) -> None:
        if any(truncated) and (self.truncate in (False, "NONE") or not self.truncation):
            raise InputError(f"{name}[{truncated.index(True)}] passes the model's length. Split it, or let it be cut.")


class _Input(BaseModel):
    """A text or a picture, in Jina's form or as a part of a chat's message."""

    text: str | None = None
    image: str | None = None
    image_url: forms.Link | str | None = None

    def url(self, where: str) -> str | None:
        link = self.image_url.url if isinstance(self.image_url, forms.Link) else self.image_url
        url = self.image or link
        if (url is None) == (self.text is None):
            raise InputError(f"{where} must have either text or an image.")
        return url if url is None or ":" in url[:8] else f"data:;base64,{url}"


class _Embedding(_Cutting):
    REFUSED = _Cutting.REFUSED | refused("output_dimension", normalize=True, add_special_tokens=True)

    input: str | Annotated[list[str | _Input], Field(min_length=1, max_length=_MOST_TEXTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    input_type: Literal["query", "document", "passage", "search_query", "search_document"] | None = None
    prompt_name: str | None = None

    def chosen_prompt(self) -> str:
        implied = _PROMPT_NAMES.get(self.input_type or "", self.input_type)
        if implied and self.prompt_name not in (None, implied, self.input_type):
            raise InputError("input_type and prompt_name each choose a prompt. Give one of them.")
        return implied or self.prompt_name or "document"


class _Document(BaseModel):
    text: str


class _Reranking(_Cutting):
    IGNORED = ("user", "priority")
    REFUSED = _Cutting.REFUSED | refused(rank_fields=["text"], max_chunks_per_doc=1)

    query: str
    documents: list[str | _Document] = Field(min_length=1, max_length=_MOST_TEXTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False
    max_tokens_per_doc: int | None = Field(None, ge=1)


def embeddings(call: Call) -> Reply:
    given = call.json["input"].value
    if isinstance(given, list) and given and isinstance(given[0], int | list):
        raise InputError(_TOKEN_IDS)
    form = call.read(_Embedding)
    embedder: Embedder = internal.scorer(call.pipeline(form.model, EMBEDDING))
    embedder = replace(embedder, dimensions=form.dimensions or embedder.dimensions)
    inputs = [form.input] if isinstance(form.input, str) else form.input
    texts, pictures = _texts_and_pictures(inputs, call)
    encoded = embedder.embed(list(texts.values()), embedder.prompt(form.chosen_prompt()), call.cancel)
    cut = dict(zip(texts, encoded.truncated, strict=True))
    truncated = [cut.get(index, False) for index in range(len(inputs))]
    form.check_cut("input", truncated)
    found = dict(zip(texts, encoded.values, strict=True))
    if pictures:
        found.update(zip(pictures, embedder.embed_pictures(list(pictures.values()), call.cancel), strict=True))
    vectors: list[Any] = [found[index].tolist() for index in range(len(inputs))]
    if form.encoding_format == "base64":
        vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
    data = [
        {"object": "embedding", "index": index, "embedding": vector, "truncated": truncated[index]}
        for index, vector in enumerate(vectors)
    ]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), encoded.tokens)
    return JSONResponse({"object": "list", **call.identity, "data": data, "usage": usage})


def _texts_and_pictures(inputs: Sequence[str | _Input], call: Call) -> tuple[dict[int, str], dict[int, Picture]]:
    """Each by its place in the request."""
    texts = {}
    pictures: dict[int, Picture] = {}
    sources = Sources(call.service)
    for index, each in enumerate(inputs):
        where = f"input[{index}]"
        if isinstance(each, str) or (url := each.url(where)) is None:
            texts[index] = each if isinstance(each, str) else each.text or ""
        else:
            check_count(len(pictures) + 1, call.policy)
            pictures[index] = one_picture(sources.read(url, where), where)
    check_sizes(pictures.values(), call.policy)
    return texts, pictures


def rerank(call: Call) -> Reply:
    form = call.read(_Reranking)
    reranker: Reranker = internal.scorer(call.pipeline(form.model, RERANKING))
    texts = [each if isinstance(each, str) else each.text for each in form.documents]
    logits, truncated = reranker.logits(form.query, texts, form.max_tokens_per_doc, call.cancel)
    form.check_cut("documents", truncated)
    results = [
        {"index": index, "relevance_score": float(sigmoid(logits[index])), "truncated": truncated[index]}
        | ({"document": {"text": texts[index]}} if form.return_documents else {})
        for index in np.argsort(-logits, kind="stable")[: form.top_n].tolist()
    ]
    return JSONResponse({"id": secrets.token_hex(12), **call.identity, "results": results})


def rank(call: Call) -> Reply:
    return _respond(call, RANKING, RERANKING, EMBEDDING)


def systemone(call: Call) -> Reply:
    return _respond(call, DECISION)


def _respond(call: Call, *tasks: str) -> Reply:
    request = read_request(call.json)
    pipeline = call.pipeline(call.json["model"].expect(str | None, "a model's name"), *tasks)
    return JSONResponse(internal.scorer(pipeline).respond(request, call.cancel))
