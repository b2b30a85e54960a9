"""Does a command's work for each of several arguments."""

import sys
from collections.abc import Callable, Collection
from typing import TypeVar

from tqdm import tqdm

from ovgenai.errors import InputError

T = TypeVar("T")


def for_each(items: Collection[T], work: Callable[[T], object], failure: str) -> None:
    """A bad one gets its line, the others go on, and the exit code says so."""
    failed = 0
    for item in items:
        try:
            work(item)
        except InputError as error:
            if len(items) == 1:
                raise
            tqdm.write(f"ovgenai: {error}", file=sys.stderr)
            failed += 1
    if failed:
        raise InputError(f"{failed} of {len(items)} {failure}.")
