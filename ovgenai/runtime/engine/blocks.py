"""The paged KV cache: an allocator that counts each block's users, and the storage that holds the blocks."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError
from ovgenai.runtime.engine.backend import Preempted

_FIRST_BLOCKS = 16
_SPARE_BYTES = 64 << 20
"""Storage of up to this size is never shrunk."""
_CACHE_INPUTS = ("key_cache.", "value_cache.")
_STATE_INPUTS = ("conv_state_table.", "gated_delta_state_table.")

Forms: TypeAlias = dict[str, tuple[ov.Type, list[int]]]
"""The element type and the shape of one block, by the tensor's name."""


def block_forms(ports: Sequence[ov.ConstOutput], prefixes: tuple[str, ...] = _CACHE_INPUTS) -> Forms:
    """The forms that a compiled decoder has chosen."""
    return {
        port.any_name: (port.get_element_type(), [size.get_length() for size in list(port.get_partial_shape())[1:]])
        for port in ports
        if port.any_name.startswith(prefixes)
    }


class BlockStorage:
    """A tensor for each cache input of a decoder, with a row for each block, in the host's memory."""

    def __init__(self, forms: Forms, on_resize: Callable[[], None]) -> None:
        """`on_resize` must make others let go of the tensors, so that the old ones are freed as they are replaced."""
        self.forms = forms
        self._on_resize = on_resize
        self.block_bytes = sum(kind.size * math.prod(shape) for kind, shape in self.forms.values())
        self.tensors: dict[str, ov.Tensor] = {}
        self._bytes: dict[str, np.ndarray] = {}
        """Each tensor as `[blocks, bytes]`."""
        self.states: BlockStorage | None = None
        """With recurrent layers, the storage in which a block has all those layers' states."""

    def graph_inputs(self) -> dict[str, ov.Tensor]:
        return self.tensors | (self.states.tensors if self.states else {})

    def resize(self, count: int, kept: int) -> None:
        """Hold `count` blocks, of which the first `kept` stay as they are.

        One tensor is replaced at a time, so that the old and the new cache are never both whole.
        """
        self._on_resize()
        for name, (kind, shape) in self.forms.items():
            try:
                tensor = ov.Tensor(kind, [count, *shape])
            except (RuntimeError, MemoryError) as error:
                raise InferenceError("The key-value cache cannot grow: out of memory. Free some.") from error
            rows = tensor.data.view(np.uint8).reshape(count, -1)
            if kept:
                rows[:kept] = self._bytes[name][:kept]
            self.tensors[name] = tensor
            self._bytes[name] = rows

    def zero(self, block: int) -> None:
        for rows in self._bytes.values():
            rows[block] = 0

    def copy(self, source: int, target: int) -> None:
        for rows in self._bytes.values():
            rows[target] = rows[source]

    def read(self, blocks: list[int]) -> np.ndarray:
        return np.hstack([rows[blocks] for rows in self._bytes.values()]).ravel()

    def write(self, blocks: list[int], data: np.ndarray) -> None:
        """The inverse of `read`."""
        table = data.reshape(len(blocks), -1)
        start = 0
        for rows in self._bytes.values():
            stop = start + rows.shape[1]
            rows[blocks] = table[:, start:stop]
            start = stop


class DeviceStorage(BlockStorage):
    """The tensors in a GPU's own memory. Blocks reach the host only to be saved, or loaded."""

    def __init__(self, forms: Forms, on_resize: Callable[[], None], context: ov.RemoteContext) -> None:
        super().__init__(forms, on_resize)
        self._context = context

    def resize(self, count: int, kept: int) -> None:
        self._on_resize()
        for name, (kind, shape) in self.forms.items():
            try:
                tensor = self._context.create_tensor(kind, ov.Shape([count, *shape]), {})
            except RuntimeError as error:
                raise InferenceError("The key-value cache cannot grow: the GPU is out of memory.") from error
            if kept:
                _part(tensor, 0, kept).copy_from(_part(self.tensors[name], 0, kept))
            self.tensors[name] = tensor

    def zero(self, block: int) -> None:
        self.write([block], np.zeros(self.block_bytes, np.uint8))

    def copy(self, source: int, target: int) -> None:
        for tensor in self.tensors.values():
            _part(tensor, target).copy_from(_part(tensor, source))

    def read(self, blocks: list[int]) -> np.ndarray:
        parts = []
        for block in blocks:
            for name, (kind, shape) in self.forms.items():
                host = ov.Tensor(kind, [1, *shape])
                _part(self.tensors[name], block).copy_to(host)
                parts.append(host.data.view(np.uint8).ravel().copy())
        return np.concatenate(parts)

    def write(self, blocks: list[int], data: np.ndarray) -> None:
        start = 0
        for block in blocks:
            for name, (kind, shape) in self.forms.items():
                host = ov.Tensor(kind, [1, *shape])
                host.data.view(np.uint8).ravel()[:] = data[start : start + host.byte_size]
                start += host.byte_size
                _part(self.tensors[name], block).copy_from(host)


def _part(tensor: ov.RemoteTensor, first: int, count: int = 1) -> ov.RemoteTensor:
    _, *shape = tensor.get_shape()
    return ov.RemoteTensor(tensor, ov.Coordinate([first, *[0] * len(shape)]), ov.Coordinate([first + count, *shape]))


def storage_for(
    compiled: ov.CompiledModel, on_resize: Callable[[], None], gpu: ov.RemoteContext | None = None
) -> BlockStorage:
    """The KV blocks that a compiled decoder has chosen, and the `states` of any recurrent layers."""
    kind = partial(DeviceStorage, context=gpu) if gpu else BlockStorage
    storage = kind(block_forms(compiled.inputs), on_resize)
    if forms := block_forms(compiled.inputs, _STATE_INPUTS):
        storage.states = kind(forms, on_resize)
    return storage


class BlockAllocator:
    """Hands out the lowest free block. The storage doubles as needed, up to `capacity` blocks."""

    def __init__(self, storage: BlockStorage, capacity: int, *, zeroes: bool = True) -> None:
        self.capacity = capacity
        self._zeroes = zeroes
        self._storage = storage
        self._users: list[int] = []
        self._free: list[int] = []
        """A heap."""

    @property
    def available(self) -> int:
        return self.capacity - self.in_use

    @property
    def in_use(self) -> int:
        return len(self._users) - len(self._free)

    def take(self) -> int:
        """A block, of zeros if it `zeroes`."""
        if self.available <= 0:
            raise Preempted
        if not self._free:
            self._grow(min(self.capacity, max(_FIRST_BLOCKS, 2 * len(self._users))))
        block = heapq.heappop(self._free)
        self._users[block] = 1
        if self._zeroes:
            self._storage.zero(block)
        return block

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
                target = heapq.heappop(self._free)
                self._storage.copy(block, target)
                self._users[target] = self._users[block]
                moved[block] = target
        for table in tables:
            table[:] = [moved.get(block, block) for block in table]
        del self._users[count:]
        self._free = sorted(block for block in self._free if block < count)
        self._storage.resize(count, count)

    def _grow(self, count: int) -> None:
        known = len(self._users)
        self._storage.resize(count, known)
        self._users += [0] * (count - known)
        self._free += range(known, count)
