"""Visual token pruning: chooses which of the encoder's tokens the language model gets.

`select_diverse` is CDPruner (Zhang et al., arXiv 2506.10967), with openvino.genai's blend of relevance and diversity.
`select_moving` is Efficient Video Sampling (Bagrov et al., arXiv 2510.14624).
"""

import math

import numpy as np

_EXHAUSTED = 1e-4
"""A gain below this is f32 rounding: what is chosen already spans that token."""


def kept_count(tokens: int, percent_removed: float) -> int:
    """The number of tokens that pruning keeps. Halves round up, and one token always stays."""
    return max(1, math.floor(tokens * (100 - percent_removed) / 100 + 0.5))


def _unit(embeddings: np.ndarray) -> np.ndarray:
    return embeddings / np.maximum(np.linalg.norm(embeddings, axis=-1, keepdims=True), 1e-12)


def relevance(embeddings: np.ndarray, question: np.ndarray | None) -> np.ndarray:
    """Each row's likeness to the question, scaled to run from 0 to 1. All 1 where there is nothing to tell them by."""
    cosines = (
        np.zeros(len(embeddings)) if question is None else (_unit(embeddings) @ _unit(question)).astype(np.float64)
    )
    return (cosines - cosines.min()) / np.ptp(cosines) if np.ptp(cosines) > 1e-6 else np.ones(len(embeddings))


def select_diverse(embeddings: np.ndarray, scores: np.ndarray, weight: float, count: int) -> np.ndarray:
    """Greedily, the `count` rows that make the determinant of their kernel largest; in their own order.

    The kernel is `cos(i, j) * (1 - weight + weight * scores[i] * scores[j])`. It is never built: a Cholesky
    factorisation grows by one kernel row for each pick. Once the picks span all other rows, as with blank paper or
    more picks than dimensions, a new round starts on those that are left.
    """
    if count >= len(embeddings):
        return np.arange(len(embeddings))
    unit = _unit(embeddings)
    own = 1 - weight + weight * scores**2
    factors = np.empty((count, len(embeddings)), np.float32)
    taken = np.zeros(len(embeddings), bool)
    gains = own.copy()
    depth = 0
    for _ in range(count):
        if gains.max() < _EXHAUSTED:
            gains = np.where(taken, -np.inf, own)
            depth = 0
        pick = int(gains.argmax())
        if gains[pick] >= _EXHAUSTED:
            similarity = (unit @ unit[pick]) * (1 - weight + weight * scores * scores[pick])
            factors[depth] = (similarity - factors[:depth, pick] @ factors[:depth]) / math.sqrt(gains[pick])
            gains = gains - factors[depth] ** 2
            depth = depth + 1
        taken[pick] = True
        gains[pick] = -np.inf
    return np.flatnonzero(taken)


def select_moving(groups: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Each group's tokens among the `count` that differ most from the group before. The first group stays whole."""
    novelty = np.full((len(groups), len(groups[0])), np.inf)
    for index in range(1, len(groups)):
        novelty[index] = 1 - (_unit(groups[index]) * _unit(groups[index - 1])).sum(1)
    kept = np.zeros(novelty.size, bool)
    kept[np.argsort(-novelty.ravel(), kind="stable")[:count]] = True
    return [np.flatnonzero(row) for row in kept.reshape(novelty.shape)]
