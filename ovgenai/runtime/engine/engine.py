"""The inference engine: steps sequences through chunked prefill, decoding and speculative decoding."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.backend import CHUNK_TOKENS, Backend, Preempted, Slot, Span
from ovgenai.runtime.engine.prefix_cache import PrefixCache, common_length
from ovgenai.runtime.engine.prefix_store import PrefixStore
from ovgenai.runtime.engine.prompt import Prompt
from ovgenai.runtime.engine.speculative import Proposer


@dataclass(eq=False)
class Sequence:
    """The tokens of one completion, and their KV cache."""

    prompt: Prompt
    extra_inputs: Mapping[str, np.ndarray]
    """Further graph inputs: those that select this request's adapters, or an encoder's output."""
    slot: Slot = None
    num_computed_tokens: int = 0
    """How many of its tokens the slot holds."""
    tokens: list[int] = field(default_factory=list)
    """Those generated so far."""
    logits: np.ndarray | None = None
    """For the next token, once the slot holds all the others."""
    reusable: bool = True
    """False while a step is under way, so that a KV cache which an exception interrupted is never kept."""
    forked: bool = False
    proposer: Proposer | None = None
    """Speculative decoding: where set, its draft tokens are verified along with each chosen token."""
    limit: int = 0
    """The length that it cannot pass, so that nothing is drafted beyond it."""
    draft_tokens: list[tuple[int, np.ndarray]] = field(default_factory=list)
    """Those that the slot holds beyond `num_computed_tokens`, each with the logits that follow it."""
    checkpoints: frozenset[int] = frozenset()
    """The lengths at which prefill pauses to save the recurrent states."""
    passes: int = 0
    """Of the decoder, not counting those on the start of a long prompt."""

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
    prefix_cache: PrefixCache
    prefill_chunk: int
    rope_switch: int | None = None
    """LongRoPE: a call that reaches past this many tokens uses other frequencies, and so must all before it."""
    prefix_store: PrefixStore | None = None
    _resuming: threading.Lock = field(default_factory=threading.Lock)
    """Preempted requests resume one at a time, and before any new one starts."""

    @property
    def can_speculate(self) -> bool:
        return self.backend.can_speculate and self.rope_switch is None

    def open(self, prompt: Prompt, extra_inputs: Mapping[str, np.ndarray]) -> Sequence:
        """A new sequence. On a prefix cache hit, it starts with `num_computed_tokens` above 0."""
        with self._resuming:
            sequence = Sequence(prompt, extra_inputs)
        context, wanted = self._context(sequence, len(prompt)), prompt.keys[:-1]
        if self.backend.shares_prefixes:
            with self.prefix_cache.lock:
                match = self.prefix_cache.find(context, wanted)
                match = match and (self.backend.fork(match[0]), match[1])
        else:
            match = self.prefix_cache.take(context, wanted)
        sequence.slot, shared = match or (self.backend.create(extra_inputs), 0)
        sequence.num_computed_tokens = shared and self.backend.truncate(sequence.slot, shared)
        if self.prefix_store:
            self._load(sequence, self.prefix_store, context)
        if not self.backend.can_truncate:  # what two prompts share, such as a system prompt, a third may share too
            sequence.checkpoints = frozenset({shared, *prompt.branch_points})
        return sequence

    def _load(self, sequence: Sequence, store: PrefixStore, context: Hashable) -> None:
        """Start from the disk's prefix, if that is longer than the one in memory."""
        files = store.find(context, sequence.prompt.keys[:-1])
        if len(files) * CHUNK_TOKENS > sequence.num_computed_tokens:
            self.backend.truncate(sequence.slot, 0)
            sequence.num_computed_tokens = self.backend.load(sequence.slot, store.read(files))

    def open_batch(self, prompt: Prompt, inputs: Mapping[str, np.ndarray], count: int) -> list[Sequence]:
        """Sequences that must be stepped together, each on its own row of `inputs`."""
        first = self.backend.create(inputs)
        slots = [first, *(self.backend.fork(first, row) for row in range(1, count))]
        return [Sequence(prompt, inputs, slot, forked=True) for slot in slots]

    def step(self, sequences: list[Sequence]) -> None:
        """Compute each sequence's next tokens: a chunk of its prompt, or the token that was just chosen.

        An accepted draft token has been computed already, so the sampler knows nothing of speculation.
        """
        behind = (each for each in sequences if each.num_computed_tokens < len(each))
        if behind_still := [each for each in behind if not self._accepts_draft_token(each)]:
            try:
                self._compute(behind_still, [self._propose(sequence) for sequence in behind_still])
            except Preempted:
                self._resume(sequences, behind_still)

    def _compute(self, sequences: list[Sequence], drafts: list[list[int]]) -> None:
        spans = [self._next_span(sequence, draft) for sequence, draft in zip(sequences, drafts, strict=True)]
        for sequence, draft, span, logits in zip(sequences, drafts, spans, self.backend.extend(spans), strict=True):
            check_finite(logits, "decoder")
            sequence.num_computed_tokens += len(span.inputs) - len(draft)
            sequence.logits = logits[0] if sequence.num_computed_tokens == len(sequence) else None
            sequence.passes += sequence.logits is not None
            sequence.draft_tokens, sequence.reusable = list(zip(draft, logits[1:], strict=True)), True
            if self.backend.shares_prefixes and sequence.num_computed_tokens == len(sequence.prompt):
                self._keep(sequence, self.backend.fork(sequence.slot))  # others need not wait for its answer to end

    def _resume(self, sequences: list[Sequence], behind: list[Sequence]) -> None:
        """Preemption by recomputation: free the request's KV cache, wait for room, fill it again, and take the step."""
        self._empty(sequences)
        with self._resuming:
            while True:
                try:
                    self._recompute(sequences)
                    return self._compute(behind, [[] for _ in behind])
                except Preempted:  # those that were running grew meanwhile
                    self._empty(sequences)

    def _empty(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            sequence.reusable, sequence.draft_tokens = False, []
            self.backend.truncate(sequence.slot, 0)

    def _recompute(self, sequences: list[Sequence]) -> None:
        """Fill the empty slots up to `num_computed_tokens`. What two sequences have in common is shared again."""
        keys = [each.keys(0, each.num_computed_tokens) for each in sequences]
        matches = [
            max([(0, 0), *((common_length(own, other), index) for index, other in enumerate(keys[:number]))])
            for number, own in enumerate(keys)
        ]
        self.backend.make_room([range(shared, len(each)) for each, (shared, _) in zip(sequences, matches, strict=True)])
        for sequence, (start, index) in zip(sequences, matches, strict=True):
            if start:
                empty, sequence.slot = sequence.slot, self.backend.fork(sequences[index].slot)
                self.backend.release(empty)
                self.backend.truncate(sequence.slot, start)
            while start < sequence.num_computed_tokens:
                stop = sequence.prompt.next_break(min(sequence.num_computed_tokens, start + self._chunk))
                self.backend.extend([self._span(sequence, start, stop, [])])
                start = stop
            sequence.reusable = True

    def rewind(self, sequence: Sequence, tokens: list[int]) -> None:
        """Put `tokens` in place of those generated. The KV cache keeps what both have in common."""
        if (old := sequence.tokens) != tokens:
            shared = next((at for at, token in enumerate(old) if tokens[at : at + 1] != [token]), len(old))
            sequence.tokens, sequence.logits = tokens, None
            if (kept := len(sequence.prompt) + min(shared, len(tokens) - 1)) < sequence.num_computed_tokens:
                crosses = self.rope_switch is not None and kept <= self.rope_switch < sequence.num_computed_tokens
                kept = kept if self.backend.can_append and not crosses else 0
                sequence.num_computed_tokens = self.backend.truncate(sequence.slot, kept)

    def logits_after(
        self, sequence: Sequence, tokens: list[int], step: Callable[[list[Sequence]], None] | None = None
    ) -> np.ndarray:
        """`step` stands in for the engine's own, for a caller that times each step or may cancel between them."""
        self.rewind(sequence, tokens)
        while sequence.logits is None:
            (step or self.step)([sequence])
        return sequence.logits

    def fork(self, sequence: Sequence) -> Sequence:
        sequence.forked = True
        return replace(sequence, slot=self.backend.fork(sequence.slot), tokens=list(sequence.tokens))

    def release(self, sequence: Sequence) -> None:
        """Leave the sequence's KV cache to the prefix cache if it is intact, or else free it."""
        slot, sequence.slot = sequence.slot, None
        if slot is None:
            return
        is_intact = sequence.reusable and (self.backend.shares_prefixes or not sequence.forked)
        try:
            if is_intact and self.prefix_store:
                length, dump = sequence.num_computed_tokens, partial(self.backend.dump, slot)
                self.prefix_store.put(self._context(sequence, length), sequence.keys(0, length), dump)
        finally:
            if is_intact and self.backend.can_append and self.prefix_cache.capacity:
                self._keep(sequence, slot)
            else:
                self.backend.release(slot)

    def _keep(self, sequence: Sequence, slot: Slot) -> None:
        length = sequence.num_computed_tokens
        for freed in self.prefix_cache.put(self._context(sequence, length), sequence.keys(0, length), slot):
            self.backend.release(freed)

    def _accepts_draft_token(self, sequence: Sequence) -> bool:
        if sequence.draft_tokens and sequence.draft_tokens[0][0] == sequence.tokens[-1]:
            sequence.logits = sequence.draft_tokens.pop(0)[1]
            sequence.num_computed_tokens += 1
            return True
        if sequence.draft_tokens:
            sequence.reusable, sequence.draft_tokens = False, []
            sequence.num_computed_tokens = self.backend.truncate(sequence.slot, sequence.num_computed_tokens)
        return False

    def _propose(self, sequence: Sequence) -> list[int]:
        is_decoding = sequence.tokens and sequence.num_computed_tokens == len(sequence) - 1
        if not (sequence.proposer and is_decoding and self.can_speculate):
            return []
        keys, room = sequence.keys(0, len(sequence)), sequence.limit - len(sequence) - 1
        return sequence.proposer.propose(keys, room, is_shared=self.backend.is_shared)

    def _context(self, sequence: Sequence, length: int) -> Hashable:
        is_long = self.rope_switch is not None and length > self.rope_switch
        return is_long, *((name, values.tobytes()) for name, values in sequence.extra_inputs.items())

    def _next_span(self, sequence: Sequence, draft: list[int]) -> Span:
        sequence.reusable = False
        least = 0
        if self.rope_switch is not None and sequence.num_computed_tokens <= self.rope_switch < len(sequence):
            self.backend.truncate(sequence.slot, 0)
            sequence.num_computed_tokens, least = 0, self.rope_switch + 1
        start, stop = sequence.num_computed_tokens, len(sequence)
        if self.backend.can_append:
            pauses = (length for length in sequence.checkpoints if length > start)
            stop = sequence.prompt.next_break(min(stop, max(start + self._chunk, least), *pauses))
        return self._span(sequence, start, stop, draft)

    @property
    def _chunk(self) -> int:
        return min(self.prefill_chunk, self.backend.span_limit or self.prefill_chunk)

    def _span(self, sequence: Sequence, start: int, stop: int, draft: list[int]) -> Span:
        inputs = np.append(np.maximum(sequence.keys(start, stop), 0), np.array(draft, np.int64))
        if self.embed:
            inputs = self.embed(inputs)
            sequence.prompt.merge(inputs, start)
        positions = sequence.positions(start, stop + len(draft))
        return Span(sequence.slot, inputs, positions, 1 + len(draft), stop in sequence.checkpoints)
