"""Holds an answer to a JSON schema, a regular expression or a grammar, through llguidance."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ovgenai.errors import InferenceError, InputError, unknown_option

_KINDS = ("json_schema", "regex", "grammar")
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""Fixed, since a model that may write blanks can write them for ever."""
MAX_GRAMMAR_CHARACTERS = 1_000_000


@dataclass(init=False)
class StructuredOutputConfig:
    """Exactly one of the three. `grammar` is EBNF with a rule `root ::= ...`, or Lark."""

    json_schema: str | dict[str, Any] | None = None
    regex: str | None = None
    grammar: str | None = None

    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _KINDS:
            raise unknown_option(name, _KINDS)
        super().__setattr__(name, value)

    def validate(self) -> None:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise InputError(f"structured_output_config needs exactly one of {', '.join(_KINDS)}.")


class Constraint:
    """How far one answer has come through its grammar."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    @property
    def complete(self) -> bool:
        """Nothing more may follow."""
        return self._matcher.is_stopped()

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        allowed = np.unpackbits(bits, count=len(scores), bitorder="little").view(bool)
        allowed[end_tokens] = self._matcher.is_accepting()
        scores[~allowed] = -np.inf

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def fork(self) -> Self:
        return type(self)(self._matcher.deep_copy())

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0]
            raise InferenceError(f"The grammar cannot go on: {cause}. Simplify it.")


class GrammarCompiler:
    """Indexes a vocabulary, which takes a moment, and so is made on first use."""

    def __init__(self, tokenizer: Path, vocab_size: int, end_token: int) -> None:
        from llguidance import LLTokenizer

        try:
            source = tokenizer.read_text(encoding="utf-8-sig")
            self._tokenizer = LLTokenizer(source, n_vocab=vocab_size, eos_token=end_token if end_token >= 0 else None)
        except ValueError as error:
            raise InputError(f"Structured output does not work with the tokenizer {tokenizer}: {error}") from error

    def compile(self, config: StructuredOutputConfig) -> Constraint:
        from llguidance import LLMatcher

        with _grammar(config) as grammar:
            if (matcher := LLMatcher(self._tokenizer, grammar, log_level=0)).is_error():
                raise ValueError(matcher.get_error())
        return Constraint(matcher)


def check_schema(config: StructuredOutputConfig) -> None:
    """It needs no model."""
    from llguidance import LLMatcher

    with _grammar(config) as grammar:
        if problem := LLMatcher.validate_grammar(grammar):
            raise ValueError(problem)


@contextmanager
def _grammar(config: StructuredOutputConfig) -> Iterator[str]:
    """In llguidance's form. An error in the block is the grammar's fault too."""
    from llguidance import LLMatcher, grammar_from

    [kind] = [kind for kind in _KINDS if getattr(config, kind) is not None]
    source = getattr(config, kind)
    try:
        source = json.dumps(source) if isinstance(source, dict) else source.removeprefix("\ufeff")
        if len(source) > MAX_GRAMMAR_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_GRAMMAR_CHARACTERS} characters")
        if kind == "json_schema":
            yield LLMatcher.grammar_from_json_schema(source, defaults=_JSON_LAYOUT)  # type: ignore[arg-type]
        else:
            yield grammar_from("regex" if kind == "regex" else "gbnf", source)
    except Exception as error:  # the EBNF reader raises plain Exception
        raise InputError(f"Cannot use the {kind}: {' '.join(str(error).split())[:400]}") from error
