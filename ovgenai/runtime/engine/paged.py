"""The paged attention backend, with continuous batching: all callers share one infer request and KV cache."""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError
from ovgenai.graphs.load_passes import LOGIT_ROWS
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.backend import CHUNK_TOKENS, Preempted, Span
from ovgenai.runtime.engine.block_pool import BLOCK_TOKENS, BlockAllocator, BlockStorage
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.scheduler import BatchScheduler, Job

_SHARED_CHUNK = 128
"""The prefill chunk while other requests are decoding, since their next token waits for it."""
_STALLED_SECONDS = 1.0
"""A request that takes no step for this long, such as a stream that nobody reads, gives way to one that waits."""
_POLL_SECONDS = 0.01
_CHUNK_BLOCKS = CHUNK_TOKENS // BLOCK_TOKENS


@dataclass(eq=False)
class _Slot:
    blocks: list[int] = field(default_factory=list)
    length: int = 0
    is_released: bool = False
    is_finite: bool = True
    """False until its last step has given finite logits."""
    is_preempted: bool = False
    """Its blocks went to another request, and it has not been emptied since."""
    idle_since: float = field(default_factory=time.monotonic)
    """Infinite during a step."""


class PagedBackend:
    can_append = can_batch = can_speculate = can_truncate = shares_prefixes = True

    def __init__(
        self,
        pool: InferRequestPool,
        position_axes: int,
        cache_bytes: int,
        context: int,
        prefix_cache: PrefixCache,
    ) -> None:
        """When blocks run out, the slots in `prefix_cache` are given up first."""
        self._pool, self._request, self._prefix_cache = pool, pool.create(), prefix_cache
        self.position_axes = position_axes
        self._tokens_input = "input_ids" if "input_ids" in pool.inputs else "inputs_embeds"
        self.storage = BlockStorage(pool.compiled.inputs)
        one_context = -(-context // BLOCK_TOKENS) + 1
        self.blocks = BlockAllocator(self.storage, max(cache_bytes // self.storage.block_bytes, one_context))
        self._attached = 0
        """The version of the storage whose tensors the request has."""
        self._lock = prefix_cache.lock
        self._stepping = threading.Lock()
        """Taking a block may move the KV cache, which must not happen under a step."""
        self._slots: set[_Slot] = set()
        self._scheduler = BatchScheduler(2 * _SHARED_CHUNK)

    @property
    def is_shared(self) -> bool:
        return self._scheduler.is_shared

    @property
    def span_limit(self) -> int | None:
        return _SHARED_CHUNK if self.is_shared else None

    def create(self, extra_inputs: Mapping[str, np.ndarray]) -> _Slot:
        return self._known(_Slot())

    def extend(self, spans: Sequence[Span]) -> list[np.ndarray]:
        with self._lock:
            for span in spans:
                span.slot.is_finite, span.slot.idle_since = False, math.inf
        outcome = self._scheduler.submit(spans, self._run)
        for span, logits in zip(spans, outcome, strict=True):
            span.slot.length += len(span.inputs)
            span.slot.is_finite = bool(np.isfinite(logits).all())
            span.slot.idle_since = time.monotonic()
        return outcome

    def make_room(self, ranges: Sequence[range]) -> None:
        copy = 1  # of a last block that is shared
        needed = copy + sum(-(-each.stop // BLOCK_TOKENS) - each.start // BLOCK_TOKENS for each in ranges)
        if needed > self.blocks.capacity:
            raise InferenceError(
                f"The key-value cache is full at {self.blocks.capacity * BLOCK_TOKENS} tokens with this request alone. "
                "Ask for fewer sequences at once, or load the model with a larger kv_cache."
            )
        while not self._frees(needed):
            time.sleep(_POLL_SECONDS)

    def truncate(self, slot: _Slot, length: int) -> int:
        with self._lock:
            kept = -(-length // BLOCK_TOKENS)
            dropped, slot.blocks, slot.length = slot.blocks[kept:], slot.blocks[:kept], length
            slot.is_preempted &= length > 0
            self.blocks.drop(dropped)
        return length

    def fork(self, slot: _Slot, row: int | None = None) -> _Slot:
        with self._lock:
            self.blocks.share(slot.blocks)
            return self._known(_Slot(list(slot.blocks), slot.length, is_preempted=slot.is_preempted))

    def dump(self, slot: _Slot, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        for number in numbers:
            with self._lock:
                if len(blocks := slot.blocks[number * _CHUNK_BLOCKS :][:_CHUNK_BLOCKS]) < _CHUNK_BLOCKS:
                    return
                chunk = self.storage.read(blocks)
            yield chunk

    def load(self, slot: _Slot, chunks: Iterable[np.ndarray]) -> int:
        with self._stepping, self._lock:
            for chunk in chunks:
                self._evict_prefixes(_CHUNK_BLOCKS)
                if self.blocks.available < _CHUNK_BLOCKS:
                    break
                slot.blocks.extend(self.blocks.take() for _ in range(_CHUNK_BLOCKS))
                self.storage.write(slot.blocks[-_CHUNK_BLOCKS:], chunk)
                slot.length += CHUNK_TOKENS
            slot.idle_since = time.monotonic()
            return slot.length

    def release(self, slot: _Slot) -> None:
        with self._lock:
            slot.is_released = True  # an interrupted caller may have left it in a batch that is being formed
            if not slot.is_finite:
                self.blocks.taint(slot.blocks)
            self.truncate(slot, 0)
            self._slots.discard(slot)
            if self.blocks.is_sparse and self._stepping.acquire(blocking=False):
                try:
                    self.blocks.compact([each.blocks for each in self._slots])
                    self._attached_request()
                finally:
                    self._stepping.release()

    def extra_outputs(self, slot: _Slot) -> dict[str, np.ndarray]:
        return {}

    def _known(self, slot: _Slot) -> _Slot:
        with self._lock:
            self._slots.add(slot)
        return slot

    def _frees(self, count: int) -> bool:
        """Whether that many blocks are free, once cached prefixes and then stalled requests have given way."""
        with self._lock:
            self._evict_prefixes(count)
            for slot in sorted(self._slots, key=lambda slot: slot.idle_since):
                if self.blocks.available < count and time.monotonic() - slot.idle_since > _STALLED_SECONDS:
                    self._preempt(slot)
            return self.blocks.available >= count

    def _preempt(self, slot: _Slot) -> None:
        if slot.blocks and slot.is_finite:  # otherwise its release is near, and will clear them
            self.truncate(slot, 0)
            slot.is_preempted = True

    def _evict_prefixes(self, count: int) -> None:
        while self.blocks.available < count and (slot := self._prefix_cache.evict()):
            self.release(slot)

    def _run(self, jobs: list[Job]) -> None:
        """It leaves the slots' lengths to their own callers, so a job can be run again wherever this was cut short."""
        with self._stepping:
            with self._lock:
                jobs = [job for job in jobs if self._reserve(job)]
                if not (spans := [span for job in jobs for span in job.spans]):
                    return
                inputs = self._inputs(spans)
            logits = self._pool.infer(self._attached_request(), inputs)[:, 0].copy()
        rows = iter(np.split(logits, np.cumsum([span.logit_rows for span in spans])))
        for job in jobs:
            job.outcome = [next(rows) for _ in job.spans]

    def _attached_request(self) -> ov.InferRequest:
        if not (self._request and self._pool.is_usable(self._request)):
            self._request = None  # so that the failed graph is freed before it is compiled again
            self._request = self._pool.create()
            self._attached = 0
        if self._attached != self.storage.version:
            for name, tensor in self.storage.tensors.items():
                self._request.set_tensor(name, tensor)
            self._attached = self.storage.version
        return self._request

    def _reserve(self, job: Job) -> bool:
        """Give each slot blocks of its own to write to. A job that cannot have them is preempted."""
        try:
            for slot, count in ((span.slot, len(span.inputs)) for span in job.spans):
                if slot.is_released:
                    raise InferenceError("The request was interrupted.")
                if slot.is_preempted:
                    raise Preempted
                last = slot.length // BLOCK_TOKENS
                if slot.length % BLOCK_TOKENS and self.blocks.is_shared(shared := slot.blocks[last]):
                    self.storage.copy(shared, own := self._take())
                    slot.blocks[last] = own
                    self.blocks.drop([shared])
                while len(slot.blocks) * BLOCK_TOKENS < slot.length + count:
                    slot.blocks.append(self._take())
        except (InferenceError, Preempted) as error:
            job.outcome = error
        return job.outcome is None

    def _take(self) -> int:
        self._evict_prefixes(1)
        return self.blocks.take()

    def _inputs(self, spans: list[Span]) -> dict[str, np.ndarray]:
        past, new = [span.slot.length for span in spans], [len(span.inputs) for span in spans]
        ends = np.cumsum([0, *new], dtype=np.int32)
        positions = np.hstack([span.positions for span in spans])
        rows = [np.arange(end - span.logit_rows, end) for span, end in zip(spans, ends[1:], strict=True)]
        return {
            self._tokens_input: np.concatenate([span.inputs for span in spans]),
            "position_ids": positions if self.position_axes > 1 else positions[0],
            "past_lens": np.array(past, np.int32),
            "subsequence_begins": ends,
            "block_indices": np.array([block for span in spans for block in span.slot.blocks], np.int32),
            "block_indices_begins": np.cumsum([0, *(len(span.slot.blocks) for span in spans)], dtype=np.int32),
            "max_context_len": np.array(max(map(sum, zip(past, new, strict=True))), np.int32),
            LOGIT_ROWS: np.concatenate(rows, dtype=np.int64),
        }
