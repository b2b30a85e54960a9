"""The paged KV cache: an allocator that counts each block's users, and the storage that holds the blocks."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError
from ovgenai.runtime.engine.backend import Preempted

BLOCK_TOKENS = 32
"""The CPU plugin's."""
_FIRST_BLOCKS = 16
_SPARE_BYTES = 64 << 20
"""Storage of up to this size is never shrunk."""
_CACHE_INPUTS = ("key_cache.", "value_cache.")


class BlockStorage:
    """A tensor for each cache input of a decoder, with a row for each block, in the host's memory."""

    def __init__(self, ports: Sequence[ov.ConstOutput]) -> None:
        self._forms = {
            port.any_name: (port.get_element_type(), [size.get_length() for size in list(port.get_partial_shape())[1:]])
            for port in ports
            if port.any_name.startswith(_CACHE_INPUTS)
        }
        self.block_bytes = sum(kind.size * math.prod(shape) for kind, shape in self._forms.values())
        self.tensors: dict[str, ov.Tensor] = {}
        self.version = 0
        """Changes whenever a tensor is replaced."""

    def resize(self, count: int, kept: int) -> None:
        """Hold `count` blocks, of which the first `kept` stay as they are.

        One tensor is replaced at a time, so that the old and the new cache are never both whole.
        """
        for name, (kind, shape) in self._forms.items():
            try:
                tensor = ov.Tensor(kind, [count, *shape])
            except (RuntimeError, MemoryError) as error:
                raise InferenceError("The key-value cache cannot grow: out of memory. Free some.") from error
            if kept:
                _by_block(tensor)[:kept] = _by_block(self.tensors[name])[:kept]
            self.tensors[name] = tensor
            self.version += 1

    def zero(self, block: int) -> None:
        for tensor in self.tensors.values():
            _by_block(tensor)[block] = 0

    def copy(self, source: int, target: int) -> None:
        for tensor in self.tensors.values():
            rows = _by_block(tensor)
            rows[target] = rows[source]

    def read(self, blocks: list[int]) -> np.ndarray:
        return np.hstack([_by_block(tensor)[blocks] for tensor in self.tensors.values()]).ravel()

    def write(self, blocks: list[int], data: np.ndarray) -> None:
        """The inverse of `read`."""
        table = data.reshape(len(blocks), -1)
        start = 0
        for rows in map(_by_block, self.tensors.values()):
            stop = start + rows.shape[1]
            rows[blocks] = table[:, start:stop]
            start = stop


class BlockAllocator:
    """Hands out the lowest free block. The storage doubles as needed, up to `capacity` blocks. Not thread-safe."""

    def __init__(self, storage: BlockStorage, capacity: int) -> None:
        self.capacity = capacity
        self._storage = storage
        self._users: list[int] = []
        self._free: list[int] = []
        """A heap."""
        self._unclean: set[int] = set()
        """Blocks that may hold NaNs. Attention may read a whole block, and zero times NaN is NaN."""

    @property
    def available(self) -> int:
        return self.capacity - self.in_use

    @property
    def in_use(self) -> int:
        return len(self._users) - len(self._free)

    def take(self) -> int:
        if self.available <= 0:
            raise Preempted
        if not self._free:
            self._resize(min(self.capacity, max(_FIRST_BLOCKS, 2 * len(self._users))))
        block = heapq.heappop(self._free)
        self._users[block] = 1
        if block in self._unclean:
            self._storage.zero(block)
            self._unclean.remove(block)
        return block

    def taint(self, blocks: list[int]) -> None:
        """Have the blocks cleared before their next user gets them."""
        self._unclean.update(blocks)

    def share(self, blocks: list[int]) -> None:
        for block in blocks:
            self._users[block] += 1

    def drop(self, blocks: list[int]) -> None:
        for block in blocks:
            self._users[block] -= 1
            if not self._users[block]:
                heapq.heappush(self._free, block)

    def is_shared(self, block: int) -> bool:
        return self._users[block] > 1

    @property
    def is_sparse(self) -> bool:
        """Whether most of a large storage is unused."""
        count = len(self._users)
        return count > max(4 * self.in_use, _FIRST_BLOCKS) and count * self._storage.block_bytes > _SPARE_BYTES

    def compact(self, tables: Sequence[list[int]]) -> None:
        """Move the blocks in use to the front, and give the rest of the memory back. `tables` are all that name one."""
        count = max(_FIRST_BLOCKS, 2 * self.in_use)
        moved = {}
        for block in range(count, len(self._users)):
            if self._users[block]:
                moved[block] = target = heapq.heappop(self._free)
                self._storage.copy(block, target)
                self._users[target] = self._users[block]
                if block in self._unclean:
                    self._unclean.add(target)
        for table in tables:
            table[:] = [moved.get(block, block) for block in table]
        del self._users[count:]
        self._free = sorted(block for block in self._free if block < count)
        self._storage.resize(count, count)

    def _resize(self, count: int) -> None:
        known = len(self._users)
        self._storage.resize(count, known)
        self._users += [0] * (count - known)
        self._free += range(known, count)
        self._unclean.update(range(known, count))


def _by_block(tensor: ov.Tensor) -> np.ndarray:
    return tensor.data.view(np.uint8).reshape(tensor.shape[0], -1)
