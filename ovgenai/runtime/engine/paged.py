"""The paged attention backend: all sequences share one KV cache of blocks, and step in one batch.

With recurrent layers, a sequence also has blocks for their states.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ovgenai.errors import InferenceError
from ovgenai.runtime.device.overflow import Overflowed
from ovgenai.runtime.engine.backend import CHUNK_TOKENS, SNAPSHOTS, DeviceLimits, Span
from ovgenai.runtime.engine.blocks import BlockAllocator, BlockStorage
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.runner import Batch, Runner


@dataclass(eq=False, slots=True)
class _Slot:
    blocks: list[int] = field(default_factory=list)
    length: int = 0
    states: list[int] = field(default_factory=list)
    """The block with its recurrent states at `length`, and then the block that its next step writes."""
    snapshots: list[int] = field(default_factory=list)
    """The blocks with its recurrent states at `snapshot_lengths`, which ascend."""
    is_lost: bool = False
    snapshot_lengths: list[int] = field(default_factory=list)


class PagedBackend:
    """Not thread-safe: only the scheduler's thread uses it."""

    can_append = can_batch = can_speculate = can_truncate = True

    def __init__(
        self,
        runner: Runner,
        storage: BlockStorage,
        limits: DeviceLimits,
        position_axes: int,
        capacity: int,
        prefix_cache: PrefixCache,
    ) -> None:
        """`capacity` is in blocks. When they run out, the slots in `prefix_cache` are given up first."""
        self.runner = runner
        self.storage = storage
        self.limits = limits
        self.position_axes = position_axes
        self.blocks = BlockAllocator(storage, capacity, zeroes=limits.reads_whole_blocks)
        self.new_storage: Callable[[], BlockStorage] | None = None
        """Makes the storage anew, for a decoder that may change its precision."""
        self._prefix_cache = prefix_cache
        self._slots: set[_Slot] = set()
        self._chunk_blocks = CHUNK_TOKENS // limits.block_tokens

    @property
    def runner_name(self) -> str:
        return self.runner.name

    def create(self, extra_inputs: Mapping[str, np.ndarray]) -> _Slot:
        slot = _Slot()
        self._slots.add(slot)
        return slot

    def extend(self, spans: Sequence[Span]) -> np.ndarray:
        for span in spans:
            self._reserve(span.slot, len(span.inputs))
        try:
            logits = self.runner.run(Batch.of(spans), self.storage)
        except Overflowed:
            self._start_again()
            raise
        for span in spans:
            span.slot.length += len(span.inputs)
        return logits

    def _start_again(self) -> None:
        """Empties every slot, and makes blocks of the decoder's new precision."""
        assert self.new_storage is not None
        for slot in self._slots:
            self.truncate(slot, 0)
            slot.is_lost = True
        self.storage = self.new_storage()
        self.blocks = BlockAllocator(self.storage, self.blocks.capacity, zeroes=self.limits.reads_whole_blocks)

    def is_lost(self, slot: _Slot) -> bool:
        return slot.is_lost

    def has_room(self, ranges: Sequence[range]) -> bool:
        size = self.limits.block_tokens
        copy = 1  # of a last block that is shared
        needed = copy + sum(self._blocks_for(each.stop) - each.start // size for each in ranges)
        if needed > self.blocks.capacity:
            raise InferenceError(
                f"The key-value cache is full at {self.blocks.capacity * size} tokens with this request alone. "
                "Ask for fewer sequences at once, or load the model with a larger kv_cache."
            )
        self._evict_prefixes(self.blocks, needed)
        return self.blocks.available >= needed

    def reach(self, slot: _Slot, length: int) -> int:
        return min(length, slot.length)

    def truncate(self, slot: _Slot, length: int) -> int:
        length = min(length, slot.length)
        slot.is_lost = False
        kept = self._blocks_for(length)
        self.blocks.drop(slot.blocks[kept:])
        del slot.blocks[kept:]
        slot.length = length
        return length

    def fork(self, slot: _Slot, row: int | None = None) -> _Slot:
        self.blocks.share(slot.blocks)
        twin = _Slot(list(slot.blocks), slot.length, is_lost=slot.is_lost)
        self._slots.add(twin)
        return twin

    def dump(self, slot: _Slot, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        count = self._chunk_blocks
        for number in numbers:
            yield self.storage.read(slot.blocks[number * count : (number + 1) * count])

    def load(self, slot: _Slot, chunks: Iterable[np.ndarray]) -> int:
        count = self._chunk_blocks
        for chunk in chunks:
            self._evict_prefixes(self.blocks, count)
            if self.blocks.available < count:
                break
            self._reserve(slot, CHUNK_TOKENS)
            self.storage.write(slot.blocks[-count:], chunk)
            slot.length += CHUNK_TOKENS
        return slot.length

    def release(self, slot: _Slot) -> None:
        self._free(slot)
        if self.blocks.is_sparse:
            with suppress(InferenceError):  # without memory for the smaller tensors, the larger ones serve on
                self.blocks.compact([each.blocks for each in self._slots])

    def extra_outputs(self, slot: _Slot) -> dict[str, np.ndarray]:
        return {}

    def _free(self, slot: _Slot) -> None:
        self.truncate(slot, 0)
        self._slots.discard(slot)

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.limits.block_tokens)

    def _reserve(self, slot: _Slot, count: int) -> None:
        """Give the slot blocks of its own for `count` more tokens."""
        last, filled = divmod(slot.length, self.limits.block_tokens)
        if filled and self.blocks.is_shared(slot.blocks[last]):
            own = self._take(self.blocks)
            self.storage.copy(slot.blocks[last], own)
            self.blocks.drop([slot.blocks[last]])
            slot.blocks[last] = own
        while len(slot.blocks) * self.limits.block_tokens < slot.length + count:
            slot.blocks.append(self._take(self.blocks))

    def _take(self, allocator: BlockAllocator) -> int:
        self._evict_prefixes(allocator, 1)
        return allocator.take()

    def _evict_prefixes(self, allocator: BlockAllocator, count: int) -> None:
        while allocator.available < count and (slot := self._prefix_cache.evict()):
            self._free(slot)


class HybridBackend(PagedBackend):
    """The paged backend of a decoder with recurrent layers.

    A step reads one block of states and writes another. So forks and snapshots share a block without a copy, and a step
    that fails leaves the states as they were.
    """

    can_speculate = can_truncate = False

    def __init__(
        self,
        runner: Runner,
        storage: BlockStorage,
        limits: DeviceLimits,
        position_axes: int,
        capacity: int,
        prefix_cache: PrefixCache,
        state_capacity: int,
    ) -> None:
        """`state_capacity` is in blocks of states. It rises to what one request needs alone."""
        super().__init__(runner, storage, limits, position_axes, capacity, prefix_cache)
        assert storage.states is not None
        self.states = BlockAllocator(storage.states, max(state_capacity, _states_for(1)))

    def _start_again(self) -> None:
        super()._start_again()
        assert self.storage.states is not None
        self.states = BlockAllocator(self.storage.states, self.states.capacity)

    def extend(self, spans: Sequence[Span]) -> np.ndarray:
        logits = super().extend(spans)
        for span in spans:
            slot = span.slot
            slot.states.reverse()
            if self.states.is_shared(slot.states[1]):
                self.states.drop([slot.states.pop()])
            if span.is_snapshot:
                self._take_snapshot(slot)
        return logits

    def has_room(self, ranges: Sequence[range]) -> bool:
        if not super().has_room(ranges):
            return False
        needed = _states_for(len(ranges))
        self.states.capacity = max(self.states.capacity, needed)
        self._evict_prefixes(self.states, needed)
        return self.states.available >= needed

    def reach(self, slot: _Slot, length: int) -> int:
        return max((saved for saved in (*slot.snapshot_lengths, slot.length) if saved <= length), default=0)

    def truncate(self, slot: _Slot, length: int) -> int:
        length = self.reach(slot, length)
        if length < slot.length or not length:
            kept = bisect_right(slot.snapshot_lengths, length)
            self.states.drop(slot.states + slot.snapshots[kept:])
            del slot.snapshots[kept:]
            del slot.snapshot_lengths[kept:]
            slot.states = slot.snapshots[-1:]
            self.states.share(slot.states)
        return super().truncate(slot, length)

    def fork(self, slot: _Slot, row: int | None = None) -> _Slot:
        twin = super().fork(slot)
        twin.states = slot.states[:1]
        twin.snapshots = list(slot.snapshots)
        twin.snapshot_lengths = list(slot.snapshot_lengths)
        self.states.share(twin.states + twin.snapshots)
        return twin

    def release(self, slot: _Slot) -> None:
        super().release(slot)
        if self.states.is_sparse:
            with suppress(InferenceError):
                self.states.compact([table for each in self._slots for table in (each.states, each.snapshots)])

    def _reserve(self, slot: _Slot, count: int) -> None:
        """Also give it a block of states to write. An empty slot reads a new block, which has zeros."""
        super()._reserve(slot, count)
        while len(slot.states) < 2:
            slot.states.append(self._take(self.states))

    def _take_snapshot(self, slot: _Slot) -> None:
        self.states.share(slot.states[:1])
        slot.snapshots.append(slot.states[0])
        slot.snapshot_lengths.append(slot.length)
        self.states.drop(slot.snapshots[:-SNAPSHOTS])
        del slot.snapshots[:-SNAPSHOTS]
        del slot.snapshot_lengths[:-SNAPSHOTS]


def _states_for(sequences: int) -> int:
    """The most blocks of states that one request holds. Its sequences share their snapshots."""
    return 2 * sequences + SNAPSHOTS
