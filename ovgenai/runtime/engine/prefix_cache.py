"""Prefix caching: finds the longest reusable KV cache for a prompt."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ovgenai.runtime.engine.backend import Slot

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


class PrefixCache:
    """`context` is whatever else shaped a KV cache, such as the adapters; only equal contexts share."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: list[_Entry] = []

    def take(self, context: Hashable, keys: np.ndarray) -> tuple[Slot, int] | None:
        """Remove the slot that shares the longest prefix with `keys`, and say how long that is.

        A long conversation is not given up for the sake of a short shared prefix, such as a system prompt.
        """
        for length, entry in self._matches(context, keys):
            if length >= _WORTH_KEEPING or len(entry.keys) - length <= 2 * _WORTH_KEEPING:
                self._entries.remove(entry)
                return entry.slot, length
        return None

    def find(
        self, context: Hashable, keys: np.ndarray, reach: Callable[[Slot, int], int] = lambda slot, length: length
    ) -> tuple[Slot, int] | None:
        """Like `take`, but the slot stays, as the most recently used. `reach` says how much of a match is of use."""
        for length, entry in sorted(self._matches(context, keys), key=lambda match: -reach(match[1].slot, match[0])):
            self._entries.remove(entry)
            self._entries.append(entry)
            return entry.slot, length
        return None

    def longest_match(self, context: Hashable, keys: np.ndarray) -> int:
        return max((length for length, _ in self._matches(context, keys)), default=0)

    def put(self, context: Hashable, keys: np.ndarray, slot: Slot) -> list[Slot]:
        """Returns the slots that it outdates or that had to make room, for the caller to release."""
        outdated = [entry for length, entry in self._matches(context, keys) if length == len(entry.keys)]
        self._entries = [*(entry for entry in self._entries if entry not in outdated), _Entry(context, keys, slot)]
        outdated += [self._entries.pop(0) for _ in range(len(self._entries) - self.capacity)]
        return [entry.slot for entry in outdated]

    def evict(self) -> Slot | None:
        return self._entries.pop(0).slot if self._entries else None

    def _matches(self, context: Hashable, keys: np.ndarray) -> list[tuple[int, _Entry]]:
        """The longest first, and among equals the one with the least to lose."""
        matches = [(common_length(entry.keys, keys), entry) for entry in self._entries if entry.context == context]
        return sorted((match for match in matches if match[0]), key=lambda match: (-match[0], len(match[1].keys)))
