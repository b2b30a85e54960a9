"""One generation request, from its planned prompt to its result."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.decoding.choices import Choices
from ovgenai.runtime.decoding.completion import CompletionState, LogitsProcessor
from ovgenai.runtime.decoding.grammar import Grammar
from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.decoding.schema.reading import Schema, field_confidence, parse_answer
from ovgenai.runtime.engine import speculative
from ovgenai.runtime.engine.draft_model import LEAST_CONFIDENCE, DraftModelProposer
from ovgenai.runtime.engine.engine import Sequence
from ovgenai.runtime.engine.prediction import MAX_PREDICTION, Prediction
from ovgenai.runtime.engine.speculative import AdaptiveProposer, DraftSource, NgramProposer, Proposer
from ovgenai.runtime.request.config import UNLIMITED, GenerationConfig, token_limit
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import (
    CONTENT,
    REASONING,
    DecodedResults,
    Delta,
    GenerationFinishReason,
    KeptRegions,
    Usage,
)
from ovgenai.runtime.tasks.generation.chat.constraint import AnswerConstraint, ReasoningBudget, answer_start
from ovgenai.runtime.tasks.generation.chat.reply import ReplyReader
from ovgenai.runtime.tasks.generation.grounding import with_boxes
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_encoding import PromptEncoder
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt


class Step(NamedTuple):
    """What one pass of the loop added to the first answer."""

    tokens: list[int]
    text: str
    deltas: Iterable[Delta] = ()
    """The text as reasoning and content, without tool calls. It may lag behind."""


class _Cancelled(Exception):
    pass


@dataclass
class Request:
    """All the state of one request."""

    model: GenerationModel
    planned: PlannedPrompt
    config: GenerationConfig
    metrics: PerfMetrics
    cancel_event: threading.Event | None = None
    schema: Schema | None = None
    on_answer: Callable[[DecodedResults], None] | None = None
    """Gets the result, unless the request fails or is cancelled."""
    draft_source: DraftSource | None = None
    """What the answer is expected to be, where the caller knows more than a `prediction` can say."""
    cancelled: bool = False
    stopped: bool = False
    """Set to end the answer where it is, as if by a stop token."""
    result: DecodedResults | None = None
    stop_string: str | None = None
    """The one that ended the first answer."""

    def __post_init__(self) -> None:
        if self.config.max_new_tokens == UNLIMITED and self.config.max_length <= len(self.planned):
            raise InputError(
                f"max_length is {self.config.max_length}, but the prompt has {len(self.planned)} tokens. Raise it."
            )
        self._adapters = self.model.adapters.select(self.config.adapters, self.planned.mode)
        if self.model.has_extra_outputs and not self.config.has_one_sequence():
            raise InputError("extra_outputs are for a single sequence. Set num_beams and num_return_sequences to 1.")
        self.model.check_tokens(map(int, self.config.logit_bias or ()), "logit_bias")
        self._logits_processor, self._checker = None, None
        if form := self.planned.forced_call or self.schema or self.config.structured_output_config:
            with self.metrics.timing("grammar"):
                if isinstance(form, Grammar):
                    grammar = form
                elif isinstance(form, Schema):
                    grammar = form.grammar
                else:
                    grammar = Grammar.of(form)
                self._logits_processor, self._checker = self._constraint(grammar), grammar.checker
        if self.planned.reply and (most := self.config.max_reasoning_tokens) is not None:
            tokenizer = self.model.tokenizer.text
            self._logits_processor = ReasoningBudget(most, self._logits_processor, self.planned.reply, tokenizer)
        self._reader, self._read = ReplyReader(self.planned.reply), 0
        if self.schema:
            self.config.logprobs = self.config.logprobs or 1
        self._choices = Choices(self.config.choices, self.model.tokenizer.text) if self.config.choices else None
        if self._choices:
            self._check_room(self._choices.longest)
        self._probabilities: dict[str, float] = {}

    def _constraint(self, grammar: Grammar) -> LogitsProcessor:
        processor, reply = self.model.grammars.compile(grammar), self.planned.reply
        if not (reply and (reply.tools or reply.syntax.reasons or reply.is_reasoning)):
            return processor
        return AnswerConstraint(processor, reply, self.model.tokenizer.text, may_call=not self.planned.forced_call)

    def steps(self) -> Generator[Step, None, None]:
        """Run to the end or until cancelled, and leave the outcome in `result`."""
        model, encoder = self.model, self._encoder()
        prompt, cached, extra_outputs = None, 0, {}
        loop = DecodeLoop(model.engine, self.config, model.tokenizer.text, self.metrics)
        with loop, ExitStack() as held, suppress(_Cancelled):
            prompt = encoder.encode(self.planned)
            limit = token_limit(self.config, len(prompt), model.capacity - len(prompt))
            proposer = self._proposer(held)
            first = model.engine.open(prompt, self._adapters)
            cached = first.num_computed_tokens
            first.proposer = proposer
            first.limit = len(prompt) + limit
            completion = loop.add(
                first, limit, self._logits_processor, self.planned.reply.special if self.planned.reply else None
            )
            if self.config.continue_final_message:
                completion.follow(model.tokenizer.text.encode_marker("a"))
            yield from self._choose(self._choices, completion) if self._choices else self._decode(loop, completion)
            extra_outputs = model.engine.backend.extra_outputs(first.slot) if model.has_extra_outputs else {}
        completions = [completion for completions in loop.completions() for completion in completions]
        generated = sum(len(completion.sequence.tokens) for completion in completions)
        usage = Usage(len(prompt), prompt.visual_tokens, cached, generated) if prompt else Usage()
        result = self._conclude(completions, usage, extra_outputs, encoder.regions)
        self.result = with_boxes(result, self.planned, model.tokenizer.text)
        if self.on_answer and not self.cancelled:
            self.on_answer(self.result)

    def forced(self, tokens: list[int]) -> Generator[np.ndarray, None, None]:
        """In place of `steps`: the model's log-probabilities at each place of an answer that it is given."""
        self._check_room(len(tokens))
        sequence = self.model.engine.open(self._encoder().encode(self.planned), self._adapters)
        try:
            for length in range(len(tokens)):
                yield self._logprobs_after(sequence, tokens[:length])
        finally:
            self.model.engine.release(sequence)

    def _encoder(self) -> PromptEncoder:
        return PromptEncoder(self.model, self._adapters, self.metrics, self._check_cancelled)

    def _logprobs_after(self, sequence: Sequence, tokens: Iterable[int]) -> np.ndarray:
        return log_softmax(self.model.engine.logits_after(sequence, list(tokens), self._timed_step))

    def _timed_step(self, sequences: list[Sequence]) -> None:
        self._check_cancelled()
        with self.metrics.timing("decode" if sequences[0].tokens else "prefill"):
            self.model.engine.step(sequences)

    def _choose(self, choices: Choices, completion: CompletionState) -> Iterator[Step]:
        self._probabilities, tokens = choices.score(partial(self._logprobs_after, completion.sequence))
        self.model.engine.rewind(completion.sequence, list(tokens))
        completion.text = max(self._probabilities, key=self._probabilities.__getitem__)
        completion.finish(GenerationFinishReason.STOP)
        self.metrics.record("first_token", self.metrics.called)
        yield from (Step([token], "") for token in tokens)
        yield Step([], self.planned.echo + completion.text, self._deltas(completion))

    def _decode(self, loop: DecodeLoop, first: CompletionState) -> Iterator[Step]:
        sent = 0
        if self.planned.echo:
            yield Step([], self.planned.echo)
        while loop.running:
            self._check_cancelled()
            if self.stopped:
                first.finish(GenerationFinishReason.STOP)
                return
            if loop.step():
                self.metrics.decoder_passes = first.sequence.passes
                text, sent = first.text[sent : first.settled], first.settled
                yield Step(first.sequence.tokens[-1:], text, self._deltas(first))

    def _deltas(self, first: CompletionState) -> list[Delta]:
        if not self.config.has_one_sequence():
            return []
        text, self._read = (marked := first.marked)[self._read :], len(marked)
        return self._reader.read(text, is_last=first.finished)

    def _reply(self, completion: CompletionState) -> ReplyReader:
        (reader := ReplyReader(self.planned.reply)).read(completion.marked, is_last=True)
        return reader

    def _check_room(self, count: int) -> None:
        if len(self.planned) + count > (most := self.model.capacity):
            raise InputError(
                f"The prompt has {len(self.planned)} tokens and an answer {count}, but the model holds {most}."
            )

    def _check_cancelled(self) -> None:
        if self.cancel_event and self.cancel_event.is_set():
            self.cancelled = True
        if self.cancelled:
            raise _Cancelled

    def _proposer(self, held: ExitStack) -> Proposer | None:
        config, source = self.config, self.draft_source
        if not (self.model.speculation and config.has_one_sequence()) or self._choices:
            return None
        most = config.num_assistant_tokens or speculative.MOST_TOKENS
        longest = config.max_ngram_size or speculative.LONGEST_MATCH
        fallback: Proposer | None = NgramProposer(most, longest) if self.model.prompt_lookup else None
        if drafter := self.model.drafter:
            least = config.assistant_confidence_threshold or LEAST_CONFIDENCE
            fallback = held.enter_context(DraftModelProposer(drafter, most, least, fallback))
        if config.prediction:
            [tokens] = self.model.tokenizer.text.encode_plain([config.prediction[:MAX_PREDICTION]])
            source = Prediction.of(tokens.tolist())
        return AdaptiveProposer(source, len(self.planned), fallback) if source else fallback

    def _conclude(
        self, completions: list[CompletionState], usage: Usage, extra: dict[str, np.ndarray], regions: list[KeptRegions]
    ) -> DecodedResults:
        metrics = self.metrics
        metrics.input_tokens, metrics.generated_tokens = usage.prompt_tokens, usage.completion_tokens
        metrics.record("generate", metrics.called)
        replies = [self._reply(completion) for completion in completions] or [ReplyReader(None)]
        fields = [*map(self._fields, completions, replies)] or [(None, {}, None)] if self.schema else []
        for completion, reply in zip(completions, replies, strict=False):
            if self._checker and completion.finish_reason is GenerationFinishReason.STOP and not self.stopped:
                self._checker.check(
                    self._forced_calls(completion) if self.planned.forced_call else reply.texts[CONTENT]
                )
        self.stop_string = completions[0].stop_string if completions else None
        return DecodedResults(
            texts=[self.planned.echo + completion.text for completion in completions] or [""],
            token_ids=[completion.sequence.tokens for completion in completions] or [[]],
            scores=[completion.score for completion in completions] or [0.0],
            logprobs=[completion.logprobs for completion in completions] or [[]],
            finish_reasons=[completion.finish_reason for completion in completions] or [GenerationFinishReason.NONE],
            usage=usage,
            perf_metrics=metrics,
            extra_outputs=extra,
            kept_regions=regions,
            parsed=[value for value, _, _ in fields],
            confidence=[confidence for _, confidence, _ in fields],
            instances=[instance for _, _, instance in fields] if self.schema and self.schema.model else [],
            contents=[reply.texts[CONTENT] for reply in replies],
            reasoning_contents=[reply.texts[REASONING] for reply in replies],
            tool_calls=[reply.calls for reply in replies],
            probabilities=[self._probabilities] if self._choices else [],
        )

    def _forced_calls(self, completion: CompletionState) -> str:
        """The JSON that the grammar of a forced call held."""
        return self.model.tokenizer.text.decode(completion.sequence.tokens[answer_start(completion.logits_processor) :])

    def _fields(self, completion: CompletionState, reply: ReplyReader) -> tuple[Any, dict[str, float], Any]:
        """The answer's value, its fields' confidence, and its instance."""
        if self.cancelled or self.stopped or reply.calls:
            return None, {}, None
        text, is_cut = reply.texts[CONTENT], completion.finish_reason is GenerationFinishReason.LENGTH
        value = parse_answer(text, cut_at=len(completion.sequence.tokens) if is_cut else None)
        start = answer_start(completion.logits_processor)
        instance = self.schema.instance(text) if self.schema and self.schema.model else None
        return value, field_confidence(text, completion.logprobs[start:], self.model.tokenizer.text), instance
