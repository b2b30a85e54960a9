"""Sampling: from logits to a token, in transformers' order: penalties, temperature, top-k, top-p, min-p."""

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.engine.engine import Sequence
from ovgenai.runtime.request.config import UNLIMITED, GenerationConfig

_FIRST_NUCLEUS = 64
_STRONGEST_PENALTY = 1e30
"""A stronger one, or its inverse, would overflow float32 scores."""


def end_tokens(config: GenerationConfig) -> set[int]:
    """`ignore_eos` switches off the stop tokens too, since a checkpoint's further end tokens are among them."""
    return set() if config.ignore_eos else {config.eos_token_id, *config.stop_token_ids} - {-1}


def has_penalties(config: GenerationConfig) -> bool:
    """Whether `penalised` can change a score."""
    return bool(
        config.logit_bias
        or config.repetition_penalty != 1
        or config.presence_penalty
        or config.frequency_penalty
        or 0 < config.no_repeat_ngram_size < UNLIMITED
        or config.min_new_tokens
    )


def penalised(scores: np.ndarray, sequence: Sequence, config: GenerationConfig) -> np.ndarray:
    """A copy of `scores` under the biases, the penalties, the ban on repeated n-grams, and `min_new_tokens`."""
    scores = scores.copy()
    if config.logit_bias:
        scores[list(map(int, config.logit_bias))] += list(config.logit_bias.values())
    if config.repetition_penalty != 1:
        keys = sequence.keys(0, len(sequence))
        present = keys[keys >= 0]
        penalty = np.clip(config.repetition_penalty, 1 / _STRONGEST_PENALTY, _STRONGEST_PENALTY)
        scores[present] *= np.where(scores[present] < 0, penalty, 1 / penalty)
    if config.presence_penalty or config.frequency_penalty:
        generated, counts = np.unique(np.array(sequence.tokens, np.int64), return_counts=True)
        scores[generated] -= config.presence_penalty + config.frequency_penalty * counts
    if 0 < (size := config.no_repeat_ngram_size) <= len(sequence):
        keys = sequence.keys(0, len(sequence))
        grams = np.lib.stride_tricks.sliding_window_view(keys, size)
        repeats = grams[(grams[:, :-1] == keys[len(keys) - size + 1 :]).all(1), -1]
        scores[repeats[repeats >= 0]] = -np.inf
    if len(sequence.tokens) < config.min_new_tokens:
        scores[[token for token in end_tokens(config) if token < len(scores)]] = -np.inf
    return scores


def distribution(scores: np.ndarray, config: GenerationConfig) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that may be drawn, and their probabilities. The whole vocabulary is not sorted."""
    tokens = largest(scores, config.top_k) if 0 < config.top_k < len(scores) else np.arange(len(scores))
    with np.errstate(over="ignore"):  # near a temperature of 0, minus infinity is right for all but the best
        weights = np.exp((scores[tokens] - scores.max()).astype(np.float64) / config.temperature)
    if config.top_p < 1:
        kept = _nucleus(weights, config.top_p * weights.sum())
        tokens, weights = tokens[kept], weights[kept]
    if config.min_p > 0:
        kept = weights >= config.min_p
        tokens, weights = tokens[kept], weights[kept]
    return tokens, weights / weights.sum()


def choose(scores: np.ndarray, config: GenerationConfig, rng: np.random.Generator) -> int:
    if scores[best := int(scores.argmax())] == -np.inf:
        raise InputError("No token is left to choose. Loosen the grammar, min_new_tokens or no_repeat_ngram_size.")
    if not config.is_multinomial():
        return best
    tokens, probabilities = distribution(scores, config)
    cumulative = probabilities.cumsum()
    return int(tokens[np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right")])


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest values, largest first."""
    top = np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))
    return top[np.lexsort((top, -values[top]))]


def _nucleus(weights: np.ndarray, mass: float) -> np.ndarray:
    count = _FIRST_NUCLEUS
    while True:
        top = largest(weights, count)
        needed = np.searchsorted(weights[top].cumsum(), mass) + 1
        if needed <= len(top) or len(top) == len(weights):
            return top[:needed]
        count *= 8
