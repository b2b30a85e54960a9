"""The attention backend protocol: what the engine needs from a decoder, whatever holds its KV cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Slot = Any
"""One sequence's KV cache. Only the backend that made it looks inside."""
CHUNK_TOKENS = 64
"""The unit in which a KV cache is saved."""


class Preempted(Exception):
    """The KV cache has no room for a step, or gave its slots' room to another request. They must be computed again."""


@dataclass(frozen=True)
class Span:
    """Tokens to add to a slot."""

    slot: Slot
    inputs: np.ndarray
    """Ids `[tokens]`, or embeddings `[tokens, hidden]`."""
    positions: np.ndarray
    """`[axes, tokens]`"""
    logit_rows: int = 1
    """How many of the last tokens need logits."""
    is_checkpoint: bool = False
    """Whether the slot must be able to go back to the end of this span."""


class Backend(Protocol):
    position_axes: int
    can_append: bool
    """Whether a slot that holds tokens takes several more in one span. Chunked prefill and prefix caching need it."""
    can_batch: bool
    """Continuous batching: whether the spans of unrelated slots run in one call."""
    shares_prefixes: bool
    """Whether a fork goes its own way. Otherwise forks must be extended together, by equal lengths."""
    can_speculate: bool
    """Speculative decoding: whether computing a few draft tokens, and dropping them again, is cheap."""
    can_truncate: bool
    """Whether a slot can go back to any length. With recurrent layers it goes back only to its last few checkpoints."""

    @property
    def is_shared(self) -> bool:
        """Whether other requests take part in its passes just now."""

    @property
    def span_limit(self) -> int | None:
        """The most tokens that a span should have just now, for the sake of other callers."""

    def create(self, extra_inputs: Mapping[str, np.ndarray]) -> Slot:
        """`extra_inputs` are further inputs, the same for all of the slot's life."""

    def extend(self, spans: Sequence[Span]) -> list[np.ndarray]:
        """The logits `[logit_rows, vocabulary]` of each span, valid until its slot is next extended."""

    def make_room(self, ranges: Sequence[range]) -> None:
        """After `Preempted`: wait until the tokens at these places fit. Raises if they never could."""

    def truncate(self, slot: Slot, length: int) -> int:
        """Returns the length that the slot then has, which is less where it cannot go back to just that."""

    def fork(self, slot: Slot, row: int | None = None) -> Slot:
        """With `row`, of an empty slot: the fork starts on that row of the further inputs."""

    def dump(self, slot: Slot, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """The bytes of those of the slot's chunks, as far as it still has them."""

    def load(self, slot: Slot, chunks: Iterable[np.ndarray]) -> int:
        """Fill an empty slot with dumped chunks, as far as there is room. Returns the length that it then has."""

    def release(self, slot: Slot) -> None: ...

    def extra_outputs(self, slot: Slot) -> dict[str, np.ndarray]:
        """The tensors that were asked for at load, `[tokens, ...]` over all of the slot's tokens."""
