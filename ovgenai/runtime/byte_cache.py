"""A cache of arrays, bounded in bytes and entries: for encoder outputs, option vectors and prefix states."""

import heapq
import threading
from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from blake3 import blake3

_ENTRY_OVERHEAD = 256

Values = TypeVar("Values", np.ndarray, tuple[np.ndarray, ...])


class _Rank(NamedTuple):
    priority: float
    turn: int
    key: bytes
    worth: float
    size: int


class ByteCache(Generic[Values]):
    """Arrays by key, for many threads. Zero for either bound turns it off, pins included.

    What costs least to compute again, for its size, goes first, and each eviction ages all that stay (GreedyDual-Size).
    Without costs, that is the least recently used.
    """

    def __init__(self, capacity: int, max_entries: int | None = None) -> None:
        self.capacity = capacity
        self.max_entries = max_entries
        self.size = 0
        self._entries: dict[bytes, tuple[Values, _Rank]] = {}
        self._pinned: dict[bytes, Values] = {}
        self._queue: list[_Rank] = []
        """A heap, which also has outdated ranks."""
        self._age = 0.0
        self._turns = count()
        self._counts = Counter(hits=0, misses=0, evictions=0)
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Values | None:
        with self._lock:
            values = self._pinned.get(key)
            if values is None and key in self._entries:
                values, rank = self._entries[key]
                self._enter(key, values, rank.worth, rank.size)
            self._counts["misses" if values is None else "hits"] += 1
            return values

    def put(self, key: bytes, values: Values, cost: float = 0.0) -> None:
        """Stores an entry. `values` becomes read-only, since every later hit shares it."""
        arrays = values if isinstance(values, tuple) else (values,)
        size = sum(array.nbytes for array in arrays) + _ENTRY_OVERHEAD
        if size > self.capacity or self.max_entries == 0:
            return
        for array in arrays:
            array.flags.writeable = False
        with self._lock:
            if key in self._entries:
                return
            while self.size + size > self.capacity or len(self._entries) == self.max_entries:
                rank = heapq.heappop(self._queue)
                if self._entries.get(rank.key, (None, None))[1] is rank:
                    del self._entries[rank.key]
                    self._age = rank.priority
                    self.size -= rank.size
                    self._counts["evictions"] += 1
            self._enter(key, values, cost / size, size)
            self.size += size

    def pin(self, entries: Mapping[bytes, Values]) -> None:
        """Replaces the pinned entries. Pins are beside the bounds, and are never evicted or cleared."""
        self._pinned = dict(entries) if self.capacity and self.max_entries != 0 else {}

    def clear(self) -> None:
        with self._lock:
            self._entries = {}
            self._queue = []
            self.size = 0

    def statistics(self) -> dict[str, int]:
        with self._lock:
            return {**self._counts, "entries": len(self._entries), "bytes": self.size, "pinned": len(self._pinned)}

    def _enter(self, key: bytes, values: Values, worth: float, size: int) -> None:
        rank = _Rank(self._age + worth, next(self._turns), key, worth, size)
        self._entries[key] = values, rank
        heapq.heappush(self._queue, rank)
        if len(self._queue) > 2 * len(self._entries) + 16:
            self._queue = sorted(rank for _, rank in self._entries.values())


def content_key(values: np.ndarray, settings: str) -> bytes:
    """A hash of every value, the shape, and whatever else decides the result."""
    return blake3(f"{values.shape} {settings}\n".encode()).update(np.ascontiguousarray(values).data.cast("B")).digest()
