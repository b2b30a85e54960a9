"""From a question's logits to its part of the response."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ovgenai.errors import InferenceError
from ovgenai.runtime.tasks.scoring.requests import CHOICE, NOUL, Question, Request


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """The softmax that every kind of scoring model goes through."""
    with np.errstate(all="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    if not ((shares := weights / weights.sum()) >= 0).all() or not (shares <= 1).all():
        raise InferenceError("The scores are not finite, so they give no probabilities. Export with wider weights.")
    return shares


def ranked(question: Question, shares: np.ndarray, scores: np.ndarray | None = None) -> list[dict[str, Any]]:
    keys, order = list(question.options), np.argsort(-(shares if scores is None else scores), kind="stable")
    return [
        {"rank": rank, "key": keys[index], "probability": float(shares[index])}
        | ({} if scores is None else {"score": float(scores[index])})
        for rank, index in enumerate(order, 1)
    ]


def response(request: Request, shares: list[np.ndarray], render: Callable[[Any], str], model: str) -> dict[str, Any]:
    """`shares` are the probabilities for each of its questions."""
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
    keys, places, best = list(question.options), np.arange(len(shares)), int(shares.argmax())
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
