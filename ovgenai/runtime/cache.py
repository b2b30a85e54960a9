"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict

import numpy as np
from blake3 import blake3

_ENTRY_OVERHEAD = 256


class ByteCache:
    """Arrays by key, for many threads. The least recently used go first."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._entries: OrderedDict[bytes, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> np.ndarray | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: bytes, values: np.ndarray) -> None:
        """`values` becomes read-only, since every later hit shares it."""
        if _cost(values) > self.capacity:
            return
        values.flags.writeable = False
        with self._lock:
            if key not in self._entries:
                self._entries[key] = values
                self.size += _cost(values)
            while self.size > self.capacity:
                self.size -= _cost(self._entries.popitem(last=False)[1])


def content_key(values: np.ndarray, settings: str) -> bytes:
    """A hash of every value, the shape, and whatever else decides the result."""
    return blake3(f"{values.shape} {settings}\n".encode()).update(np.ascontiguousarray(values).data.cast("B")).digest()


def _cost(values: np.ndarray) -> int:
    return values.nbytes + _ENTRY_OVERHEAD
