"""Predicted outputs: drafts from a text that the answer is expected to follow, such as the file that it edits."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ovgenai.runtime.engine.speculative import Guess

MAX_PREDICTION = 200_000
"""Characters. What follows them is not drafted from."""
_PRIORS = (0.3, 0.5, 0.7, 0.85, 0.85, 0.85, 0.96)
"""Of being right, by the number of tokens that have just matched."""
_ANCHORING_RUN, _NEAR = 3, 6


@dataclass(frozen=True)
class Prediction:
    """A place in the predicted tokens. Where the answer departs from them, it finds the place again."""

    tokens: Sequence[int]
    ends: Mapping[tuple[int, ...], list[int]]
    """The places after each token, and after each pair."""
    place: int = 0
    run: int = _ANCHORING_RUN
    anchor: int = 0
    """The last place that was certain. Searches start here."""
    previous: int = -1

    @classmethod
    def of(cls, tokens: Sequence[int]) -> Self:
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
