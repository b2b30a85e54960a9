"""Translation's logits processor: bad words and the forced end token, as transformers applies them."""

import copy
from typing import Self

import numpy as np

from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig


class TranslationLogitsProcessor:
    complete = False

    def __init__(self, config: TranslationGenerationConfig, start: int, limit: int) -> None:
        self._config, self._limit, self._tokens = config, limit, [start]
        self._bad_words = [list(word) for word in config.bad_words_ids or () if list(word) != [config.eos_token_id]]
        self.was_forced = False
        """Whether the limit ended an answer that the model would have gone on with."""

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        for *before, last in self._bad_words:
            if not before or self._tokens[-len(before) :] == before:
                scores[last] = -np.inf
        if (forced := self._config.forced_eos_token_id) is not None and len(self._tokens) == self._limit:
            self.was_forced = int(scores.argmax()) not in end_tokens
            scores[:] = -np.inf
            scores[forced] = 0
        elif self._config.renormalize_logits and self._config.is_beam_search() and scores.max() > -np.inf:
            scores[:] = log_softmax(scores)

    def add(self, token: int) -> None:
        self._tokens = [*self._tokens, token]  # a new list, so that a shallow copy is a fork

    def fork(self) -> Self:
        return copy.copy(self)
