"""Reranking and embedding with a loaded model. Either can also answer a ranking request, as CLM does."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ovgenai.errors import InputError, check_choice
from ovgenai.families.scoring.pooling import MODES, Pooling
from ovgenai.json_input import Json
from ovgenai.media.images import Picture
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.tasks.scoring.heads import clm_option_texts, state_text
from ovgenai.runtime.tasks.scoring.questions import Question, ScoringRequest, probabilities, ranked
from ovgenai.runtime.tasks.scoring.texts import Encoded, TextModel
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_COSINE_SCALE = 20.0
"""The factor from cosines to logits with which sentence-transformers trains."""


class PairModel(Protocol):
    """A model that scores texts against a query: a cross-encoder, or a language model that is asked yes or no."""

    compiler: Compiler
    tokenizer: TextTokenizer
    max_length: int

    def logits(
        self, query: str, texts: Any, most_rows: int | None = None, cancel: threading.Event | None = None
    ) -> tuple[np.ndarray, list[bool]]: ...


@dataclass(frozen=True)
class Reranker:
    model: PairModel
    batch_size: int | None

    def logits(
        self, query: str, texts: Sequence[str], max_tokens: int | None = None, cancel: threading.Event | None = None
    ) -> tuple[np.ndarray, list[bool]]:
        """The logit of each text's first `max_tokens` tokens, and whether they were too many for the model."""
        if query is None:
            raise InputError("query is None; use a string.")
        if max_tokens and max_tokens < self.model.max_length:
            tokenizer = self.model.tokenizer
            texts = [
                tokenizer.decode(ids[:max_tokens].tolist()) if len(ids) > max_tokens else text
                for text, ids in zip(texts, tokenizer.encode_plain(texts, max_tokens), strict=True)
            ]
        return self.model.logits(query, texts, self.batch_size, cancel)

    def respond(self, request: ScoringRequest, cancel: threading.Event | None = None) -> dict[str, Any]:
        question = _ranking_question(request)
        query = state_text(request.state, question.instructions)
        logits, truncated = self.logits(query, clm_option_texts(question), cancel=cancel)
        ranking = ranked(question, probabilities(logits, request.temperature), sigmoid(logits))
        return _response("reranker", ranking, truncated)


@dataclass(frozen=True)
class Embedder:
    model: TextModel
    pooling: Pooling
    """The checkpoint's pooling and prompts, with the caller's changes."""
    batch_size: int | None
    dimensions: int | None = None

    def embed(self, texts: Sequence[str], prompt: str, cancel: threading.Event | None = None) -> Encoded:
        """The vector of each text, with `prompt` in front of it."""
        if not isinstance(prompt, str):
            raise InputError(f"The prompt or instruction is a {type(prompt).__name__}; use a string.")
        encoded = self.model.encode(texts, self._pooled, prompt=prompt, most_rows=self.batch_size, cancel=cancel)
        return encoded._replace(values=self._finished(encoded.values))

    def embed_pictures(self, pictures: Sequence[Picture], cancel: threading.Event | None = None) -> list[np.ndarray]:
        return self._finished(self.model.pictures.encode(pictures, self.batch_size, cancel))

    def _finished(self, vectors: list[np.ndarray]) -> list[np.ndarray]:
        whole = len(vectors[0]) if vectors else self.dimensions
        if self.dimensions and whole and self.dimensions != whole:
            if self.dimensions > whole or not self.pooling.is_nested:
                limit = "Ask for fewer" if self.pooling.is_nested else "It is not known to be trained for fewer"
                raise InputError(f"dimensions is {self.dimensions}, but this model's vectors have {whole}. {limit}.")
            vectors = [vector[: self.dimensions] for vector in vectors]
        if self.pooling.normalises:
            return [vector / max(np.linalg.norm(vector), 1e-12) for vector in vectors]
        return vectors

    def prompt(self, name: str) -> str:
        """The prompt of that name. Those for "query" and "document" always exist, and may be empty."""
        prompts = {**self.pooling.prompts, "query": self.pooling.query_prompt, "document": self.pooling.document_prompt}
        check_choice("prompt_name", name, prompts)
        return prompts[name]

    def respond(self, request: ScoringRequest, cancel: threading.Event | None = None) -> dict[str, Any]:
        question = _ranking_question(request)
        query = self.embed([state_text(request.state, question.instructions)], self.prompt("query"))
        documents = self.embed(clm_option_texts(question), self.prompt("document"), cancel)
        vectors = np.array(query.values + documents.values, np.float64)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        cosines = vectors[1:] @ vectors[0]
        ranking = ranked(question, probabilities(_COSINE_SCALE * cosines, request.temperature), cosines)
        return _response("embeddings", ranking, query.truncated + documents.truncated)

    def _pooled(self, states: np.ndarray) -> np.ndarray:
        return np.concatenate([MODES[mode](states) for mode in self.pooling.modes])


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _ranking_question(request: ScoringRequest) -> Question:
    if not request.is_ranking:
        raise Json(None, "$.questions").error("needs CLM or KEV. For this model, give candidates")
    [question] = request.questions.values()
    return question


def _response(model: str, ranking: list[dict[str, Any]], truncated: list[bool]) -> dict[str, Any]:
    return {"model": model, "ranked": ranking} | ({"truncated": True} if any(truncated) else {})
