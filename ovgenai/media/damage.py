"""Warnings and errors for the parts of an audio or video file that could not be decoded."""

import math
import warnings
from collections.abc import Iterable
from itertools import pairwise

from ovgenai.errors import InputError

AGAIN = "Save or copy it again."
_MOST_PLACES = 5
_APART = 1.0
"""Seconds between faults that count as two places."""


def warn_of(fault: str, times: Iterable[float], outcome: str) -> None:
    """One warning that names the places, if there are any."""
    if places := [time for before, time in pairwise([-math.inf, *sorted(times)]) if time - before > _APART]:
        named = ", ".join(f"{max(time, 0):.1f} s" for time in places[:_MOST_PLACES])
        more = f" and {count} more places" if (count := len(places) - _MOST_PLACES) > 0 else ""
        warnings.warn(f"{fault} at {named}{more}. {outcome}", stacklevel=1)


def check_readable(name: str, read: float, lost: float) -> None:
    """`read` and `lost` are in any one unit."""
    if lost > read:
        raise InputError(f"{name} is damaged: most of it cannot be decoded. {AGAIN}")
