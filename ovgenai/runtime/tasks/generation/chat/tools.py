"""A request's tools, and the grammar of a call that is forced."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ovgenai.errors import InputError
from ovgenai.json_input import Json
from ovgenai.runtime.decoding.grammar import Grammar
from ovgenai.runtime.decoding.schema.reading import closed
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.structured import StructuredOutputConfig

_MODES = ("auto", "none", "required")
_MOST_FORCED_CALLS = 32


@dataclass(frozen=True)
class Tools:
    offered: list[Mapping[str, Any]]
    """The tools as they were given, for the template."""
    is_forced: bool
    is_parallel: bool
    """Whether a forced answer may have several calls. A tool that is named is called once."""

    @classmethod
    def of(cls, tools: Sequence[Mapping[str, Any]], config: GenerationConfig) -> Self:
        """Reads a request's tools. `tool_choice` is a mode or a tool's name."""
        names = [function_of(tool, f"tools[{index}]")["name"] for index, tool in enumerate(tools)]
        choice = config.tool_choice
        if choice in _MODES:
            offered = [] if choice == "none" else list(tools)
        else:
            offered = [tool for tool, name in zip(tools, names, strict=True) if name == choice]
        is_forced = choice not in ("auto", "none")
        if is_forced and not offered:
            raise InputError("tool_choice calls for a tool that is not in tools. Add it.")
        return cls(offered, is_forced, choice == "required" and config.parallel_tool_calls)

    @property
    def schemas(self) -> dict[str, dict[str, Any]]:
        return {each["name"]: dict(each.get("parameters") or {}) for each in map(function_of, self.offered)}

    def grammar(self) -> Grammar:
        """The grammar of one call in JSON, or a list of them. A tool's own `$ref`s move along with its schema."""
        place = "#/items/anyOf" if self.is_parallel else "#/anyOf"
        calls = []
        for index, (name, schema) in enumerate(self.schemas.items()):
            own = closed(schema) if schema.keys() - {"type", "properties", "required", "title"} else _flat(schema)
            moved = json.dumps(own).replace('"$ref": "#', f'"$ref": "{place}/{index}/properties/arguments')
            fields = {"name": {"const": name}, "arguments": {"type": "object"} | json.loads(moved)}
            calls.append({"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False})
        answer: dict[str, Any] = {"anyOf": calls}
        if self.is_parallel:
            answer = {"type": "array", "items": answer, "minItems": 1, "maxItems": _MOST_FORCED_CALLS}
        return Grammar.of(StructuredOutputConfig(json_schema=answer))


def _flat(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool that lists no parameters takes none."""
    return {"additionalProperties": bool(schema.get("required"))} | closed(schema)


def function_of(entry: Any, where: str = "A tool call") -> Mapping[str, Any]:
    """The function of a tool or a call, which may or may not have OpenAI's wrapping."""
    function = entry.get("function", entry) if isinstance(entry, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise InputError(f'{where} has no name. Give {{"type": "function", "function": {{"name": ...}}}}.')
    if not isinstance(function.get("parameters") or {}, Mapping):
        raise InputError(f"The parameters of {where} are no JSON schema. Give an object.")
    return function


def arguments_of(call: Any) -> dict[str, Any]:
    given = function_of(call).get("arguments") or {}
    if isinstance(given, str):
        given = Json.parse(given, "The arguments of an earlier tool call").value
    if not isinstance(given, Mapping):
        raise InputError("The arguments of an earlier tool call are no JSON object. Send them as they were given.")
    return dict(given)
