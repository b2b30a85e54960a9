"""The one engine: it feeds sequences to a backend, a step at a time."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ovgenai.runtime.backend import Backend, Slot, Span
from ovgenai.runtime.pool import check_finite
from ovgenai.runtime.prefix import PrefixIndex
from ovgenai.runtime.prompt import Prompt


@dataclass(eq=False)
class Sequence:
    """The tokens of one answer in the making, and their cache."""

    prompt: Prompt
    adapters: Mapping[str, np.ndarray]
    """The graph inputs that select this request's adapters."""
    slot: Slot = None
    fed: int = 0
    """How many of its tokens the slot holds."""
    tokens: list[int] = field(default_factory=list)
    """Those generated so far."""
    logits: np.ndarray | None = None
    """For the next token, once the slot holds all the others."""
    reusable: bool = True
    """False while a step is under way, so that a cache which an exception interrupted is never kept."""
    forked: bool = False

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


@dataclass(frozen=True)
class Engine:
    backend: Backend
    embed: Callable[[np.ndarray], np.ndarray] | None
    """Turns ids into embeddings, for a decoder that takes those."""
    prefixes: PrefixIndex
    prefill_chunk: int
    rope_switch: int | None = None
    """LongRoPE: a call that reaches past this many tokens uses other frequencies, and so must all before it."""

    def open(self, prompt: Prompt, adapters: Mapping[str, np.ndarray]) -> Sequence:
        """A sequence whose `fed` tokens, if any, an earlier request already computed."""
        sequence = Sequence(prompt, adapters)
        if match := self.prefixes.take(self._context(sequence, len(prompt)), prompt.keys[:-1]):
            self.backend.truncate(*match)
            sequence.slot, sequence.fed = match
        else:
            sequence.slot = self.backend.create(adapters)
        return sequence

    def step(self, sequences: list[Sequence]) -> None:
        """Feed each sequence its next tokens: a chunk of its prompt, or the token that was just chosen."""
        spans = [self._next_span(sequence) for sequence in sequences]
        for sequence, span, logits in zip(sequences, spans, self.backend.extend(spans), strict=True):
            check_finite(logits, "decoder")
            sequence.fed += len(span.inputs)
            sequence.logits = logits[-1] if sequence.fed == len(sequence) else None
            sequence.reusable = True

    def fork(self, sequence: Sequence) -> Sequence:
        sequence.forked = True
        return replace(sequence, slot=self.backend.fork(sequence.slot), tokens=list(sequence.tokens))

    def release(self, sequence: Sequence) -> None:
        """Keep the sequence's cache for later requests if it is sound, or else free it."""
        slot, sequence.slot = sequence.slot, None
        if slot is None:
            return
        freed = [slot]
        if sequence.reusable and self.backend.can_append and (self.backend.shares_prefixes or not sequence.forked):
            freed = self.prefixes.put(self._context(sequence, sequence.fed), sequence.keys(0, sequence.fed), slot)
        for slot in freed:
            self.backend.release(slot)

    def _context(self, sequence: Sequence, length: int) -> Hashable:
        is_long = self.rope_switch is not None and length > self.rope_switch
        return is_long, *((name, values.tobytes()) for name, values in sequence.adapters.items())

    def _next_span(self, sequence: Sequence) -> Span:
        sequence.reusable = False
        least = 0
        if self.rope_switch is not None and sequence.fed <= self.rope_switch < len(sequence):
            self.backend.truncate(sequence.slot, 0)
            sequence.fed, least = 0, self.rope_switch + 1
        start, stop = sequence.fed, len(sequence)
        if self.backend.can_append:
            stop = min(stop, max(start + self.prefill_chunk, least))
        inputs = np.maximum(sequence.keys(start, stop), 0)
        if self.embed:
            inputs = self.embed(inputs)
            sequence.prompt.merge(inputs, start)
        return Span(sequence.slot, inputs, sequence.positions(start, stop))
