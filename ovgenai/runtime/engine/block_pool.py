"""The paged KV cache: reference-counted blocks of keys and values."""

import numpy as np
import openvino as ov

from ovgenai.runtime.engine.backend import Preempted

BLOCK_TOKENS = 32
"""The CPU plugin's."""
_FIRST_BLOCKS = 16
_CACHE_INPUTS = ("key_cache.", "value_cache.")


class BlockPool:
    """Grows by doubling, up to its bound. Not thread-safe: the backend locks around it."""

    def __init__(self, request: ov.InferRequest, max_bytes: int, least_tokens: int) -> None:
        """The bound is raised where it would not hold `least_tokens`."""
        self._requests = [request]
        self._ports = [port for port in request.model_inputs if port.any_name.startswith(_CACHE_INPUTS)]
        self._shapes = [[length.get_length() for length in list(port.get_partial_shape())[1:]] for port in self._ports]
        sizes = [port.get_element_type().size for port in self._ports]
        block_bytes = sum(np.prod(shape) * size for shape, size in zip(self._shapes, sizes, strict=True))
        self.capacity = max(max_bytes // int(block_bytes), -(-least_tokens // BLOCK_TOKENS) + 1)
        self._tensors: list[ov.Tensor] = []
        self._users: list[int] = []
        self._free: list[int] = []
        self._tainted: set[int] = set()

    @property
    def available(self) -> int:
        return self.capacity - self.in_use

    @property
    def in_use(self) -> int:
        return len(self._users) - len(self._free)

    def attach(self, request: ov.InferRequest) -> None:
        """Let a request of another compiled copy of the decoder work on the same blocks."""
        if not any(request is known for known in self._requests):
            self._requests.append(request)
            for port, tensor in zip(self._ports, self._tensors, strict=False):
                request.set_tensor(port.any_name, tensor)

    def take(self) -> int:
        if not self.available:
            raise Preempted
        if not self._free:
            self._grow(min(self.capacity, max(_FIRST_BLOCKS, 2 * len(self._users))))
        self._users[block := self._free.pop()] = 1
        if block in self._tainted:
            for tensor in self._tensors:
                _by_block(tensor)[block] = 0
            self._tainted.remove(block)
        return block

    def taint(self, blocks: list[int]) -> None:
        """They may hold NaNs, so they are cleared before their next user gets them."""
        self._tainted.update(blocks)

    def share(self, blocks: list[int]) -> None:
        for block in blocks:
            self._users[block] += 1

    def drop(self, blocks: list[int]) -> None:
        for block in blocks:
            self._users[block] -= 1
            if not self._users[block]:
                self._free.append(block)

    def is_shared(self, block: int) -> bool:
        return self._users[block] > 1

    def copy(self, source: int, target: int) -> None:
        for tensor in self._tensors:
            rows = _by_block(tensor)
            rows[target] = rows[source]

    def read(self, blocks: list[int]) -> np.ndarray:
        return np.hstack([_by_block(tensor)[blocks] for tensor in self._tensors]).ravel()

    def write(self, blocks: list[int], data: np.ndarray) -> None:
        """The inverse of `read`."""
        table, start = data.reshape(len(blocks), -1), 0
        for rows in map(_by_block, self._tensors):
            rows[blocks] = table[:, start : (start := start + rows.shape[1])]

    def _grow(self, count: int) -> None:
        """One tensor at a time, so that the old and the new cache are never both whole."""
        known = len(self._users)
        for index, (port, shape) in enumerate(zip(self._ports, self._shapes, strict=True)):
            tensor = ov.Tensor(port.get_element_type(), [count, *shape])
            _by_block(tensor)[known:] = 0  # attention may read a whole block, and zero times a stray NaN is NaN
            if known:
                _by_block(tensor)[:known] = _by_block(self._tensors[index])[:known]
            try:
                self._install(index, tensor)
            except KeyboardInterrupt:  # other callers go on, and all requests must share one tensor
                self._install(index, tensor)
                raise
        self._users += [0] * (count - known)
        self._free += reversed(range(known, count))

    def _install(self, index: int, tensor: ov.Tensor) -> None:
        self._tensors[index : index + 1] = [tensor]
        for request in self._requests:
            request.set_tensor(self._ports[index].any_name, tensor)


def _by_block(tensor: ov.Tensor) -> np.ndarray:
    return tensor.data.view(np.uint8).reshape(tensor.shape[0], -1)
