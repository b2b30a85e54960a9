"""The fields with which OpenAI, vLLM, llama.cpp and SGLang hold an answer to a schema, regex, grammar or list."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ovgenai.errors import InputError
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.server.bodies import Body, Items

_Choices = Annotated[Items[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
_JsonSchema = dict[str, Any] | str
_ANY_OBJECT = {"type": "object"}
_ALWAYS_SO = ("disable_any_whitespace", "disable_fallback")


class Schema(BaseModel):
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")


class ResponseFormat(Schema):
    """OpenAI has the schema within `json_schema`, and llama.cpp also takes it beside the type."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Schema = Schema()

    def asked_schema(self) -> dict[str, Any] | None:
        schema = self.schema_ if self.json_schema.schema_ is None else self.json_schema.schema_
        if schema is None and self.type == "json_schema":
            raise InputError("response_format has no json_schema.schema. Give one, or use the type json_object.")
        if schema is not None and self.type == "text":
            raise InputError("response_format has a schema, but its type is text. Use the type json_schema.")
        return _ANY_OBJECT if schema is None and self.type == "json_object" else schema


class StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="allow")

    json_: _JsonSchema | None = Field(default=None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: _Choices | None = None
    grammar: str | None = None

    def constraints(self) -> Iterator[tuple[str, str, Any]]:
        for name, value in (self.model_extra or {}).items():
            if value and name not in _ALWAYS_SO:
                raise InputError(f"This server does not implement structured_outputs.{name:.40}. Leave it out.")
        yield "structured_outputs.json", "json_schema", self.json_
        yield "structured_outputs.json_object", "json_schema", _ANY_OBJECT if self.json_object else None
        yield "structured_outputs.regex", "regex", self.regex
        yield "structured_outputs.choice", "grammar", _one_of(self.choice)
        yield "structured_outputs.grammar", "grammar", self.grammar


class Constrained(Body):
    response_format: ResponseFormat = ResponseFormat()
    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: _JsonSchema | None = None
    guided_regex: str | None = None
    guided_choice: _Choices | None = None
    guided_grammar: str | None = None
    json_schema: _JsonSchema | None = None
    grammar: str | None = None
    regex: str | None = None
    ebnf: str | None = None

    def structure(self) -> StructuredOutputConfig | None:
        """The one constraint that the fields ask for. Clients may state it twice, to suit several servers."""
        given = [(name, kind, source) for name, kind, source in self._constraints() if source not in (None, "")]
        if not given:
            return None
        name, kind, source = given[0]
        for other, *constraint in given[1:]:
            if constraint != [kind, source]:
                raise InputError(f"{name} and {other} each say what the answer is like. Give one of them.")
        return StructuredOutputConfig(**{kind: source})

    def _constraints(self) -> Iterator[tuple[str, str, Any]]:
        """Each field's name, its kind of constraint, and its source if it is given."""
        yield "response_format", "json_schema", self.response_format.asked_schema()
        yield from self.structured_outputs.constraints()
        yield "guided_json", "json_schema", self.guided_json
        yield "guided_regex", "regex", self.guided_regex
        yield "guided_choice", "grammar", _one_of(self.guided_choice)
        yield "guided_grammar", "grammar", self.guided_grammar
        yield "json_schema", "json_schema", self.json_schema
        yield "grammar", "grammar", self.grammar
        yield "regex", "regex", self.regex
        yield "ebnf", "grammar", self.ebnf


def _one_of(choices: list[str] | None) -> str | None:
    """A Lark grammar of exactly these texts."""
    return "start: " + " | ".join(json.dumps(each, ensure_ascii=False) for each in choices) if choices else None
