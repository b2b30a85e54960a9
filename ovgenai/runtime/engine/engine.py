"""The inference engine: steps sequences through chunked prefill, decoding and speculative decoding."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ovgenai.runtime.device.overflow import Overflowed, again_after_overflow
from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.backend import CHUNK_TOKENS, Backend, Slot, Span
from ovgenai.runtime.engine.prefix_cache import PrefixCache, common_length
from ovgenai.runtime.engine.prefix_store import PrefixStore
from ovgenai.runtime.engine.prompt import Prompt


class Proposer(Protocol):
    """One request's source of draft tokens."""

    def propose(self, keys: np.ndarray, limit: int, *, is_shared: bool) -> list[int]:
        """At most `limit` tokens to follow `keys`. `is_shared` says that other requests pay for the pass too."""


class DraftToken(NamedTuple):
    token: int
    logits: np.ndarray
    """Those that follow the token."""
    best_token: int


@dataclass(eq=False)
class Sequence:
    """The tokens of one completion, and their KV cache."""

    prompt: Prompt
    extra_inputs: Mapping[str, np.ndarray]
    """Further graph inputs: those that select this request's adapters, or an encoder's output."""
    slot: Slot = None
    num_computed_tokens: int = 0
    """How many of its tokens the slot holds."""
    num_cached_tokens: int = 0
    """How many of its tokens came from a prefix cache."""
    tokens: list[int] = field(default_factory=list)
    """The generated tokens."""
    logits: np.ndarray | None = None
    """The next token's logits, once the slot holds all the others."""
    best_token: int = 0
    """The token with the largest of `logits`."""
    is_intact: bool = True
    """False while a step is under way, so that a KV cache which an exception interrupted is never kept."""
    is_preempted: bool = False
    """Whether its KV cache was freed, and computing it again has not begun."""
    forked: bool = False
    proposer: Proposer | None = None
    """Speculative decoding: where set, its draft tokens are verified along with each chosen token."""
    limit: int = 0
    """The length that it cannot pass, so that nothing is drafted beyond it."""
    draft_tokens: list[DraftToken] = field(default_factory=list)
    """The tokens that the slot holds beyond `num_computed_tokens`."""
    snapshots: frozenset[int] = frozenset()
    """The lengths at which prefill pauses to save the recurrent states."""
    passes: int = 0
    """Decoder passes that produced logits."""

    def __len__(self) -> int:
        return len(self.prompt.keys) + len(self.tokens)

    def keys(self, start: int, stop: int) -> np.ndarray:
        known = len(self.prompt.keys)
        generated = np.array(self.tokens[max(start - known, 0) : max(stop - known, 0)], np.int64)
        return generated if start >= known else np.concatenate([self.prompt.keys[start:stop], generated])

    def positions(self, start: int, stop: int) -> np.ndarray:
        prompt = self.prompt
        known = len(prompt.keys)
        shift = prompt.next_position - known
        generated = np.arange(max(start, known) + shift, stop + shift)[None].repeat(len(prompt.positions), 0)
        return generated if start >= known else np.hstack([prompt.positions[:, start:stop], generated])


@dataclass(frozen=True, eq=False)
class Engine:
    """Threads may share one only if its backend is stateful and it caches no prefixes. Otherwise use a `Scheduler`."""

    backend: Backend
    embed: Callable[[np.ndarray], np.ndarray] | None
    """Turns ids into embeddings, for a decoder that takes those."""
    prefix_cache: PrefixCache
    prefill_chunk: int
    rope_switch: int | None = None
    """LongRoPE: a call that reaches past this many tokens uses other frequencies, and so must all before it."""
    prefix_store: PrefixStore | None = None

    @property
    def can_speculate(self) -> bool:
        return self.backend.can_speculate and self.rope_switch is None

    def open(self, prompt: Prompt, extra_inputs: Mapping[str, np.ndarray]) -> Sequence:
        """A new sequence. On a prefix cache hit, it starts with `num_computed_tokens` above 0."""
        sequence = Sequence(prompt, extra_inputs)
        context = self._context(sequence, len(prompt))
        if not self.backend.can_truncate:  # what two prompts share, such as a system prompt, a third may share too
            parting = self.prefix_cache.longest_match(context, prompt.keys[:-1])
            sequence.snapshots = frozenset({parting, *prompt.branch_points})
        if self.backend.can_batch:
            match = self.prefix_cache.find(context, prompt.keys[:-1], self.backend.reach)
            match = match and (self.backend.fork(match[0]), match[1])
        else:
            match = self.prefix_cache.take(context, prompt.keys[:-1])
        sequence.slot, shared = match or (self.backend.create(extra_inputs), 0)
        try:
            sequence.num_computed_tokens = shared and self.backend.truncate(sequence.slot, shared)
            if self.prefix_store:
                self._load(sequence, self.prefix_store, context)
        except Exception:
            self.backend.release(sequence.slot)
            raise
        sequence.num_cached_tokens = sequence.num_computed_tokens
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

    def behind(self, sequences: list[Sequence]) -> list[Sequence]:
        """Those of one request's sequences that the next step must compute; none once all have their logits.

        An accepted draft token has been computed already, so the sampler knows nothing of speculation. Preempted
        sequences are computed again in turn, so that each can share the start that it has in common with an earlier.
        """
        behind: list[Sequence] = []
        for index, sequence in enumerate(sequences):
            if sequence.is_preempted:
                if behind:
                    break
                self._share_start(sequence, sequences[:index])
            if sequence.num_computed_tokens < len(sequence) and not self._accepts_draft_token(sequence):
                behind.append(sequence)
        return behind

    def step(self, sequences: list[Sequence], chunk: int | None = None) -> None:
        """Compute each sequence's next tokens: up to `chunk` of its prompt, or the token that was just chosen.

        After an exception, `Preempted` among them, the step can be taken again.
        """
        sequences = [sequence for sequence in sequences if sequence.num_computed_tokens < len(sequence)]
        if not sequences:
            return
        again_after_overflow(partial(self._step, sequences, chunk or self.prefill_chunk))

    def _step(self, sequences: list[Sequence], chunk: int) -> None:
        for sequence in sequences:
            self._prepare(sequence)
        drafts = [self._propose(sequence, is_shared=len(sequences) > 1) for sequence in sequences]
        spans = self._spans(sequences, drafts, chunk)
        try:
            logits = self.backend.extend(spans)
        except Overflowed:
            if self.prefix_store:
                self.prefix_store.retire()
            raise
        best = logits.argmax(1)  # the one pass over the vocabulary: it finds a NaN or an infinity too
        check_finite(logits[np.arange(len(best)), best], "decoder")
        best_tokens = best.tolist()
        row = 0
        for sequence, draft, span in zip(sequences, drafts, spans, strict=True):
            sequence.num_computed_tokens += len(span.inputs) - len(draft)
            sequence.is_intact = True
            sequence.logits = None
            if sequence.num_computed_tokens == len(sequence):
                sequence.logits = logits[row]
                sequence.best_token = best_tokens[row]
                sequence.passes += 1
            if draft:
                following = range(row + 1, row + span.logit_rows)
                pairs = zip(draft, following, strict=True)
                sequence.draft_tokens = [DraftToken(token, logits[at], best_tokens[at]) for token, at in pairs]
            row += span.logit_rows
            if self.backend.can_batch and sequence.num_computed_tokens == len(sequence.prompt.keys):
                self._keep(sequence, self.backend.fork(sequence.slot))  # others need not wait for its answer to end

    def preempt(self, sequences: list[Sequence]) -> None:
        """Free the KV cache of one request's sequences. Their next steps compute it again."""
        for sequence in sequences:
            if sequence.slot is not None:
                sequence.num_computed_tokens = self.backend.truncate(sequence.slot, 0)
                sequence.draft_tokens = []
                sequence.is_preempted = True
                if not self.backend.can_truncate:  # for its forks to start from
                    sequence.snapshots |= {len(sequence.prompt)}

    def has_room(self, sequences: list[Sequence]) -> bool:
        """Whether one request's preempted sequences fit into the KV cache now. Raises if they never could."""
        ranges = []
        for index, sequence in enumerate(sequences):
            shared, _ = self._longest_start(sequence, sequences[:index])
            ranges.append(range(shared, len(sequence)))
        return self.backend.has_room(ranges)

    def _share_start(self, sequence: Sequence, earlier: list[Sequence]) -> None:
        sequence.is_preempted = False
        shared, source = self._longest_start(sequence, earlier)
        if source is not None:
            empty = sequence.slot
            sequence.slot = self.backend.fork(source.slot)
            self.backend.release(empty)
            sequence.num_computed_tokens = self.backend.truncate(sequence.slot, shared)

    def _longest_start(self, sequence: Sequence, others: list[Sequence]) -> tuple[int, Sequence | None]:
        """How many tokens, short of its last, the sequence can share with the most similar of `others`; and which."""
        keys = sequence.keys(0, len(sequence) - 1)
        if not self.backend.can_truncate:  # no snapshot lies within an answer
            keys = keys[: len(sequence.prompt)]
        matches = ((common_length(keys, other.keys(0, len(other))), other) for other in others)
        return max(matches, key=lambda match: match[0], default=(0, None))

    def rewind(self, sequence: Sequence, tokens: list[int]) -> None:
        """Put `tokens` in place of those generated. The KV cache keeps what both have in common."""
        old = sequence.tokens
        if old == tokens:
            return
        shared = next((at for at, token in enumerate(old) if tokens[at : at + 1] != [token]), len(old))
        sequence.tokens = tokens
        sequence.logits = None
        kept = len(sequence.prompt) + min(shared, len(tokens) - 1)
        if kept < sequence.num_computed_tokens:
            crosses = self.rope_switch is not None and kept <= self.rope_switch < sequence.num_computed_tokens
            kept = kept if self.backend.can_append and not crosses else 0
            sequence.num_computed_tokens = self.backend.truncate(sequence.slot, kept)

    def logits_after(self, sequence: Sequence, tokens: list[int]) -> np.ndarray:
        """Step the sequence alone, on this thread, until it has the logits that follow `tokens`."""
        self.rewind(sequence, tokens)
        while sequence.logits is None:
            self.step([sequence])
        return sequence.logits

    def fork(self, sequence: Sequence) -> Sequence:
        sequence.forked = True
        return replace(sequence, slot=self.backend.fork(sequence.slot), tokens=list(sequence.tokens))

    def release(self, sequence: Sequence) -> None:
        """Leave the sequence's KV cache to the prefix cache if it is intact, or else free it."""
        slot = sequence.slot
        sequence.slot = None
        if slot is None:
            return
        length = sequence.num_computed_tokens
        is_intact = length and sequence.is_intact and (self.backend.can_batch or not sequence.forked)
        is_intact = is_intact and not self.backend.is_lost(slot)
        try:
            if is_intact and self.prefix_store:
                dump = partial(self.backend.dump, slot)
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
        if not sequence.draft_tokens or sequence.draft_tokens[0].token != sequence.tokens[-1]:
            return False
        _, sequence.logits, sequence.best_token = sequence.draft_tokens.pop(0)
        sequence.num_computed_tokens += 1
        return True

    def _prepare(self, sequence: Sequence) -> None:
        """Drop what the slot must not hold: wrong draft tokens, or what a step that failed has left."""
        kept = sequence.num_computed_tokens
        is_clean = sequence.is_intact and not sequence.draft_tokens and not self.backend.is_lost(sequence.slot)
        sequence.is_intact = False
        sequence.draft_tokens = []
        if self.rope_switch is not None and kept <= self.rope_switch < len(sequence):
            sequence.num_computed_tokens = self.backend.truncate(sequence.slot, 0)
        elif not is_clean:
            sequence.num_computed_tokens = self.backend.truncate(sequence.slot, kept)

    def _propose(self, sequence: Sequence, *, is_shared: bool) -> list[int]:
        is_decoding = sequence.tokens and sequence.num_computed_tokens == len(sequence) - 1
        if not (sequence.proposer and is_decoding and self.can_speculate):
            return []
        room = sequence.limit - len(sequence) - 1
        return sequence.proposer.propose(sequence.keys(0, len(sequence)), room, is_shared=is_shared)

    def _context(self, sequence: Sequence, length: int) -> Hashable:
        is_long = self.rope_switch is not None and length > self.rope_switch
        return is_long, *((name, values.tobytes()) for name, values in sequence.extra_inputs.items())

    def _spans(self, sequences: list[Sequence], drafts: list[list[int]], chunk: int) -> list[Span]:
        spans = []
        for sequence, draft in zip(sequences, drafts, strict=True):
            start = sequence.num_computed_tokens
            stop = self._next_stop(sequence, chunk)
            ids = sequence.keys(start, stop)
            if draft:
                ids = np.append(ids, draft)
            positions = sequence.positions(start, stop + len(draft))
            spans.append(Span(sequence.slot, ids, positions, 1 + len(draft), stop in sequence.snapshots))
        if self.embed:
            rows = self.embed(np.maximum(np.concatenate([span.inputs for span in spans]), 0))
            for sequence, span in zip(sequences, spans, strict=True):
                count = len(span.inputs)
                span.inputs = rows[:count]
                rows = rows[count:]
                sequence.prompt.merge(span.inputs, sequence.num_computed_tokens)
        return spans

    def _next_stop(self, sequence: Sequence, chunk: int) -> int:
        start = sequence.num_computed_tokens
        length = len(sequence)
        if length - start == 1 or not self.backend.can_append:
            return length
        crosses = self.rope_switch is not None and start <= self.rope_switch < length
        stop = max(start + chunk, (self.rope_switch or 0) + 1 if crosses else 0)
        pauses = (pause for pause in sequence.snapshots if pause > start)
        return sequence.prompt.next_break(min(length, stop, *pauses))
