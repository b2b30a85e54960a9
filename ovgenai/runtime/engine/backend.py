"""The attention backend protocol: what the engine needs from a decoder, whatever holds its KV cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Slot = Any
"""One sequence's KV cache. Only the backend that made it looks inside."""
CHUNK_TOKENS = 64
"""The unit in which a KV cache is saved."""
SNAPSHOTS = 3
"""How many earlier copies of its recurrent states a slot keeps. One takes 50 MB in Qwen3.5-4B."""


class Preempted(Exception):
    """The KV cache has no room for a step, so some request must give its blocks up."""


@dataclass(frozen=True)
class DeviceLimits:
    """How a device's decoder is best fed. The defaults are the CPU's."""

    block_tokens: int = 32
    """The tokens in one block of a paged KV cache, as the plugin lays it out."""
    shared_chunk: int = 128
    """The prefill chunk while a stream is being read, since its next token waits for the step."""
    requests_at_once: int = 32
    """How many of a list of requests run together."""
    reads_whole_blocks: bool = True
    """Whether attention reads a block beyond its last token. It must then be zeroed, since zero times a NaN is NaN."""


CPU_LIMITS = DeviceLimits()
GPU_LIMITS = DeviceLimits(block_tokens=16, shared_chunk=512, reads_whole_blocks=False)


@dataclass(slots=True)
class Span:
    """Tokens to add to a slot."""

    slot: Slot
    inputs: np.ndarray
    """Ids `[tokens]`, or embeddings `[tokens, hidden]`."""
    positions: np.ndarray
    """`[axes, tokens]`"""
    logit_rows: int = 1
    """How many of the last tokens need logits."""
    is_snapshot: bool = False
    """Whether the slot must be able to go back to the end of this span."""


class Backend(Protocol):
    position_axes: int
    limits: DeviceLimits
    can_append: bool
    """Whether a slot that holds tokens takes several more in one span. Chunked prefill and prefix caching need it."""
    can_batch: bool
    """Continuous batching: whether unrelated slots run in one call, and forked ones apart. Else forks step together."""
    can_speculate: bool
    """Speculative decoding: whether computing a few draft tokens, and dropping them again, is cheap."""
    can_truncate: bool
    """Whether a slot can go back to any length. With recurrent layers it goes back only to its last few snapshots."""

    @property
    def runner_name(self) -> str:
        """What computes a decoding step now: "fused" or "openvino"."""

    def create(self, extra_inputs: Mapping[str, np.ndarray]) -> Slot:
        """`extra_inputs` are further inputs, the same for all of the slot's life."""

    def extend(self, spans: Sequence[Span]) -> np.ndarray:
        """The logits of each span's `logit_rows` in turn, `[rows, vocabulary]`. It may raise `Preempted`."""

    def has_room(self, ranges: Sequence[range]) -> bool:
        """Whether the tokens at these places fit now. Raises if they never could."""

    def is_lost(self, slot: Slot) -> bool:
        """Whether the slot's KV cache has gone with the graph that computed it. `truncate` then empties it."""

    def reach(self, slot: Slot, length: int) -> int:
        """The greatest length, up to `length`, that the slot can go back to."""

    def truncate(self, slot: Slot, length: int) -> int:
        """Returns the length that the slot then has, which is less where it cannot go back to just that."""

    def fork(self, slot: Slot, row: int | None = None) -> Slot:
        """With `row`, of an empty slot: the fork starts on that row of the further inputs."""

    def dump(self, slot: Slot, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """The bytes of those of the slot's chunks."""

    def load(self, slot: Slot, chunks: Iterable[np.ndarray]) -> int:
        """Fill an empty slot with dumped chunks, as far as there is room. Returns the length that it then has."""

    def release(self, slot: Slot) -> None: ...

    def extra_outputs(self, slot: Slot) -> dict[str, np.ndarray]:
        """The tensors that were asked for at load, `[tokens, ...]` over all of the slot's tokens."""
