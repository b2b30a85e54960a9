"""Structured output in JSON: the schema that a model is shown and held to, and each field's confidence."""

import json
import math
import os
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

from ovgenai.errors import InputError, UnusableAnswer
from ovgenai.json_input import Json
from ovgenai.runtime.decoding.grammar import MAX_GRAMMAR_CHARACTERS, Grammar
from ovgenai.runtime.decoding.schema.parts import step, walk
from ovgenai.runtime.request.results import TokenLogprob
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.runtime.text.text_tokenizer import Detokenizer, IncrementalDetokenizer

_LEXEME = re.compile(r'("(?:[^"\\]|\\.)*"|[^\s\[\]{},:]+)(\s*:)?')
_NAMED_PARTS = ("properties", "$defs", "definitions")
_PARTS = ("items", "prefixItems", "anyOf", "oneOf")
_OPENERS = {"additionalProperties", "patternProperties", "minProperties", "anyOf", "oneOf", "$ref"}


@dataclass(frozen=True)
class Schema:
    value: dict[str, Any]
    grammar: Grammar
    model: Any = None
    """The pydantic model that it came from."""

    @classmethod
    def read(cls, given: Any) -> Self:
        """Reads a schema from a dict, JSON text, a file's path or a pydantic model."""
        if model := (given if hasattr(given, "model_json_schema") else None):
            from ovgenai.runtime.decoding.schema.pydantic_types import schema_of

            given = schema_of(given)
        if isinstance(given, str) and given.lstrip("\ufeff \t\r\n").startswith("{"):
            given = Json.parse(given, "The schema").value
        elif isinstance(given, str | os.PathLike):
            given = Json.parse(_read(Path(given).expanduser()), f"The schema {given}").value
        if not isinstance(given, Mapping):
            raise InputError(f"schema is a {type(given).__name__}; give a JSON schema's object, or its file.")
        if not given.keys() & {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "properties"}:
            example = '{"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}'
            raise InputError(f"The schema has no type, so it would allow anything. Give one such as {example}.")
        value = Json.of(given).value
        is_joined = '"allOf"' in json.dumps(value)  # closing its parts would leave nothing that suits them all
        narrowed = StructuredOutputConfig(json_schema=value if is_joined else closed(value))
        return cls(value, Grammar.of(narrowed, value), model)

    def instance(self, text: str) -> Any:
        """The answer as an instance of the pydantic model.

        It is None, with a warning, where the model's own validators refuse the answer.
        """
        try:
            return self.model.model_validate_json(text)
        except ValueError as error:
            warnings.warn(f"The answer suits the schema, but is no {self.model.__name__}: {error}", stacklevel=2)
            return None

    @property
    def instruction(self) -> str:
        """The schema in words.

        Shown the schema's own JSON, a small model copies from it and reads a quarter fewer fields.
        """
        definitions = {
            f"#/{key}/{name}": part
            for key in ("$defs", "definitions")
            if isinstance(parts := self.value.get(key), dict)
            for name, part in parts.items()
        }
        return f"\nAnswer in JSON {_outline(self.value, definitions)}".rstrip(". ") + "."


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(8 * MAX_GRAMMAR_CHARACTERS)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the schema {path}: {getattr(error, 'strerror', error)}.") from error


def _outline(schema: Any, definitions: dict[str, Any]) -> str:
    """Describes a schema's keys, lists, values and descriptions.

    A definition is spelled out once, and taken from `definitions`.
    """
    if not isinstance(schema, dict):
        return ""
    notes = []
    fields = schema.get("properties")
    if isinstance(fields, dict) and fields:
        outlines = {name: _outline(part, definitions) for name, part in fields.items()}
        notes.append("with the keys " + ", ".join(f"{key} ({own})" if own else key for key, own in outlines.items()))
    if schema.get("type") == "array":
        each = _outline(schema.get("items"), definitions)
        notes.append("as a list" + " without repeats" * bool(schema.get("uniqueItems")) + f", each {each}" * bool(each))
    if keys := _outline(schema.get("propertyNames"), definitions):
        notes.append(f"as an object, each key {keys}")
    values = schema.get("enum")
    if isinstance(values, list):
        notes.append("as one of " + ", ".join(json.dumps(value, ensure_ascii=False) for value in values))
    for key, word in (("anyOf", " or "), ("oneOf", " or "), ("allOf", " and ")):
        notes.append(word.join(filter(None, (_outline(part, definitions) for part in _listed(schema.get(key))))))
    notes.append(_outline(definitions.pop(str(schema.get("$ref")), None), definitions))
    notes += ["null if there is none" * ("null" in _listed(schema.get("type"))), str(schema.get("description", ""))]
    return "; ".join(filter(None, notes))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def closed(schema: Any) -> Any:
    """The schema with each object held to the properties that it lists.

    Left open, a small model invents keys until it is cut.
    """
    if not isinstance(schema, dict):
        return [closed(part) for part in schema] if isinstance(schema, list) else schema
    is_shared = "properties" in schema and schema.keys() & {"anyOf", "oneOf"}
    narrowed = schema | {key: closed(schema[key]) for key in _PARTS if key in schema and not is_shared}
    for key in _NAMED_PARTS:
        if isinstance(schema.get(key), dict):
            narrowed[key] = {name: closed(part) for name, part in schema[key].items()}
    listed = schema.get("properties")
    if listed and isinstance(listed, dict) and not schema.keys() & _OPENERS:
        narrowed = {"type": "object"} | narrowed | {"additionalProperties": not _demanded(schema) <= listed.keys()}
    return narrowed


def _demanded(schema: dict[str, Any]) -> set[str]:
    """The keys that an object must have, always or on some condition."""
    conditions = {key: schema[key] for key in ("then", "else", "dependentSchemas") if key in schema}
    parts = [schema, *(part for place, part in walk(conditions) if "properties" not in place)]
    lists = [part.get("required", []) for part in parts]
    dependent = schema.get("dependentRequired")
    lists += dependent.values() if isinstance(dependent, dict) else []
    return {str(key) for keys in lists for key in _listed(keys)}


def parse_answer(text: str, *, cut_at: int | None) -> Any:
    if cut_at is not None:
        raise UnusableAnswer(
            f"The answer was cut at {cut_at} tokens, before its JSON ended. Raise max_new_tokens (--max-new-tokens), "
            "or bound the schema's strings and lists."
        )
    try:
        return Json.parse(text, "It").value
    except InputError as error:
        raise UnusableAnswer(f"The answer cannot be used: {error}") from None


def field_confidence(text: str, tokens: Sequence[TokenLogprob], tokenizer: Detokenizer) -> dict[str, float]:
    """For each string, number, boolean and null in `text`, the lowest probability of the tokens that spell it."""
    decoder = IncrementalDetokenizer(tokenizer)
    edges = [0, *accumulate(len(decoder.add(each.token)) for each in tokens)]
    starts = edges[:-1]
    ends = [max(end, start + 1) for start, end in pairwise(edges)]  # a part of a character has no text of its own
    values = (match for match in _LEXEME.finditer(text) if not match[2])
    confidence = {}
    for path, match in zip(_leaves(Json(json.loads(text))), values, strict=True):
        quote = match[1].startswith('"') and len(match[1]) > 2
        first = bisect_right(ends, match.start() + quote)
        last = bisect_left(starts, match.end() - quote)
        confidence[path] = math.exp(min(each.logprob for each in tokens[first:last]))
    return confidence


def _leaves(node: Json, path: str = "") -> Iterator[str]:
    if isinstance(node.value, dict):
        for key, field in node.fields().items():
            yield from _leaves(field, step(path, key))
    elif isinstance(node.value, list):
        for index, item in enumerate(node.items()):
            yield from _leaves(item, step(path, index))
    else:
        yield path
