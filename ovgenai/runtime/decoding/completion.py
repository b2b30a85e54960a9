"""The state of one completion (its text, score and finish reason), and the logits processor protocol."""

import copy
from collections.abc import Collection, Mapping
from typing import Protocol, Self

import numpy as np

from ovgenai.runtime.decoding.sampling import end_tokens, largest, log_softmax, penalised
from ovgenai.runtime.engine.engine import Sequence
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason, TokenLogprob
from ovgenai.runtime.text.text_tokenizer import Detokenizer, IncrementalDetokenizer


class LogitsProcessor(Protocol):
    """Restricts the next token of one completion, as a grammar does."""

    @property
    def complete(self) -> bool: ...

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        """Set the scores of the tokens that may not come next to minus infinity."""

    def add(self, token: int) -> None:
        """It is not told of an end token."""

    def fork(self) -> Self: ...


class CompletionState:
    def __init__(
        self,
        sequence: Sequence,
        config: GenerationConfig,
        detokenizer: Detokenizer,
        limit: int,
        logits_processor: LogitsProcessor | None,
        metrics: PerfMetrics,
        markers: Mapping[int, str] | None = None,
    ) -> None:
        """`markers` are special tokens, which `text` leaves out and `marked` has."""
        self._markers, self._marks = markers or {}, tuple[tuple[int, str], ...]()
        self.sequence, self.limit = sequence, limit
        self.text, self.score = "", 0.0
        self.stop_string: str | None = None
        self.logprobs: list[TokenLogprob] = []
        self.finish_reason = GenerationFinishReason.NONE
        self._config, self._ends, self.logits_processor = config, end_tokens(config), logits_processor
        self._detokenizer = IncrementalDetokenizer(detokenizer, skip_special_tokens=config.skip_special_tokens)
        self._metrics = metrics

    @property
    def finished(self) -> bool:
        return self.finish_reason is not GenerationFinishReason.NONE

    @property
    def logits(self) -> np.ndarray:
        assert self.sequence.logits is not None
        return self.sequence.logits

    @property
    def settled(self) -> int:
        """How much of the text is final. Its end may yet turn out to begin a stop string."""
        if self.finished or self._config.include_stop_str_in_output:
            return len(self.text)
        return len(self.text) - _overlap(self.text, self._config.stop_strings)

    @property
    def marked(self) -> str:
        """The settled text, with the markers in their places."""
        parts, start, end = [], 0, self.settled
        for place, marker in self._marks:
            if place <= end:
                parts += [self.text[start:place], marker]
                start = place
        return "".join([*parts, self.text[start:end]])

    def follow(self, tokens: list[int]) -> None:
        """Decode as if after these tokens of whole characters. Some tokenizers drop the space that begins a text."""
        for token in tokens:
            self._detokenizer.add(token)

    def restrict(self, scores: np.ndarray) -> np.ndarray:
        """A copy of `scores` under the penalties and the logits processor."""
        scores = penalised(scores, self.sequence, self._config)
        if self.logits_processor:
            self.logits_processor.apply(scores, [token for token in self._ends if token < len(scores)])
        return scores

    def add(self, token: int) -> None:
        if count := self._config.logprobs:
            logprobs = log_softmax(self.logits)
            top = {int(index): float(logprobs[index]) for index in largest(logprobs, count)}
            self.logprobs.append(TokenLogprob(token, float(logprobs[token]), top))
        self.sequence.tokens.append(token)
        if token in self._ends:
            self.finish(GenerationFinishReason.STOP)
            return
        if token in self._markers:
            self._marks += ((len(self.text), self._markers[token]),)
        start = self._metrics.now()
        self._write(self._detokenizer.add(token))
        self._metrics.record("detokenization", start)
        if self.logits_processor:
            self.logits_processor.add(token)
            if self.logits_processor.complete:
                self.finish(GenerationFinishReason.STOP)
        if len(self.sequence.tokens) >= self.limit:
            self.finish(GenerationFinishReason.LENGTH)

    def finish(self, reason: GenerationFinishReason) -> None:
        if not self.finished:
            self._write(self._detokenizer.end())
        if not self.finished:
            self.finish_reason = reason

    def fork(self, sequence: Sequence) -> Self:
        twin = copy.copy(self)
        twin.sequence, twin.logprobs, twin._detokenizer = sequence, list(self.logprobs), copy.copy(self._detokenizer)
        twin.logits_processor = self.logits_processor and self.logits_processor.fork()
        return twin

    def _write(self, piece: str) -> None:
        known, self.text = len(self.text), self.text + piece
        found = [
            (start, start + len(stop))
            for stop in self._config.stop_strings
            if (start := self.text.find(stop, max(0, known - len(stop) + 1))) >= 0
        ]
        if found:
            self.stop_string = self.text[slice(*min(found))]
            self.text = self.text[: min(found)[self._config.include_stop_str_in_output]]
            self.finish_reason = GenerationFinishReason.STOP


def _overlap(text: str, stops: Collection[str]) -> int:
    """The length of the longest end of `text` that is the start of a stop string."""
    starts = (stop[:length] for stop in stops for length in range(1, min(len(stop), len(text) + 1)))
    return max((len(start) for start in starts if text.endswith(start)), default=0)
