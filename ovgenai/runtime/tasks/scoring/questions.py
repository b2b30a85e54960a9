"""A scoring request's candidates to rank or questions about a state, and the answers that their logits give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovgenai.errors import InferenceError
from ovgenai.json_input import Json

MAX_CANDIDATES = 100_000
MAX_QUESTIONS = 1000
NOUL = "noul"
CHOICE = "choice"
SCORE = "score"


@dataclass(frozen=True)
class Question:
    kind: str
    instructions: Any
    options: dict[str, Any]
    """Descriptions by key. A score's keys count from "0"; a noul's are "false" and "true"."""
    source: Json


@dataclass(frozen=True)
class ScoringRequest:
    state: Any
    questions: dict[str, Question]
    temperature: float
    is_ranking: bool
    """Whether candidates are to be ranked. The request then has one question, a choice."""


def read_request(root: Json) -> ScoringRequest:
    is_ranking = "questions" not in root.fields()
    root.fields(("state", "temperature", "model", *(("instructions", "candidates") if is_ranking else ("questions",))))
    temperature = 1.0 if root["temperature"].value is None else root["temperature"].expect(int | float, "a number")
    if not 0 < temperature <= 100:
        raise root["temperature"].error(f"is {temperature}; use a number above 0 and at most 100")
    if is_ranking:
        source = root["candidates"]
        questions = {"": Question(CHOICE, root["instructions"].value, _choices(source), source)}
    else:
        questions = {key: _question(field) for key, field in _entries(root["questions"], MAX_QUESTIONS).items()}
    return ScoringRequest(root["state"].value, questions, temperature, is_ranking)


def _entries(source: Json, most: int) -> dict[str, Json]:
    fields = source.fields()
    _check_size(source, len(fields), most)
    for key, field in fields.items():
        if "\0" in key:
            raise field.error("has a NUL character in its key. Remove it")
    return fields


def _check_size(source: Json, count: int, most: int) -> None:
    if not 0 < count <= most:
        raise source.error(
            f"has {count} entries; the limit is {most}" if count else "is empty; give at least one entry"
        )


def _choices(source: Json) -> dict[str, Any]:
    """A list of strings stands for keys without descriptions."""
    if isinstance(source.expect(dict | list, "an object of keys and their descriptions"), dict):
        return {key: field.value for key, field in _entries(source, MAX_CANDIDATES).items()}
    _check_size(source, len(source.value), MAX_CANDIDATES)
    choices: dict[str, Any] = {}
    for item in source.items():
        if item.expect(str, "a string") in choices:
            raise item.error("appears twice. Remove one")
        choices[item.value] = None
    return choices


def _question(source: Json) -> Question:
    source.fields(("type", "instructions", "criteria"))
    kind = source["type"].value
    criteria = source["criteria"]
    if kind == CHOICE:
        options = _choices(criteria)
    elif kind == SCORE:
        levels = criteria.items()
        _check_size(criteria, len(levels), MAX_CANDIDATES)
        for level in levels:
            if level.value is None:
                raise level.error("is null; describe the level")
        options = {str(index): level.value for index, level in enumerate(levels)}
    elif kind == NOUL:
        given = {} if criteria.value is None else criteria.fields(("false", "true"))
        options = {key: given[key].value if key in given else None for key in ("false", "true")}
    else:
        raise source["type"].error(f"is {kind!r}; use {NOUL}, {CHOICE} or {SCORE}")
    return Question(kind, source["instructions"].value, options, criteria)


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """The softmax that every kind of scoring model goes through."""
    with np.errstate(all="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    shares = weights / weights.sum()
    if not (shares >= 0).all() or not (shares <= 1).all():
        raise InferenceError("The scores are not finite, so they give no probabilities. Export with wider weights.")
    return shares


def ranked(question: Question, shares: np.ndarray, scores: np.ndarray | None = None) -> list[dict[str, Any]]:
    keys = list(question.options)
    order = np.argsort(-(shares if scores is None else scores), kind="stable")
    return [
        {"rank": rank, "key": keys[index], "probability": float(shares[index])}
        | ({} if scores is None else {"score": float(scores[index])})
        for rank, index in enumerate(order, 1)
    ]


def response(
    request: ScoringRequest, shares: list[np.ndarray], render: Callable[[Any], str], model: str
) -> dict[str, Any]:
    """The response to a request. `shares` are the probabilities for each of its questions."""
    questions = request.questions.values()
    if request.is_ranking:
        return {"model": model, "ranked": ranked(next(iter(questions)), shares[0])}
    answers = (answer(*pair, render, is_kev=model == "kev") for pair in zip(questions, shares, strict=True))
    return {"model": model, "answers": dict(zip(request.questions, answers, strict=True))}


def answer(question: Question, shares: np.ndarray, render: Callable[[Any], str], *, is_kev: bool) -> dict[str, Any]:
    def number(value: Any) -> float:
        return round(float(value), 4) if is_kev else float(value)

    if question.kind == NOUL:
        return {"type": NOUL, NOUL: number(shares[1])}
    keys = list(question.options)
    places = np.arange(len(shares))
    best = int(shares.argmax())
    if len(keys) == 1:
        confidence = 1.0
    elif is_kev and question.kind != CHOICE:  # how tightly the levels gather around the likeliest
        confidence = 1 - shares @ np.abs(places - best) / np.abs(places - places.mean()).mean()
    else:
        confidence = (shares[best] - 1 / len(keys)) / (1 - 1 / len(keys))
    result: dict[str, Any] = {
        "type": question.kind,
        question.kind: keys[best] if question.kind == CHOICE else number(shares @ places),
        "confidence": number(np.clip(confidence, 0, 1)),
        "probabilities": dict(zip(keys, map(number, shares), strict=True)),
    }
    if question.kind != CHOICE:
        result["legend"] = {key: render(text) for key, text in question.options.items()}
    return result
