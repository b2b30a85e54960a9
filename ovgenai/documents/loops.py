"""Notices when a model has begun to repeat itself."""

from collections.abc import Sequence

import numpy as np

_LONGEST_PERIOD = 600
_LEAST_TOKENS, _LEAST_REPEATS = 320, 4
"""Real pages repeat too: an empty form, a row of dots, the same notice under each entry."""


def loop_start(tokens: Sequence[int], is_coordinate: np.ndarray) -> int | None:
    """How many of `tokens` come before the second round of the loop that they end in, if they do.

    A loop often moves its boxes down the page as it goes, so coordinates all count as equal.
    """
    masked = np.where(is_coordinate, -1, tokens)
    earlier = np.flatnonzero(masked[:-1] == masked[-1])
    for period in (len(masked) - 1 - earlier[::-1]).tolist():
        if period > _LONGEST_PERIOD or (needed := max(_LEAST_TOKENS, _LEAST_REPEATS * period)) > len(masked):
            break
        if np.array_equal(masked[-needed:-period], masked[period - needed :]):
            differing = np.flatnonzero(masked[:-period] != masked[period:])
            return period + (int(differing[-1]) + 1 if len(differing) else 0)
    return None
