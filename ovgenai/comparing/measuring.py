"""Runs two sides over the questions."""

import os
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ovgenai.comparing.questions import Question, read_questions
from ovgenai.comparing.results import Comparison, Reply, Row
from ovgenai.errors import Error, InputError
from ovgenai.pipelines import internal
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.results import GenerationFinishReason

ANSWER_TOKENS = 64
_OF_REQUESTS = {option.name for option in fields(GenerationConfig)} - {"adapters"}


class _Side:
    def __init__(self, model: Model, settings: Mapping[str, Any], progress: bool) -> None:
        load = {name: value for name, value in settings.items() if name not in _OF_REQUESTS} | {"progress": progress}
        self._options = _request_options(settings)
        package = package_for(model, load)
        self.pipeline = VLMPipeline(package, **load)
        self.size = sum(map(package.size_of, package.components))
        self.tokenizer = internal.chat_tokenizer(self.pipeline).text

    def answer(self, question: Question) -> tuple[Reply, list[int]]:
        result = self.pipeline.generate(question.prompt, **self._options | question.options)
        text = result.texts[0].strip()
        metrics = result.perf_metrics
        is_cut = result.finish_reasons[0] is GenerationFinishReason.LENGTH
        reply = Reply(text, question.is_right(text), metrics.get_ttft().mean, metrics.get_tpot().mean, is_cut)
        return reply, result.token_ids[0]

    def forced(self, question: Question, tokens: list[int]) -> closing[Any]:
        request = internal.new_request(self.pipeline, question.prompt, self._options | question.options)
        return closing(request.forced(tokens))


def _request_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if name in _OF_REQUESTS}
    return {"max_new_tokens": ANSWER_TOKENS, "do_sample": False} | given


def compare(
    a: Model,
    b: Model,
    data: str | os.PathLike[str],
    prompt: str | None = None,
    *,
    a_options: Mapping[str, Any] | None = None,
    b_options: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Ask two models, or one with two settings, the questions in a JSONL file.

    Options are those of `VLMPipeline` and of its `generate`; the keywords count for both sides.
    """
    settings = [options | dict(own or {}) for own in (a_options, b_options)]
    for each in settings:
        GenerationConfig(**_request_options(each)).validate()
    questions = read_questions(Path(data).expanduser().resolve(), prompt)
    first = _Side(a, settings[0], progress)
    second = _Side(b, settings[1], progress)
    is_alike = first.tokenizer.vocabulary() == second.tokenizer.vocabulary()
    if not is_alike:
        warnings.warn("The two have different vocabularies, so only their answers are compared.", stacklevel=2)
    rows = [_row(each, first, second, is_alike) for each in tqdm(questions, unit="question", disable=not progress)]
    if all(row.error for row in rows):
        raise InputError(f"No question was answered. The first: {rows[0].error}")
    labels = [_label(a, *settings), _label(b, *reversed(settings))]
    return Comparison(labels, [first.size, second.size], rows)


def _label(model: Model, own: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    return ", ".join([os.fspath(model), *(f"{key}={value}" for key, value in own.items() if other.get(key) != value)])


def _row(question: Question, a: _Side, b: _Side, is_alike: bool) -> Row:
    row = Row(question)
    try:
        (first, tokens) = a.answer(question)
        (second, _) = b.answer(question)
        if is_alike:
            with a.forced(question, tokens) as exact, b.forced(question, tokens) as near:
                steps = [_distance(p, q) for p, q in zip(exact, near, strict=True)]
            row.tokens = [(a.tokenizer.decode([token]), *step) for token, step in zip(tokens, steps, strict=True)]
        row.replies = [first, second]
    except Error as error:
        row.error = str(error)
    return row


def _distance(p: np.ndarray, q: np.ndarray) -> tuple[bool, float]:
    """Whether two rows of log-probabilities have the same likeliest token, and KL(p || q) in nats."""
    p, q = (row[: min(len(p), len(q))].astype(np.float64) for row in (p, q))  # a table may be padded
    return bool(p.argmax() == q.argmax()), max(0.0, float(np.exp(p) @ (p - q)))
