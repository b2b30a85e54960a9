"""One generation request, from its planned prompt to its result."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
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
from ovgenai.runtime.engine.engine import Proposer, Sequence
from ovgenai.runtime.engine.prompt import Prompt
from ovgenai.runtime.engine.scheduler import Admit, Compute, Work
from ovgenai.runtime.engine.speculative import (
    AdaptiveProposer,
    DraftModelProposer,
    DraftSource,
    NgramProposer,
    Prediction,
)
from ovgenai.runtime.request.cancellation import CancelEvent, Cancelled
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
from ovgenai.runtime.tasks.generation.prompt_encoding import EncodedMedia, PromptEncoder
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt


class Step(NamedTuple):
    """What one pass of the loop added to the first answer."""

    tokens: list[int]
    text: str
    deltas: Iterable[Delta] = ()
    """The text as reasoning and content, without tool calls. It may lag behind."""


@dataclass
class Request:
    """All the state of one request."""

    model: GenerationModel
    planned: PlannedPrompt
    config: GenerationConfig
    metrics: PerfMetrics
    cancel: CancelEvent = field(default_factory=CancelEvent)
    schema: Schema | None = None
    on_answer: Callable[[DecodedResults], None] | None = None
    """Gets the result, unless the request fails or is cancelled."""
    draft_source: DraftSource | None = None
    """What the answer is expected to be, where the caller knows more than a `prediction` can say."""
    encoded: EncodedMedia = field(default_factory=dict)
    """Requests about the same media share this, and encode them once."""
    is_stopped: bool = False
    """A streamer sets it to end the answer where it is, as if by a stop token."""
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
        self._was_cancelled = False

    def _constraint(self, grammar: Grammar) -> LogitsProcessor:
        processor, reply = self.model.grammars.compile(grammar), self.planned.reply
        if not (reply and (reply.tools or reply.syntax.reasons or reply.is_reasoning)):
            return processor
        return AnswerConstraint(processor, reply, self.model.tokenizer.text, may_call=not self.planned.forced_call)

    def work(self, wants_deltas: bool = False) -> Work[DecodedResults]:
        """The request as the scheduler runs it. Its outputs are `Step`s. A cancelled one gives what it has."""
        model = self.model
        encoder = PromptEncoder(model, self._adapters, self.metrics, self.encoded)
        loop = DecodeLoop(model.engine, self.config, model.tokenizer.text, self.metrics)
        usage = Usage()
        extra_outputs = {}
        try:
            with loop, ExitStack() as held:
                prompt = yield from encoder.encode(self.planned)
                usage = Usage(len(prompt), prompt.visual_tokens)
                yield Admit(prompt)
                first = self._open(prompt, loop, self._proposer(held))
                usage = replace(usage, cached_tokens=first.sequence.num_computed_tokens)
                if self._choices:
                    yield from self._choose(self._choices, first)
                else:
                    yield from self._decode(loop, first, wants_deltas)
                if model.has_extra_outputs:
                    extra_outputs = model.engine.backend.extra_outputs(first.sequence.slot)
        except Cancelled:
            self._was_cancelled = True
        completions = [completion for completions in loop.completions() for completion in completions]
        usage = replace(usage, completion_tokens=sum(len(completion.sequence.tokens) for completion in completions))
        result = self._conclude(completions, usage, extra_outputs, encoder.regions)
        self.result = with_boxes(result, self.planned, model.tokenizer.text)
        if self.on_answer and not self._was_cancelled:
            self.on_answer(self.result)
        return self.result

    def forced(self, tokens: list[int]) -> Generator[np.ndarray, None, None]:
        """In place of an answer: the model's log-probabilities at each place of an answer that it is given."""
        self._check_room(len(tokens))
        with closing(self.model.scheduler.submit(self._force(tokens), self.cancel, is_streamed=True)) as job:
            yield from job.outputs()
            job.result()

    def _force(self, tokens: list[int]) -> Work[None]:
        prompt = yield from PromptEncoder(self.model, self._adapters, self.metrics).encode(self.planned)
        yield Admit(prompt)
        sequence = self.model.engine.open(prompt, self._adapters)
        try:
            for length in range(len(tokens)):
                logprobs = yield from self._logprobs_after(sequence, tokens[:length])
                yield Compute([], logprobs)
        finally:
            self.model.engine.release(sequence)

    def _open(self, prompt: Prompt, loop: DecodeLoop, proposer: Proposer | None) -> CompletionState:
        limit = token_limit(self.config, len(prompt), self.model.capacity - len(prompt))
        sequence = self.model.engine.open(prompt, self._adapters)
        sequence.proposer = proposer
        sequence.limit = len(prompt) + limit
        markers = self.planned.reply.special if self.planned.reply else None
        completion = loop.add(sequence, limit, self._logits_processor, markers)
        if self.config.continue_final_message:
            completion.follow(self.model.tokenizer.text.encode_marker("a"))
        return completion

    def _logprobs_after(self, sequence: Sequence, tokens: Iterable[int]) -> Work[np.ndarray]:
        self.model.engine.rewind(sequence, list(tokens))
        compute = Compute([sequence])
        yield compute
        self.metrics.durations["decode" if sequence.tokens else "prefill"].append(1000 * compute.seconds)
        assert sequence.logits is not None
        return log_softmax(sequence.logits)

    def _choose(self, choices: Choices, completion: CompletionState) -> Work[None]:
        found: dict[tuple[int, ...], float] = {}
        for start, following in choices.following.items():
            logprobs = yield from self._logprobs_after(completion.sequence, start)
            found |= {(*start, token): float(logprobs[token]) for token in following}
        self._probabilities, tokens = choices.score(found)
        self.model.engine.rewind(completion.sequence, list(tokens))
        completion.text = max(self._probabilities, key=self._probabilities.__getitem__)
        completion.finish(GenerationFinishReason.STOP)
        self.metrics.record("first_token", self.metrics.called)
        for token in tokens:
            yield Compute([], Step([token], ""))
        yield Compute([], Step([], self.planned.echo + completion.text, self._deltas(completion)))

    def _decode(self, loop: DecodeLoop, first: CompletionState, wants_deltas: bool) -> Work[None]:
        """Each step's output goes to the reader while the next step is computed."""
        step = Step([], self.planned.echo) if self.planned.echo else None
        sent = 0
        while loop.running:
            compute = Compute(loop.pruned(), step)
            yield compute
            if self.is_stopped:
                first.finish(GenerationFinishReason.STOP)
                return
            loop.count_step(compute.seconds)
            loop.advance()
            self.metrics.decoder_passes = first.sequence.passes
            settled = first.settled
            deltas = self._deltas(first) if wants_deltas else []
            step = Step(first.sequence.tokens[-1:], first.text[sent:settled], deltas)
            sent = settled
        yield Compute([], step)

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

    def _proposer(self, held: ExitStack) -> Proposer | None:
        config, source = self.config, self.draft_source
        if not (self.model.speculation and config.has_one_sequence()) or self._choices:
            return None
        most = config.num_assistant_tokens or speculative.MOST_TOKENS
        longest = config.max_ngram_size or speculative.LONGEST_MATCH
        fallback: Proposer | None = NgramProposer(most, longest) if self.model.prompt_lookup else None
        if drafter := self.model.drafter:
            least = config.assistant_confidence_threshold or speculative.LEAST_CONFIDENCE
            fallback = held.enter_context(DraftModelProposer(drafter, most, least, fallback))
        if config.prediction:
            [tokens] = self.model.tokenizer.text.encode_plain([config.prediction[: speculative.MAX_PREDICTION]])
            source = Prediction.of(tokens.tolist())
        return AdaptiveProposer(source, len(self.planned), fallback) if source else fallback

    def _conclude(
        self, completions: list[CompletionState], usage: Usage, extra: dict[str, np.ndarray], regions: list[KeptRegions]
    ) -> DecodedResults:
        metrics = self.metrics
        metrics.input_tokens, metrics.generated_tokens = usage.prompt_tokens, usage.completion_tokens
        metrics.record("generate", metrics.called)
        metrics.runner = self.model.engine.backend.runner_name
        replies = [self._reply(completion) for completion in completions] or [ReplyReader(None)]
        fields = [*map(self._fields, completions, replies)] or [(None, {}, None)] if self.schema else []
        for completion, reply in zip(completions, replies, strict=False):
            if self._checker and completion.finish_reason is GenerationFinishReason.STOP and not self.is_stopped:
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
        if self._was_cancelled or self.is_stopped or reply.calls:
            return None, {}, None
        text, is_cut = reply.texts[CONTENT], completion.finish_reason is GenerationFinishReason.LENGTH
        value = parse_answer(text, cut_at=len(completion.sequence.tokens) if is_cut else None)
        start = answer_start(completion.logits_processor)
        instance = self.schema.instance(text) if self.schema and self.schema.model else None
        return value, field_confidence(text, completion.logprobs[start:], self.model.tokenizer.text), instance
