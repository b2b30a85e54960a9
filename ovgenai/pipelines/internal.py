"""What the server, the commands and the jobs need of a pipeline beyond its public methods.

A public method would be promised for ever. These functions may change with any release.
"""

import threading
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovgenai.documents.results import ParsedPage
from ovgenai.errors import Error
from ovgenai.json_input import Json
from ovgenai.media.pages import Page
from ovgenai.package.manifest import Package
from ovgenai.pipelines.base import Messages, Pipeline
from ovgenai.pipelines.documents import DocumentPipeline
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline, sigmoid
from ovgenai.pipelines.sessions import DecisionSession, RankingSession
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.engine.scheduler import Scheduler
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.runtime.tasks.scoring.heads import clm_option_texts, state_text
from ovgenai.runtime.tasks.scoring.questions import ScoringRequest, probabilities, ranked
from ovgenai.runtime.tasks.scoring.texts import Encoded
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer

_COSINE_SCALE = 20.0
"""sentence-transformers' in training."""


def task_of(pipeline: object) -> str | None:
    return getattr(pipeline, "_task", None)


def package_of(pipeline: object) -> Package | None:
    return getattr(pipeline, "_package", None)


def new_request(pipeline: Pipeline, prompt: str | Messages | PlannedPrompt, options: dict[str, Any]) -> Request:
    """Checked and planned, but not begun."""
    return pipeline._request(prompt, None, options)


def chat_tokenizer(pipeline: Pipeline) -> ChatTokenizer:
    return pipeline._model.tokenizer


def scheduler_of(pipeline: Pipeline) -> Scheduler:
    return pipeline._model.scheduler


def embed(pipeline: TextEmbeddingPipeline, texts: Sequence[str], prompt_name: str) -> Encoded:
    return pipeline._embed(texts, pipeline._prompt(prompt_name))


def rerank_logits(
    pipeline: TextRerankPipeline, query: str, texts: Sequence[str], most: int | None
) -> tuple[np.ndarray, list[bool]]:
    """Only the first `most` tokens of each text count. Also says which were too long for the model even so."""
    if most and most < (model := pipeline._model)._limit:
        encoded = zip(texts, model._tokenizer.encode_plain(texts, most), strict=True)
        texts = [model._tokenizer.decode(ids[:most].tolist()) if len(ids) > most else text for text, ids in encoded]
    return pipeline._logits(query, texts)


def save_options(session: RankingSession, path: Path, request: ScoringRequest) -> None:
    session._save_options(path, request)


def respond(
    pipeline: RankingSession | DecisionSession | TextRerankPipeline | TextEmbeddingPipeline, request: ScoringRequest
) -> dict[str, Any]:
    """A reranker, or the cosines of embeddings, can answer a ranking request too."""
    if isinstance(pipeline, RankingSession | DecisionSession):
        return pipeline._respond(request)
    if not request.is_ranking:
        raise Json(None, "$.questions").error("needs CLM or KEV. For this model, give candidates")
    [question] = request.questions.values()
    query, texts = state_text(request.state, question.instructions), clm_option_texts(question)
    if isinstance(pipeline, TextRerankPipeline):
        logits, cut = pipeline._logits(query, texts)
        name, scores = "reranker", sigmoid(logits)
    else:
        asked = embed(pipeline, [query], "query")
        offered = embed(pipeline, texts, "document")
        cut = asked.truncated + offered.truncated
        vectors = np.array(asked.values + offered.values, np.float64)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        name, logits = "embeddings", _COSINE_SCALE * (scores := vectors[1:] @ vectors[0])
    response = {"model": name, "ranked": ranked(question, probabilities(logits, request.temperature), scores)}
    return response | ({"truncated": True} if any(cut) else {})


def document_parser(pipeline: VLMPipeline) -> tuple[DocumentPipeline, int]:
    """Around the same model, and the resolution at which it reads a PDF."""
    parser = DocumentPipeline._around(pipeline)
    return parser, parser._reader.dpi


def parse_pages(
    pipeline: DocumentPipeline, pages: Iterable[Page], cancel: threading.Event | None = None
) -> Generator[ParsedPage | Error, None, None]:
    """Of any documents, in order. A page that fails gives its error, and the others go on."""
    return pipeline._outcomes(pages, cancel)
