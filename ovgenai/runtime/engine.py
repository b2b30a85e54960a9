"""The one engine: it feeds sequences to a backend, a step at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ovgenai.runtime.backend import Backend, Slot, Span
from ovgenai.runtime.pool import check_finite
from ovgenai.runtime.prompt import Prompt


@dataclass(eq=False)
class Sequence:
    """All the state of one answer in the making."""

    prompt: Prompt
    slot: Slot
    fed: int = 0
    """How many of its tokens the slot holds."""
    tokens: list[int] = field(default_factory=list)
    """Those generated so far."""
    logits: np.ndarray | None = None
    """For the next token, once the slot holds all the others."""

    def __len__(self) -> int:
        return len(self.prompt) + len(self.tokens)

    def keys(self, start: int, stop: int) -> np.ndarray:
        known = len(self.prompt)
        generated = self.tokens[max(start - known, 0) : max(stop - known, 0)]
        return np.concatenate([self.prompt.keys[start:stop], np.array(generated, np.int64)])

    def positions(self, start: int, stop: int) -> np.ndarray:
        prompt = self.prompt
        generated = np.arange(max(start, len(prompt)), stop) - len(prompt) + prompt.next_position
        return np.hstack([prompt.positions[:, start:stop], np.tile(generated, (len(prompt.positions), 1))])


class Engine:
    def __init__(self, backend: Backend, embed: Callable[[np.ndarray], np.ndarray] | None, prefill_chunk: int) -> None:
        """`embed` turns ids into embeddings, for a decoder that takes those."""
        self.backend, self._embed, self._prefill_chunk = backend, embed, prefill_chunk

    def open(self, prompt: Prompt) -> Sequence:
        return Sequence(prompt, self.backend.create())

    def step(self, sequences: list[Sequence]) -> None:
        """Feed each sequence its next tokens: a chunk of its prompt, or the token that was just chosen."""
        spans = [self._next_span(sequence) for sequence in sequences]
        for sequence, span, logits in zip(sequences, spans, self.backend.extend(spans), strict=True):
            check_finite(logits, "decoder")
            sequence.fed += len(span.inputs)
            sequence.logits = logits[-1] if sequence.fed == len(sequence) else None

    def fork(self, sequence: Sequence) -> Sequence:
        return replace(sequence, slot=self.backend.fork(sequence.slot), tokens=list(sequence.tokens))

    def release(self, sequence: Sequence) -> None:
        slot, sequence.slot = sequence.slot, None
        if slot is not None:
            self.backend.release(slot)

    def _next_span(self, sequence: Sequence) -> Span:
        start, stop = sequence.fed, len(sequence)
        if self.backend.can_append:
            stop = min(stop, start + self._prefill_chunk)
        inputs = np.maximum(sequence.keys(start, stop), 0)
        if self._embed:
            inputs = self._embed(inputs)
            sequence.prompt.merge(inputs, start)
        return Span(sequence.slot, inputs, sequence.positions(start, stop))
