"""Splits a window's tokens at their timestamps."""

from itertools import pairwise
from typing import NamedTuple


class Segment(NamedTuple):
    start: int
    end: int
    """Both in steps from the window's start."""
    tokens: list[int]


def split_segments(tokens: list[int], first_time: int, length: int) -> tuple[list[Segment], int]:
    """Also says how many of the window's `length` steps are done with. Speech that runs past them is decoded again."""
    times = [token - first_time if token >= first_time else None for token in tokens]
    pairs = [index for index in range(1, len(tokens)) if None not in times[index - 1 : index + 1]]
    if not pairs:
        last = next((time for time in reversed(times) if time is not None), 0)
        return [Segment(times[0] or 0, last if last > (times[0] or 0) else length, tokens)] if tokens else [], length
    is_whole = times[-2] is None and times[-1] is not None  # nothing is said after the last timestamp
    bounds = [0, *pairs, len(tokens)] if is_whole else [0, *pairs]
    segments = [Segment(times[at] or 0, times[stop - 1] or 0, tokens[at:stop]) for at, stop in pairwise(bounds)]
    return segments, length if is_whole else segments[-1].end or length
