"""Decoding strategies: greedy or sampled decoding, and beam search."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from ovgenai.runtime.decoding.completion import CompletionState
from ovgenai.runtime.decoding.sampling import choose, end_tokens, has_penalties, largest, log_softmax
from ovgenai.runtime.request.config import GenerationConfig, StopCriteria

Fork: TypeAlias = Callable[[CompletionState], CompletionState]


class Search(Protocol):
    def advance(self) -> list[CompletionState]:
        """Add a token to the running completions, whose logits are ready. Returns those that run on."""

    def completions(self) -> list[CompletionState]: ...


class Sampling:
    """Greedy or random. The prompt is computed once, however many completions are wanted."""

    def __init__(self, first: CompletionState, config: GenerationConfig, fork: Fork) -> None:
        self._completions = [first]
        self._config = config
        self._fork = fork
        self._rng = np.random.default_rng(config.rng_seed)
        self._is_random = config.is_multinomial()
        self._is_restricted = first.logits_processor is not None or has_penalties(config)

    def advance(self) -> list[CompletionState]:
        while len(self._completions) < self._config.num_return_sequences:
            self._completions.append(self._fork(self._completions[0]))
        for completion in self._completions:
            if not completion.finished:
                token = self._choose(completion)
                if self._is_random or self._config.logprobs:
                    completion.score += float(log_softmax(completion.logits)[token])
                completion.add(token)
        return [completion for completion in self._completions if not completion.finished]

    def _choose(self, completion: CompletionState) -> int:
        """Plain greedy decoding takes the token that the engine found for the whole batch."""
        if self._is_restricted:
            return choose(completion.restrict(completion.logits), self._config, self._rng)
        if self._is_random:
            return choose(completion.logits, self._config, self._rng)
        return completion.sequence.best_token

    def completions(self) -> list[CompletionState]:
        return self._completions


@dataclass
class _Group:
    running: list[CompletionState]
    finished: list[CompletionState] = field(default_factory=list)


class BeamSearch:
    """transformers' beam search. With several groups, each is penalised for the tokens that those before it chose."""

    def __init__(self, first: CompletionState, config: GenerationConfig, fork: Fork) -> None:
        self._config, self._fork = config, fork
        self._groups = [_Group([first]) for _ in range(config.num_beam_groups)]
        self._width = config.num_beams // config.num_beam_groups
        self._candidates = self._width * max(2, 1 + len(end_tokens(config)))  # enough even if each beam could end

    def advance(self) -> list[CompletionState]:
        chosen: Counter[int] = Counter()
        for group in self._groups:
            if group.running:
                self._extend(group, chosen)
                chosen.update(completion.sequence.tokens[-1] for completion in group.running)
                if self._is_done(group):
                    group.running = []
        return [completion for group in self._groups for completion in group.running]

    def completions(self) -> list[CompletionState]:
        found = [completion for group in self._groups for completion in group.finished or group.running]
        return sorted(found, key=lambda completion: -completion.score)[: self._config.num_return_sequences]

    def _extend(self, group: _Group, chosen: Counter[int]) -> None:
        parents, group.running = group.running, []
        scores = np.stack([beam.restrict(log_softmax(beam.logits)) + np.float32(beam.score) for beam in parents])
        scores[:, list(chosen)] -= self._config.diversity_penalty * np.array(list(chosen.values()), np.float32)
        for rank, index in enumerate(largest(scores.ravel(), self._candidates)):
            row, token = divmod(int(index), scores.shape[1])
            if len(group.running) == self._width or scores[row, token] == -np.inf:
                break
            child = self._fork(parents[row])
            child.score = float(scores[row, token])
            child.add(token)
            if not child.finished:
                group.running.append(child)
            elif rank < self._width:
                child.score = self._per_length(child.score, len(child.sequence.tokens))
                group.finished = sorted([*group.finished, child], key=lambda beam: -beam.score)[: self._width]

    def _is_done(self, group: _Group) -> bool:
        criteria = self._config.stop_criteria
        if not group.running or len(group.finished) < self._width:
            return False
        best = group.running[0]
        at_limit = criteria is StopCriteria.NEVER and self._config.length_penalty > 0
        best_possible = self._per_length(best.score, best.limit if at_limit else len(best.sequence.tokens))
        return criteria is StopCriteria.EARLY or best_possible <= group.finished[-1].score

    def _per_length(self, score: float, length: int) -> float:
        return score / length**self._config.length_penalty
