"""Quantisation error of a matrix against the checkpoint's values, estimated on a few rows of each block."""

from dataclasses import dataclass, field

import numpy as np

LARGE_BULK_ERROR = 0.25
"""The error of the bulk that counts as large.

Normally distributed weights have about 0.01 in int8, and 0.1 to 0.16 in int4.
"""

_ROWS = 16
_BULK = 0.95


def sampled_rows(block: np.ndarray) -> slice:
    return slice(None, None, max(1, len(block) // _ROWS))


def relative_error(squares: np.ndarray) -> float:
    """The relative error. `squares` holds the sums of the squared errors and of the squared exact values."""
    return float(np.sqrt(squares[0] / squares[1])) if squares[1] else 0.0


def sums_of_squares(exact: np.ndarray, approximate: np.ndarray) -> np.ndarray:
    return np.array([np.square(values, dtype=np.float64).sum() for values in (approximate - exact, exact)])


@dataclass
class RoundingError:
    name: str
    kind: str
    squares: np.ndarray = field(default_factory=lambda: np.zeros(2))
    bulk_squares: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """The same sums as `squares`, without the largest weights.

    Outliers are stored well and dominate `squares`, while they erase the others.
    """
    is_widened: bool = False
    """Whether the matrix is f16 because int8 lost too much."""
    is_unchanged: bool = False
    """The checkpoint came quantised, and its integers were kept."""

    @property
    def bulk(self) -> float:
        return relative_error(self.bulk_squares)

    def add(self, block: np.ndarray, stored: np.ndarray) -> None:
        """Counts a block's error. `stored` is what the `sampled_rows` of `block` became."""
        exact = block[sampled_rows(block)].ravel()
        stored = stored.ravel()
        sizes = np.abs(exact)
        place = int(_BULK * exact.size)
        share = block.size / exact.size
        in_bulk = sizes <= np.partition(sizes, place)[place]
        self.squares += share * sums_of_squares(exact, stored)
        self.bulk_squares += share * sums_of_squares(exact[in_bulk], stored[in_bulk])
