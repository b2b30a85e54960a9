"""Translates texts: splits them into sentences that the model can take, and runs those in batches of like length."""

import copy
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.decoding.completion import CompletionState
from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.request.config import UNLIMITED, token_limit
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason, TokenLogprob, Usage
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig
from ovgenai.runtime.tasks.translation.model import TranslationModel
from ovgenai.runtime.tasks.translation.vocabulary import Vocabulary
from ovgenai.runtime.text.sentences import fitted, sentences


class TranslationLogitsProcessor:
    complete = False

    def __init__(self, config: TranslationGenerationConfig, start: int, limit: int) -> None:
        self._config = config
        self._limit = limit
        self._tokens = [start]
        self._bad_words = [list(word) for word in config.bad_words_ids or () if list(word) != [config.eos_token_id]]
        self.was_forced = False
        """Whether the limit ended an answer that the model would have gone on with."""

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        for *before, last in self._bad_words:
            if not before or self._tokens[-len(before) :] == before:
                scores[last] = -np.inf
        forced = self._config.forced_eos_token_id
        if forced is not None and len(self._tokens) == self._limit:
            self.was_forced = int(scores.argmax()) not in end_tokens
            scores[:] = -np.inf
            scores[forced] = 0
        elif self._config.renormalize_logits and self._config.is_beam_search() and scores.max() > -np.inf:
            scores[:] = log_softmax(scores)

    def add(self, token: int) -> None:
        self._tokens = [*self._tokens, token]  # a new list, so that a shallow copy is a fork

    def fork(self) -> Self:
        return copy.copy(self)


_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


@dataclass(frozen=True, eq=False)
class Sentence:
    ids: list[int]
    """The sentence's tokens, with its tag and the end token. Empty where there is nothing to translate."""
    after: str
    """The white space that follows it."""
    continues: bool = False
    """Whether its line goes on."""
    text: str = ""
    tag: int | None = None


@dataclass(frozen=True)
class Splitter:
    vocabulary: Vocabulary
    positions: int
    language: str | None
    """The language of the text. With None, lines are not split by sentence."""

    def split(self, text: str, tag: int | None) -> Iterator[Sentence]:
        """A tag at the start of a line holds until the next one."""
        for line in text.splitlines(keepends=True):
            indent = line[: len(line) - len(line.lstrip())]
            body = line.strip()
            typed, rest = self.vocabulary.take_tag(body)
            tag = tag if typed is None else typed
            yield Sentence([], indent)
            for sentence in sentences(rest, self.language) if self.language else [rest]:
                yield from self._fitted(sentence, tag, self.positions)
            yield Sentence([], line[len(indent) + len(body) :])

    def divided(self, part: Sentence) -> Iterator[Sentence]:
        """Two or more shorter parts in a sentence's place."""
        return self._fitted(part.text, part.tag, len(part.ids) - 1)

    def _fitted(self, sentence: str, tag: int | None, positions: int) -> Iterator[Sentence]:
        opening = [] if tag is None else [tag]
        for text, ids in fitted(sentence, self.vocabulary.encode, positions - len(opening) - 1):
            yield Sentence(ids and [*opening, *ids, self.vocabulary.end], text[len(text.rstrip()) :], True, text, tag)


def rejoined(parts: Sequence[Sentence], translations: Sequence[str]) -> str:
    """Joins the sentences' translations.

    Chinese and Japanese put no space between sentences, so the translation decides on that.
    """
    pieces: list[str] = []
    gap: str | None = None  # after the last words of this line
    for part, text in zip(parts, translations, strict=True):
        if not part.continues:
            pieces.append(part.after)
            gap = None
        elif text:
            if gap is not None:
                is_unspaced = _UNSPACED.search(pieces[-1].rstrip("”’")[-1:])
                pieces.append(gap if "\t" in gap else "" if is_unspaced else gap.replace("\u3000", " ") or " ")
            pieces.append(text)
            gap = part.after
    return "".join(pieces)


BATCH_ROWS = 64
"""The most beams that run at once."""
BATCH_TOKENS = 4096
"""The most source tokens of all those beams, padding included."""

_WORST_FIRST = (GenerationFinishReason.NONE, GenerationFinishReason.LENGTH, GenerationFinishReason.STOP)


@dataclass(frozen=True)
class _Output:
    """What is kept of an answer, which itself would keep its whole batch's arrays alive."""

    reason: GenerationFinishReason
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    score: float = 0.0
    logprobs: list[TokenLogprob] = field(default_factory=list)


def batches(lengths: list[int], beams: int) -> Iterator[list[int]]:
    """The indices of the lengths that are not 0."""
    batch: list[int] = []
    for index in sorted((index for index, length in enumerate(lengths) if length), key=lengths.__getitem__):
        rows = (len(batch) + 1) * beams
        if batch and (rows > BATCH_ROWS or rows * lengths[index] > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class TranslationRequest:
    def __init__(
        self, model: TranslationModel, config: TranslationGenerationConfig, cancel: threading.Event | None
    ) -> None:
        self._model = model
        self._config = config
        self._cancel = cancel or threading.Event()
        self._metrics = PerfMetrics(model.load_time)
        for name, token in config.named_tokens():
            if token >= model.decoder_config.vocab_size:
                raise InputError(f"{name} has the token {token}; use ids below {model.decoder_config.vocab_size}.")
        self._limit = token_limit(config, 1, model.decoder_config.context_length)
        language = (config.source_language or "en") if config.split_sentences else None
        self._splitter = Splitter(model.vocabulary, model.decoder_config.context_length, language)

    def translate(self, texts: list[str]) -> DecodedResults:
        metrics = self._metrics
        with metrics.timing("tokenization"):
            split = self._split(texts)
        outputs: dict[Sentence, _Output] = {}
        while waiting := [part for parts in split for part in parts if part not in outputs]:
            outputs.update(zip(waiting, self._outputs([part.ids for part in waiting]), strict=True))
            split = [[each for part in parts for each in self._in_place_of(part, outputs[part])] for parts in split]
        metrics.input_tokens = sum(len(part.ids) for parts in split for part in parts)
        metrics.generated_tokens = sum(len(outputs[part].tokens) for parts in split for part in parts)
        usage = Usage(prompt_tokens=metrics.input_tokens, completion_tokens=metrics.generated_tokens)
        result = DecodedResults([], [], [], [], [], usage, metrics)
        for parts in split:
            own = [outputs[part] for part in parts]
            result.texts.append(rejoined(parts, [one.text for one in own]))
            result.contents.append(result.texts[-1])
            result.reasoning_contents.append("")
            result.tool_calls.append([])
            result.boxes.append([])
            result.token_ids.append([token for one in own for token in one.tokens])
            result.scores.append(sum((one.score for one in own), 0.0))
            result.logprobs.append([entry for one in own for entry in one.logprobs])
            reasons = (one.reason for one in own)
            result.finish_reasons.append(min(reasons, key=_WORST_FIRST.index, default=GenerationFinishReason.STOP))
        metrics.record("generate", metrics.called)
        return result

    def _split(self, texts: list[str]) -> list[list[Sentence]]:
        config = self._config
        vocabulary = self._model.vocabulary
        tag = None if config.language is None else vocabulary.tag(config.language)
        return [list(self._splitter.split(text, tag)) for text in texts]

    def _outputs(self, sources: list[list[int]]) -> list[_Output]:
        outputs = [_Output(GenerationFinishReason.NONE if ids else GenerationFinishReason.STOP) for ids in sources]
        for batch in batches([len(ids) for ids in sources], self._config.num_beams):
            if not self._cancel.is_set():
                for index, completion in zip(batch, self._run([sources[index] for index in batch]), strict=True):
                    outputs[index] = self._kept(completion)
        return outputs

    def _in_place_of(self, part: Sentence, output: _Output) -> list[Sentence]:
        """A long part is divided if its translation filled the decoder. A short one that does so has run away."""
        positions = self._splitter.positions
        is_full = output.reason is GenerationFinishReason.LENGTH and self._limit >= positions - 1
        if is_full and self._config.max_new_tokens == UNLIMITED and len(part.ids) > positions // 4:
            return list(self._splitter.divided(part))
        return [part]

    def _run(self, sources: list[list[int]]) -> list[CompletionState]:
        model = self._model
        with DecodeLoop(model.engine, self._config, model.vocabulary, self._metrics) as loop:
            for sequence in model.begin(sources, self._metrics):
                loop.add(sequence, self._limit, TranslationLogitsProcessor(self._config, model.start, self._limit))
            while loop.running and not self._cancel.is_set():
                loop.step()
        found = loop.completions()
        if not all(found):
            raise InputError("No token is left to choose. Loosen bad_words_ids or no_repeat_ngram_size.")
        return [completions[0] for completions in found]

    def _kept(self, completion: CompletionState) -> _Output:
        assert isinstance(completion.logits_processor, TranslationLogitsProcessor)
        reason = GenerationFinishReason.LENGTH if completion.logits_processor.was_forced else completion.finish_reason
        tokens = completion.sequence.tokens
        return _Output(reason, self._model.vocabulary.decode(tokens), tokens, completion.score, completion.logprobs)
