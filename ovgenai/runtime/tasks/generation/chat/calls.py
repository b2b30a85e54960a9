"""Tool call parsers, one for each notation. A parser skips whatever is not a whole call."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from ovgenai.runtime.decoding.schema.parts import resolved

Schemas: TypeAlias = Mapping[str, dict[str, Any]]
"""Of each tool's parameters, by its name."""
Call: TypeAlias = tuple[str, Any]
Parser: TypeAlias = Callable[[str, Schemas], Iterator[Call]]

GEMMA_QUOTE = '<|"|>'
_MALFORMED = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_OBJECT = re.compile(r'\{\s*"(?:name|type|arguments|parameters)"')
_GEMMA_LEXEME = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^\s{}\[\],:<"]+)\s*(?=:)', re.DOTALL)
_JSON_NAMES = {"true": True, "false": False, "null": None}
_json_at = json.JSONDecoder(strict=False).raw_decode


def json_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """`{"name": ..., "arguments": {...}}`, however it is wrapped."""
    place = 0
    while opening := _OBJECT.search(text, place):
        place = opening.end()
        with suppress(*_MALFORMED):
            value, end = _json_at(text, opening.start())
            if (name := value.get("name", value.get("function"))) in schemas:
                arguments, place = value.get("arguments", value.get("parameters", {})), end
                yield name, json.loads(arguments) if isinstance(arguments, str) else arguments


def named_json_calls(head: str) -> Parser:
    """A pattern whose group is the name, and then the arguments in JSON."""

    def parse(text: str, schemas: Schemas) -> Iterator[Call]:
        place, pattern = 0, re.compile(rf"{head}\s*", re.DOTALL)
        while match := pattern.search(text, place):
            place = match.end()
            with suppress(*_MALFORMED):
                arguments, place = _json_at(text, place)
                yield match[1], arguments

    return parse


def xml_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """`<function=NAME><parameter=KEY>VALUE</parameter></function>`. Only the schema tells "1" from 1."""
    for name, body in re.findall(r"<function=([^>\n]+)>(.*?)</function>", text, re.DOTALL):
        schema = schemas.get(name, {})
        pairs = re.findall(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", body, re.DOTALL)
        fields = schema.get("properties") or {}
        yield name, {key: _typed(value, _types(fields.get(key), schema)) for key, value in pairs}


def _types(field: Any, root: dict[str, Any]) -> set[str]:
    field = resolved(field, root)
    parts = [field, *(resolved(each, root) for key in ("anyOf", "oneOf") for each in field.get(key, ()))]
    stated = (part.get("type", []) for part in parts)
    types = {str(name) for names in stated for name in (names if isinstance(names, list) else [names])}
    has_words = any(isinstance(value, str) for part in parts for value in part.get("enum", ()))
    return types | {"string"} if has_words else types


def _typed(text: str, types: set[str]) -> Any:
    if "string" not in types or ("null" in types and text in ("null", "None")):
        with suppress(*_MALFORMED):
            return json.loads(text)
        with suppress(*_MALFORMED):
            return ast.literal_eval(text.strip())  # the templates print True and None
    return text


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def python_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """`[name(key=value), ...]`. It is parsed, never run."""
    for source in re.findall(r"<\|tool_call_start\|>(.*?)(?:<\|tool_call_end\|>|\Z)", text, re.DOTALL):
        with suppress(*_MALFORMED):
            tree = _JsonNames().visit(ast.parse(source.strip(), mode="eval")).body
            for call in tree.elts if isinstance(tree, ast.List) else [tree]:
                if isinstance(call, ast.Call) and not call.args:
                    name = ast.unparse(call.func)
                    yield name, {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def gemma_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """`call:NAME{key:value}`: JSON but for its bare keys and its own quotation mark."""
    for name, body in re.findall(r"<\|tool_call>call:([^{\s]+)(\{.*?\})\s*(?:<tool_call\|>|\Z)", text, re.DOTALL):
        with suppress(*_MALFORMED):
            yield name, json.loads(_GEMMA_LEXEME.sub(lambda match: json.dumps(match[2] or match[1]), body))


def as_json(calls: list[Call]) -> str:
    return "\n".join(json.dumps({"name": name, "arguments": values}, ensure_ascii=False) for name, values in calls)


def as_json_list(calls: list[Call]) -> str:
    return f"[{', '.join(as_json([call]) for call in calls)}]"


def as_python(calls: list[Call]) -> str:
    def keywords(values: dict[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())

    return f"[{', '.join(f'{name}({keywords(values)})' for name, values in calls)}]"
