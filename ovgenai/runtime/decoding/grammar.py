"""Constrained decoding: a logits processor for a JSON schema, a regex or a grammar, through llguidance."""

import copy
import json
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np

from ovgenai.errors import InferenceError, InputError
from ovgenai.runtime.decoding.schema.parts import Place, check_no_circle, field_name, reference, walk
from ovgenai.runtime.decoding.schema.relaxing import SchemaChecker, normalised, relax
from ovgenai.runtime.request.structured import KINDS, StructuredOutputConfig
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""The layout of JSON answers. It is fixed, since a model that may write blanks can write them for ever."""
MAX_GRAMMAR_CHARACTERS = 1_000_000
_MOST_PROBES = 100
"""The parts of a refused schema that are tried alone, to find the field at fault."""


class GrammarLogitsProcessor:
    """Masks the tokens that the grammar does not allow at this point of one completion."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    @property
    def complete(self) -> bool:
        """Whether the answer is complete, so that nothing more may follow."""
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

    def __init__(self, tokenizer: TextTokenizer, vocab_size: int, end_token: int) -> None:
        from llguidance import LLTokenizer

        try:
            source = tokenizer.source.decode("utf-8-sig")
            self._tokenizer = LLTokenizer(source, n_vocab=vocab_size, eos_token=end_token if end_token >= 0 else None)
        except ValueError as error:
            raise InputError(f"Structured output does not work with the tokenizer {tokenizer.path}: {error}") from error

    def compile(self, grammar: "Grammar") -> GrammarLogitsProcessor:
        from llguidance import LLMatcher

        matcher = LLMatcher(self._tokenizer, grammar.text, log_level=0)
        if matcher.is_error():
            raise _refusal(grammar.kind, matcher.get_error())
        return GrammarLogitsProcessor(matcher)


@dataclass(frozen=True)
class Grammar:
    """A grammar in llguidance's form. Making one needs no model."""

    kind: str
    text: str
    checker: SchemaChecker | None = None
    """The answer's checker, for a JSON schema that `text` holds only in part."""

    @classmethod
    def of(cls, config: StructuredOutputConfig, stated: dict[str, Any] | None = None) -> Self:
        """The grammar for a config.

        `stated` is the caller's own schema, where that of `config` was narrowed from it.
        """
        from llguidance import grammar_from

        [kind] = [kind for kind in KINDS if getattr(config, kind) is not None]
        source = getattr(config, kind)
        try:
            source = json.dumps(source) if isinstance(source, dict) else source.removeprefix("\ufeff")
            if len(source) > MAX_GRAMMAR_CHARACTERS:
                raise ValueError(f"it is longer than {MAX_GRAMMAR_CHARACTERS} characters")
            if kind != "json_schema":
                return cls(kind, grammar_from("regex" if kind == "regex" else "gbnf", source))
            check_no_circle(json.loads(source))
            text = _json_grammar(source)
            if not _problem(text):
                return cls(kind, text)
            checker = SchemaChecker(normalised(copy.deepcopy(stated) if stated else json.loads(source)))
            return cls(kind, _relaxed_grammar(normalised(json.loads(source))), checker)
        except Exception as error:  # the EBNF reader raises plain Exception
            raise _refusal(kind, error) from error


def _refusal(kind: str, cause: object) -> InputError:
    return InputError(f"Cannot use the {kind}: {' '.join(str(cause).split())[:600]}")


def _json_grammar(source: str, *, lenient: bool = False) -> str:
    from llguidance import LLMatcher

    return LLMatcher.grammar_from_json_schema(source, defaults=_JSON_LAYOUT | {"lenient": lenient})  # type: ignore[arg-type]


def _problem(grammar: str) -> str:
    """Why llguidance refuses a grammar, if it does."""
    from llguidance import LLMatcher

    is_error, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    return messages[0].partition("\n")[0] if is_error else ""


def _relaxed_grammar(schema: dict[str, Any]) -> str:
    relax(schema, lambda part: not _problem(_json_grammar(json.dumps(part))))
    grammar = _json_grammar(json.dumps(schema), lenient=True)
    problem = _problem(grammar)
    if not problem:
        return grammar
    culprit: Place = ()
    whole = json.dumps({key: schema[key] for key in schema if key != "$id"})
    whole = whole.replace('"$ref": "#', '"$ref": "#/$defs/whole')
    for place, _ in islice(walk(schema), 1, _MOST_PROBES):
        if place[: len(culprit)] == culprit:
            alone = f'{{"$ref": "{reference(("$defs", "whole", *place))}", "$defs": {{"whole": {whole}}}}}'
            own = _problem(_json_grammar(alone, lenient=True))
            if own and _same_cause(own, problem):
                culprit = place
    raise ValueError(f"no answer can be held to {field_name(culprit)} ({problem:.200}). Correct or simplify it.")


def _same_cause(part: str, whole: str) -> bool:
    """Whether two refusals have one cause.

    What nothing can satisfy is reported in other words for a part than for what requires it.
    """
    return part.partition(":")[0] == whole.partition(":")[0]
