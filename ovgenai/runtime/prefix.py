"""The one index of caches that finished requests left behind, by the keys of their tokens."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ovgenai.runtime.backend import Slot

_WORTH_KEEPING = 64


@dataclass(eq=False)
class _Entry:
    context: Hashable
    keys: np.ndarray
    slot: Slot


def common_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


class PrefixIndex:
    """`context` is whatever else shaped a cache, such as the adapters; only equal contexts share."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: list[_Entry] = []
        self._lock = threading.RLock()

    def take(self, context: Hashable, keys: np.ndarray) -> tuple[Slot, int] | None:
        """Remove the slot that shares the longest start with `keys`, and say how long that is.

        A long conversation is not given up for the sake of a short shared start, such as a system prompt.
        """
        with self._lock:
            matches = [(common_length(entry.keys, keys), entry) for entry in self._entries if entry.context == context]
            worthwhile = [
                (n, entry)
                for n, entry in matches
                if n >= _WORTH_KEEPING or 0 < n >= len(entry.keys) - 2 * _WORTH_KEEPING
            ]
            if not worthwhile:
                return None
            length, entry = max(worthwhile, key=lambda match: (match[0], -len(match[1].keys)))
            self._entries.remove(entry)
            return entry.slot, length

    def put(self, context: Hashable, keys: np.ndarray, slot: Slot) -> list[Slot]:
        """Returns the slots that had to make room, for the caller to release."""
        with self._lock:
            self._entries.append(_Entry(context, keys, slot))
            return [self._entries.pop(0).slot for _ in range(len(self._entries) - self.capacity)]
