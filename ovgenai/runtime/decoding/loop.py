"""The decode loop of every task: it steps the completions of one prompt, or of several side by side."""

from collections.abc import Mapping
from functools import partial
from typing import Self

from ovgenai.runtime.decoding.completion import CompletionState, LogitsProcessor
from ovgenai.runtime.decoding.search import BeamSearch, Sampling, Search
from ovgenai.runtime.engine.engine import Engine, Sequence
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.text.text_tokenizer import Detokenizer


class DecodeLoop:
    """It owns the sequences that it is given, and releases them when its block ends."""

    def __init__(
        self, engine: Engine, config: GenerationConfig, detokenizer: Detokenizer, metrics: PerfMetrics
    ) -> None:
        self._engine = engine
        self._config = config
        self._detokenizer = detokenizer
        self._metrics = metrics
        self._searches: dict[Search, list[CompletionState]] = {}
        """Each with its completions that have not ended."""
        self._open: list[Sequence] = []
        self._clock = metrics.called
        self._has_advanced = False

    def add(
        self,
        sequence: Sequence,
        limit: int,
        logits_processor: LogitsProcessor | None = None,
        markers: Mapping[int, str] | None = None,
    ) -> CompletionState:
        """Answer the sequence's prompt in at most `limit` tokens."""
        self._open.append(sequence)
        first = CompletionState(
            sequence, self._config, self._detokenizer, limit, logits_processor, self._metrics, markers
        )
        search = BeamSearch if self._config.is_beam_search() else Sampling
        self._searches[search(first, self._config, partial(_fork, self._engine, self._open))] = [first]
        return first

    @property
    def running(self) -> list[Sequence]:
        return [completion.sequence for completions in self._searches.values() for completion in completions]

    def step(self) -> bool:
        """Step the engine on this thread. Returns whether tokens were chosen, as none is before a prefill's end."""
        running = self.pruned()
        start = self._metrics.now()
        self._engine.step(running)
        self.count_step(self._metrics.now() - start)
        if running[0].logits is None:
            return False
        self.advance()
        return True

    def pruned(self) -> list[Sequence]:
        """Release the sequences that have ended, and return the others."""
        running = self.running
        if running != self._open:
            self._release_all_but(running)
        return running

    def count_step(self, seconds: float) -> None:
        self._metrics.durations["decode" if self._has_advanced else "prefill"].append(1000 * seconds)

    def advance(self) -> None:
        """Choose the next token of each running sequence, whose logits must be ready."""
        metrics = self._metrics
        start = metrics.now()
        self._searches = {search: active and search.advance() for search, active in self._searches.items()}
        now = metrics.record("sampling", start)
        if self._has_advanced or "first_token" not in metrics.durations:
            metrics.record("next_token" if self._has_advanced else "first_token", self._clock)
        self._has_advanced = True
        self._clock = now

    def completions(self) -> list[list[CompletionState]]:
        """For each prompt, the best first."""
        return [search.completions() for search in self._searches]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release_all_but([])

    def _release_all_but(self, kept: list[Sequence]) -> None:
        staying = set(kept)
        for sequence in self._open:
            if sequence not in staying:
                self._engine.release(sequence)
        self._open[:] = kept


def _fork(engine: Engine, opened: list[Sequence], completion: CompletionState) -> CompletionState:
    """Not a method: a search that held its `DecodeLoop` would make a cycle, which keeps the weights mapped."""
    opened.append(sequence := engine.fork(completion.sequence))
    return completion.fork(sequence)
