"""Logits processors for a reply's parts: one holds the answer alone to a grammar, and one limits the reasoning."""

import copy
from enum import Enum, auto
from typing import Self

import numpy as np

from ovgenai.runtime.decoding.completion import LogitsProcessor
from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_JSON_CALLS = ('{"name": "%s', '{"type": "function", "name": "%s')
_BLANKS = ("\n", "\n\n")
"""What templates put between the reasoning and the answer."""
_MOST_BLANKS = 2
_LONGEST_CLOSING = 16


class _State(Enum):
    CHOOSING = auto()
    REASONING = auto()
    CALLING = auto()


class AnswerConstraint:
    """A logits processor that holds the answer to a grammar.

    Where the answer may start, the model may take a detour: the tokens of a marker, which lead to a state.
    """

    start: int
    """How many tokens came before the answer."""
    _grammar: LogitsProcessor | None
    _detours: list[tuple[int, ...]]

    def __init__(self, grammar: LogitsProcessor, form: ReplyForm, tokenizer: TextTokenizer, *, may_call: bool) -> None:
        self._fresh = grammar
        self._tokenizer = tokenizer
        syntax = form.syntax
        self._closing = syntax.reasoning.closing
        self._tokens = tuple[int, ...]()
        calls = syntax.calls.openings or [opening % name for opening in _JSON_CALLS for name in form.tools]
        markers = dict.fromkeys(calls if may_call and form.tools else (), _State.CALLING)
        markers |= dict.fromkeys(syntax.reasoning.answer_openings, _State.CHOOSING)
        markers |= {syntax.reasoning.opening: _State.REASONING} if form.may_reason else {}
        self._open = self._encoded(markers)
        blanks = (tokenizer.encode_marker(blank) for blank in _BLANKS)
        self._blanks = {tuple(tokens) for tokens in blanks if len(tokens) == 1}
        self._blanks_left = _MOST_BLANKS
        self._choose()
        if form.is_reasoning:
            self._state = _State.REASONING

    @property
    def complete(self) -> bool:
        return self._state is _State.CHOOSING and self._grammar is not None and self._grammar.complete

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        if self._state is _State.REASONING:
            scores[end_tokens] = -np.inf
        elif self._state is _State.CHOOSING:
            detours = [tokens[len(self._tokens) - self.start] for tokens in self._detours]
            kept = scores[detours]
            if self._grammar:
                self._grammar.apply(scores, end_tokens)
            else:
                scores[:] = -np.inf
            self._outside = {token for token in detours if scores[token] == -np.inf}
            scores[detours] = kept

    def add(self, token: int) -> None:
        self._tokens += (token,)
        if self._state is _State.REASONING:
            if self._closing in self._tokenizer.decode(self._tokens[-_LONGEST_CLOSING:], skip_special_tokens=False):
                self._open = {tokens: state for tokens, state in self._open.items() if state is not _State.REASONING}
                self._open |= dict.fromkeys(self._blanks, _State.CHOOSING)
                self._choose()
        elif self._state is _State.CHOOSING:
            taken = self._tokens[self.start :]
            self._detours = [tokens for tokens in self._detours if tokens[: len(taken)] == taken]
            self._grammar = None if token in self._outside else self._grammar
            if self._grammar:
                self._grammar.add(token)
            if taken in self._detours:
                state = self._open[taken]
                self._blanks_left = self._blanks_left - (taken in self._blanks)
                spent = {taken} - self._blanks if self._blanks_left else {taken, *self._blanks}
                self._open = {tokens: each for tokens, each in self._open.items() if tokens not in spent}
                self._choose()
                self._state = state

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._grammar = self._grammar and self._grammar.fork()
        return twin

    def _choose(self) -> None:
        self._state = _State.CHOOSING
        self._detours = list(self._open)
        self._outside = set[int]()
        self._grammar = self._fresh.fork()
        self.start = len(self._tokens)

    def _encoded(self, markers: dict[str, _State]) -> dict[tuple[int, ...], _State]:
        encoded = {tuple(self._tokenizer.encode_marker(marker)): state for marker, state in markers.items()}
        return {tokens: state for tokens, state in encoded.items() if tokens}


class ReasoningBudget:
    """Writes the marker that closes the reasoning once that has taken `most` tokens. `inner` applies as well."""

    def __init__(self, most: int, inner: LogitsProcessor | None, form: ReplyForm, tokenizer: TextTokenizer) -> None:
        self.inner = inner
        self._most = most
        self._syntax = form.syntax.reasoning
        self._tokenizer = tokenizer
        self._is_reasoning = form.is_reasoning
        self._closing = tuple(tokenizer.encode_marker(self._syntax.closing))
        """What is left to write of the marker."""
        self._recent = tuple[int, ...]()
        self._count = 0

    @property
    def complete(self) -> bool:
        return self.inner is not None and self.inner.complete

    @property
    def _is_spent(self) -> bool:
        return self._is_reasoning and self._count >= self._most and bool(self._closing)

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        if self.inner:
            self.inner.apply(scores, end_tokens)
        if self._is_spent:
            scores[:] = -np.inf
            scores[self._closing[0]] = 0

    def add(self, token: int) -> None:
        if self.inner:
            self.inner.add(token)
        if self._is_spent:
            self._closing = self._closing[1:]
        self._count += 1
        self._recent = (*self._recent, token)[-_LONGEST_CLOSING:]
        if self._is_reasoning or self._count <= _LONGEST_CLOSING:
            text = self._tokenizer.decode(self._recent, skip_special_tokens=False)
            is_opened = self._is_reasoning or text.lstrip().startswith(self._syntax.opening)
            self._is_reasoning = is_opened and self._syntax.closing not in text

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.inner = self.inner and self.inner.fork()
        return twin


def answer_start(processor: LogitsProcessor | None) -> int:
    """How many tokens came before the answer that a grammar held."""
    if isinstance(processor, ReasoningBudget):
        return answer_start(processor.inner)
    return processor.start if isinstance(processor, AnswerConstraint) else 0
