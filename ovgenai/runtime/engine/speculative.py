"""Prompt lookup: guesses that an answer goes on as the text did when it last ended in the same tokens."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

MOST_TOKENS, LONGEST_MATCH = 7, 8
_SURE = 3
"""A shorter match is wrong too often to pay for checking."""


@dataclass(frozen=True)
class NgramProposer:
    most_tokens: int
    longest_match: int

    def propose(self, keys: np.ndarray, room: int) -> list[int]:
        """The longer the match, the more is guessed. Media rows, whose keys are negative, never are."""
        ends, length = np.flatnonzero(keys[:-1] == keys[-1]), 1
        while length < min(self.longest_match, len(keys)):
            longer = ends[ends >= length]
            if not len(longer := longer[keys[longer - length] == keys[-1 - length]]):
                break
            ends, length = longer, length + 1
        if not len(ends) or length < min(_SURE, self.longest_match):
            return []
        count = self.most_tokens if length == self.longest_match else min(self.most_tokens, length)
        following = keys[ends[-1] + 1 :][: max(0, min(count, room))]
        return list(takewhile(lambda key: key >= 0, following.tolist()))
