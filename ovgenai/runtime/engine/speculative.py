"""Speculative decoding: proposers draft the next tokens, and one pass of the decoder verifies them all.

The engine accepts a draft token only if the sampler chose it, so no proposer can change an answer.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Protocol, Self

import numpy as np

from ovgenai.runtime.engine.backend import Preempted
from ovgenai.runtime.engine.engine import Engine, Proposer, Sequence
from ovgenai.runtime.engine.prompt import Prompt, TextChunk

MOST_TOKENS = 7
LONGEST_MATCH = 8
LEAST_CONFIDENCE = 0.4
MAX_PREDICTION = 200_000
"""The characters of a prediction that are drafted from."""
_SURE = 3
"""A shorter match is wrong too often to pay for checking."""
_LONGEST_DRAFT = 48
_LEAST_CHANCE = 0.2
"""The minimum acceptance probability at which a draft token is worth verifying."""
_LEAST_CHANCE_WHEN_SHARED = 0.4
_PRIOR_WEIGHT = 4.0
_MEMORY = 0.99
_PRIORS = (0.3, 0.5, 0.7, 0.85, 0.85, 0.85, 0.96)
"""The chance that a predicted token is right, by the number of tokens that have just matched."""
_ANCHORING_RUN = 3
_NEAR = 6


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


@dataclass(frozen=True)
class Prediction:
    """Predicted outputs: a place in a text that the answer is expected to follow, such as the file that it edits.

    Where the answer departs from the text, the place is found again.
    """

    tokens: list[int]
    ends: Mapping[tuple[int, ...], list[int]]
    """The places after each token, and after each pair."""
    place: int = 0
    run: int = _ANCHORING_RUN
    anchor: int = 0
    """The last place that was certain. Searches start here."""
    previous: int = -1

    @classmethod
    def of(cls, tokens: list[int]) -> Self:
        ends: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for place, (previous, token) in enumerate(zip([-1, *tokens], tokens, strict=False), 1):
            ends[token,].append(place)
            ends[previous, token].append(place)
        return cls(tokens, dict(ends))

    @property
    def guess(self) -> Guess | None:
        if self.place >= len(self.tokens):
            return None
        prior = _PRIORS[min(self.run, len(_PRIORS) - 1)]
        return Guess(self.tokens[self.place], ("text", prior), prior)

    def at(self, place: int) -> Self:
        """For a caller who has seen the answer reach `place` in another spelling."""
        return replace(self, place=place, anchor=place, run=max(self.run, _ANCHORING_RUN), previous=-1)

    def after(self, token: int) -> Self:
        if self.place < len(self.tokens) and token == self.tokens[self.place]:
            place, run = self.place + 1, self.run + 1
        else:
            place, run = self._found(token)
        return replace(
            self, place=place, run=run, anchor=place if run >= _ANCHORING_RUN else self.anchor, previous=token
        )

    def _found(self, token: int) -> tuple[int, int]:
        """A token that the text lacks is taken to stand for the one that was expected."""
        alone, paired = self._next_end((token,)), self._next_end((self.previous, token))
        if alone is not None and 0 < alone - self.anchor <= _NEAR and paired != alone:
            return alone, 1
        if paired is not None:
            return paired, 2
        return self.place + 1 if alone is None else alone, 0

    def _next_end(self, tokens: tuple[int, ...]) -> int | None:
        """The first after the anchor, or else the last before it."""
        ends = self.ends.get(tokens)
        return ends[min(bisect_left(ends, self.anchor + 1), len(ends) - 1)] if ends else None


@dataclass(frozen=True)
class Drafter:
    """A loaded draft model. All requests share it."""

    engine: Engine
    capacity: int
    vocabulary: int
    """Ids from here on only pad a model's table, each model's in its own way."""


@dataclass
class DraftModelProposer:
    """It holds a KV cache of the draft model until its block ends. The draft model sees no media."""

    drafter: Drafter
    most_tokens: int
    least_confidence: float
    """A draft ends with the first token that the draft model gives a lower probability."""
    cheaper: Proposer | None
    """Is asked first."""
    _sequence: Sequence | None = None

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool = False) -> list[int]:
        if self.cheaper and (found := self.cheaper.propose(keys, limit, is_shared=is_shared)):
            return found
        engine, ids = self.drafter.engine, keys[(keys >= 0) & (keys < self.drafter.vocabulary)]
        limit = min(limit, self.most_tokens, self.drafter.capacity - len(ids))
        if is_shared or limit <= 0 or not len(ids):  # a batch would wait for this request's drafts
            return []
        if self._sequence is None:
            self._sequence = engine.open(Prompt([TextChunk(ids)], engine.backend.position_axes), {})
        sequence, draft, confidence = self._sequence, list[int](), 1.0
        known = ids[len(sequence.prompt) :].tolist()
        while len(draft) < limit and confidence >= self.least_confidence:
            try:
                logits = engine.logits_after(sequence, known + draft)[: self.drafter.vocabulary]
            except Preempted:  # paused streams fill the draft model's KV cache, and the answer needs no drafts
                break
            draft.append(int(logits.argmax()))
            confidence = 1 / np.exp(logits - logits.max()).sum()
        return draft

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sequence is not None:
            self.drafter.engine.release(self._sequence)
