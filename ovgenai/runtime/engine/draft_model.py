"""Speculative decoding with a draft model: a small model with the same vocabulary writes ahead."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ovgenai.runtime.engine.engine import Engine, Sequence
from ovgenai.runtime.engine.prompt import Prompt, TextChunk
from ovgenai.runtime.engine.speculative import Proposer

LEAST_CONFIDENCE = 0.4


@dataclass(frozen=True)
class Drafter:
    """A loaded draft model. All requests share it."""

    engine: Engine
    capacity: int
    vocabulary: int
    """Ids from here on only pad a model's table, each model's in its own way."""


@dataclass
class DraftModelProposer:
    """It holds a KV cache of the draft model until its block ends. The draft model sees no media."""

    drafter: Drafter
    most_tokens: int
    least_confidence: float
    """A draft ends with the first token that the draft model gives a lower probability."""
    cheaper: Proposer | None
    """Is asked first."""
    _sequence: Sequence | None = None

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool = False) -> list[int]:
        if self.cheaper and (found := self.cheaper.propose(keys, limit, is_shared=is_shared)):
            return found
        engine, ids = self.drafter.engine, keys[(keys >= 0) & (keys < self.drafter.vocabulary)]
        limit = min(limit, self.most_tokens, self.drafter.capacity - len(ids))
        if is_shared or limit <= 0 or not len(ids):  # a batch would wait for this request's drafts
            return []
        if self._sequence is None:
            self._sequence = engine.open(Prompt([TextChunk(ids)], engine.backend.position_axes), {})
        sequence, draft, confidence = self._sequence, list[int](), 1.0
        known = ids[len(sequence.prompt) :].tolist()
        while len(draft) < limit and confidence >= self.least_confidence:
            logits = engine.logits_after(sequence, known + draft)[: self.drafter.vocabulary]
            draft.append(int(logits.argmax()))
            confidence = 1 / np.exp(logits - logits.max()).sum()
        return draft

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sequence is not None:
            self.drafter.engine.release(self._sequence)
