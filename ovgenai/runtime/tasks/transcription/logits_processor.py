"""Whisper's logits processor: token suppression and timestamp constraints."""

import copy
from typing import Self

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.vocabulary import Vocabulary


class WhisperLogitsProcessor:
    """Timestamps, where wanted, come in pairs around the text and never run back."""

    complete = False

    def __init__(self, vocabulary: Vocabulary, config: WhisperGenerationConfig, size: int, *, is_timed: bool) -> None:
        self._vocabulary, self._is_timed, self._latest_start = vocabulary, is_timed, config.max_initial_timestamp_index
        self._suppressed = _ids(config, "suppress_tokens", size)
        self._suppressed_first = _ids(config, "begin_suppress_tokens", size)
        self._last: tuple[int, ...] = ()
        """The last two tokens."""
        self._time = 0
        """The last timestamp's token."""
        self._sum, self._count = 0.0, 0
        self._scores, self._total = np.zeros(0), 0.0

    def mean_logprob(self, *, has_ended: bool) -> float:
        """Of the tokens so far, among those that were allowed, and of the end token if that came."""
        end = float(self._scores[self._vocabulary.end]) - self._total if has_ended else 0.0
        return (self._sum + end) / (self._count + has_ended)

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        scores[self._suppressed] = -np.inf
        if not self._last:
            scores[self._suppressed_first] = -np.inf
        if self._is_timed:
            self._order_times(scores)
        self._scores, self._total = scores, _log_sum(scores)

    def add(self, token: int) -> None:
        self._sum, self._count = self._sum + float(self._scores[token]) - self._total, self._count + 1
        self._last = (*self._last[-1:], token)
        self._time = token if token >= self._vocabulary.first_time else self._time

    def fork(self) -> Self:
        return copy.copy(self)

    def _order_times(self, scores: np.ndarray) -> None:
        first = self._vocabulary.first_time
        were_times = [token >= first for token in self._last]
        has_closed = were_times == [False, True]
        scores[self._vocabulary.no_timestamps] = -np.inf
        if not were_times:
            scores[:first] = scores[first + self._latest_start + 1 :] = -np.inf
        elif has_closed:
            scores[: self._vocabulary.end] = -np.inf
        elif were_times[-1]:
            scores[first:] = -np.inf
        scores[first : max(first, self._time + (not has_closed))] = -np.inf
        if _log_sum(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf


def _ids(config: WhisperGenerationConfig, name: str, size: int) -> np.ndarray:
    ids = getattr(config, name) or []
    if not isinstance(ids, list | tuple | set) or not all(type(index) is int and index >= 0 for index in ids):
        raise InputError(f"{name} is {ids!r}; use a list of token ids.")
    return np.array([index for index in ids if index < size], np.int64)


def _log_sum(scores: np.ndarray) -> float:
    """Scores far below the best add nothing in f32, and leaving them out spares most of the work."""
    best = float(scores.max(initial=-np.inf))
    return best if best == -np.inf else best + float(np.log(np.exp(scores[scores > best - 20] - best).sum()))
