"""One request, from its draft to its result: the decode loop."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.answer import Answer
from ovgenai.runtime.assembly import Draft
from ovgenai.runtime.config import UNLIMITED, GenerationConfig
from ovgenai.runtime.encoding import PromptEncoder
from ovgenai.runtime.engine import Sequence
from ovgenai.runtime.lookup import LONGEST_MATCH, MOST_TOKENS, Lookup
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.model import LoadedModel
from ovgenai.runtime.regions import KeptRegions
from ovgenai.runtime.results import DecodedResults, GenerationFinishReason, Usage
from ovgenai.runtime.search import BeamSearch, Sampling, Search


class Step(NamedTuple):
    """What one pass of the loop added to the first answer."""

    tokens: list[int]
    text: str


class _Cancelled(Exception):
    pass


@dataclass
class Request:
    """All the state of one request."""

    model: LoadedModel
    draft: Draft
    config: GenerationConfig
    metrics: PerfMetrics
    cancel_event: threading.Event | None = None
    on_answer: Callable[[str], None] | None = None
    """Gets the first answer's text, unless the request fails or is cancelled."""
    cancelled: bool = False
    stopped: bool = False
    """Set to end the answer where it is, as if by a stop token."""
    result: DecodedResults | None = None
    _open: list[Sequence] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.config.max_new_tokens == UNLIMITED and self.config.max_length <= len(self.draft):
            raise InputError(
                f"max_length is {self.config.max_length}, but the prompt has {len(self.draft)} tokens. Raise it."
            )
        self._adapters = self.model.adapters.select(self.config.adapters)
        if self.model.has_extra_outputs and not self.config.has_one_sequence():
            raise InputError("extra_outputs are for a single sequence. Set num_beams and num_return_sequences to 1.")
        self._constraint = None
        if structure := self.config.structured_output_config:
            with self.metrics.timing("grammar"):
                self._constraint = self.model.grammars.compile(structure)

    def steps(self) -> Generator[Step, None, None]:
        """Run to the end or until cancelled, and leave the outcome in `result`."""
        search: Search | None = None
        encoder = PromptEncoder(self.model, self._adapters, self.metrics, self._check_cancelled)
        prompt, cached, extra_outputs = None, 0, {}
        try:
            with suppress(_Cancelled):
                prompt = encoder.encode(self.draft)
                self._open.append(first := self.model.engine.open(prompt, self._adapters))
                cached, limit = first.fed, self._token_limit(len(prompt))
                first.lookup, first.limit = self._lookup(), len(prompt) + limit
                answer = Answer(first, self.config, self.model.tokenizer.codec, limit, self._constraint, self.metrics)
                search = (BeamSearch if self.config.is_beam_search() else Sampling)(answer, self.config, self._fork)
                yield from self._decode(search, answer)
                extra_outputs = self.model.engine.backend.extra_outputs(self._open[0].slot)
        finally:
            self._release_all_but([])
        answers = search.answers() if search else []
        generated = sum(len(answer.sequence.tokens) for answer in answers)
        usage = Usage(len(prompt), prompt.visual_tokens, cached, generated) if prompt else Usage()
        self._conclude(answers, usage, extra_outputs, encoder.regions)
        if self.on_answer and not self.cancelled:
            self.on_answer(answers[0].text)

    def _decode(self, search: Search, first: Answer) -> Iterator[Step]:
        running, clock, stage, sent = [first], self.metrics.called, "first_token", 0
        if self.draft.echo:
            yield Step([], self.draft.echo)
        while running:
            self._check_cancelled()
            if self.stopped:
                first.finish(GenerationFinishReason.STOP)
                return
            self._release_all_but(running)
            with self.metrics.timing("decode" if running[0].sequence.tokens else "prefill"):
                self.model.engine.step([answer.sequence for answer in running])
            if running[0].sequence.logits is None:
                continue
            with self.metrics.timing("sampling"):
                running = search.advance()
            clock, stage = self.metrics.record(stage, clock), "next_token"
            text, sent = first.text[sent : first.settled], first.settled
            yield Step(first.sequence.tokens[-1:], text)

    def _check_cancelled(self) -> None:
        if self.cancel_event and self.cancel_event.is_set():
            self.cancelled = True
        if self.cancelled:
            raise _Cancelled

    def _lookup(self) -> Lookup | None:
        if not (self.model.prompt_lookup and self.config.has_one_sequence()):
            return None
        return Lookup(self.config.num_assistant_tokens or MOST_TOKENS, self.config.max_ngram_size or LONGEST_MATCH)

    def _token_limit(self, prompt_length: int) -> int:
        config = self.config
        asked = config.max_new_tokens if config.max_new_tokens != UNLIMITED else config.max_length - prompt_length
        return max(1, min(asked, self.model.capacity - prompt_length))

    def _fork(self, answer: Answer) -> Answer:
        self._open.append(sequence := self.model.engine.fork(answer.sequence))
        return answer.fork(sequence)

    def _release_all_but(self, running: list[Answer]) -> None:
        kept = [answer.sequence for answer in running]
        for sequence in self._open:
            if sequence not in kept:
                self.model.engine.release(sequence)
        self._open = kept

    def _conclude(
        self, answers: list[Answer], usage: Usage, extra_outputs: dict[str, np.ndarray], regions: list[KeptRegions]
    ) -> None:
        metrics = self.metrics
        metrics.input_tokens, metrics.generated_tokens = usage.prompt_tokens, usage.completion_tokens
        metrics.record("generate", metrics.called)
        self.result = DecodedResults(
            texts=[self.draft.echo + answer.text for answer in answers] or [""],
            token_ids=[answer.sequence.tokens for answer in answers] or [[]],
            scores=[answer.score for answer in answers] or [0.0],
            logprobs=[answer.logprobs for answer in answers] or [[]],
            finish_reasons=[answer.finish_reason for answer in answers] or [GenerationFinishReason.NONE],
            usage=usage,
            perf_metrics=metrics,
            extra_outputs=extra_outputs,
            kept_regions=regions,
        )
