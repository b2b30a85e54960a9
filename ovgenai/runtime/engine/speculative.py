"""Speculative decoding: proposers draft the next tokens, and one pass of the decoder verifies them all.

The engine accepts a draft token only if the sampler chose it, so no proposer can change an answer.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np

MOST_TOKENS, LONGEST_MATCH = 7, 8
_SURE = 3
"""A shorter match is wrong too often to pay for checking."""
_LONGEST_DRAFT = 48
_LEAST_CHANCE, _LEAST_CHANCE_WHEN_SHARED = 0.2, 0.4
"""What a further token adds to a pass on a CPU, as a share of the pass that it may save."""
_PRIOR_WEIGHT, _MEMORY = 4.0, 0.99


class Proposer(Protocol):
    """One request's source of drafts."""

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool) -> list[int]:
        """At most `limit` tokens to follow `keys`. `is_shared` says that other requests pay for the pass too."""


@dataclass(frozen=True)
class NgramProposer:
    """Prompt lookup: drafts what followed when the text last ended in the same tokens."""

    most_tokens: int = MOST_TOKENS
    longest_match: int = LONGEST_MATCH

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool = False) -> list[int]:
        """The longer the match, the longer the draft. Media rows, whose keys are negative, are never drafted."""
        if is_shared:  # a shared pass is bound by arithmetic, and these drafts are too often wrong
            return []
        ends, length = np.flatnonzero(keys[:-1] == keys[-1]), 1
        while length < min(self.longest_match, len(keys)):
            longer = ends[ends >= length]
            if not len(longer := longer[keys[longer - length] == keys[-1 - length]]):
                break
            ends, length = longer, length + 1
        if not len(ends) or length < min(_SURE, self.longest_match):
            return []
        count = self.most_tokens if length == self.longest_match else min(self.most_tokens, length)
        following = keys[ends[-1] + 1 :][: max(0, min(count, limit))]
        return list(takewhile(lambda key: key >= 0, following.tolist()))


class Guess(NamedTuple):
    token: int
    kind: Hashable
    """Guesses of one kind share an acceptance rate."""
    prior: float
    """The rate to assume before any has been checked."""


class DraftSource(Protocol):
    """What is expected at one point of an answer. It never changes, so a draft can run ahead and be dropped."""

    @property
    def guess(self) -> Guess | None: ...

    def after(self, token: int) -> "DraftSource": ...


class AdaptiveProposer:
    """Drafts from a source for as long as the acceptance rates so far make the next token worth verifying.

    Every guess is scored, drafted or not, so a kind that has given way can come back.
    """

    def __init__(self, source: DraftSource, prompt_length: int, fallback: Proposer | None) -> None:
        self._source, self._length, self._fallback = source, prompt_length, fallback
        self._scores: dict[Hashable, tuple[float, float]] = {}
        """By kind: how many were right, and how many were checked. Older ones count for less."""

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool = False) -> list[int]:
        for token in keys[self._length :].tolist():
            if guess := self._source.guess:
                right, checked = self._scores.get(guess.kind, (0.0, 0.0))
                self._scores[guess.kind] = _MEMORY * right + (guess.token == token), _MEMORY * checked + 1
            self._source = self._source.after(token)
        self._length = len(keys)
        draft = self._draft(min(limit, _LONGEST_DRAFT), _LEAST_CHANCE_WHEN_SHARED if is_shared else _LEAST_CHANCE)
        return self._fallback.propose(keys, limit, is_shared=is_shared) if self._fallback and not draft else draft

    def _draft(self, limit: int, least_chance: float) -> list[int]:
        draft: list[int] = []
        source, chance = self._source, 1.0
        while len(draft) < limit and (guess := source.guess):
            right, checked = self._scores.get(guess.kind, (0.0, 0.0))
            if (chance := chance * (right + _PRIOR_WEIGHT * guess.prior) / (checked + _PRIOR_WEIGHT)) < least_chance:
                break
            draft.append(guess.token)
            source = source.after(guess.token)
        return draft
