"""How families mark their reasoning and their tool calls: a parser for each notation, and the tables that choose one.

A chat template's text tells which row applies. A parser skips whatever is not a whole call.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from ovgenai.runtime.decoding.schema.parts import resolved

Schemas: TypeAlias = Mapping[str, dict[str, Any]]
"""The schema of each tool's parameters, by its name."""
Call: TypeAlias = tuple[str, Any]
Parser: TypeAlias = Callable[[str, Schemas], Iterator[Call]]

GEMMA_QUOTE = '<|"|>'
_MALFORMED = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_OBJECT = re.compile(r'\{\s*"(?:name|type|arguments|parameters)"')
_GEMMA_LEXEME = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([^\s{}\[\],:<"]+)\s*(?=:)', re.DOTALL)
_JSON_NAMES = {"true": True, "false": False, "null": None}
_json_at = json.JSONDecoder(strict=False).raw_decode


def json_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """Parses `{"name": ..., "arguments": {...}}`, however it is wrapped."""
    place = 0
    while opening := _OBJECT.search(text, place):
        place = opening.end()
        with suppress(*_MALFORMED):
            value, end = _json_at(text, opening.start())
            name = value.get("name", value.get("function"))
            if name in schemas:
                arguments = value.get("arguments", value.get("parameters", {}))
                place = end
                yield name, json.loads(arguments) if isinstance(arguments, str) else arguments


def named_json_calls(head: str) -> Parser:
    """A pattern whose group is the name, and then the arguments in JSON."""

    def parse(text: str, schemas: Schemas) -> Iterator[Call]:
        place = 0
        pattern = re.compile(rf"{head}\s*", re.DOTALL)
        while match := pattern.search(text, place):
            place = match.end()
            with suppress(*_MALFORMED):
                arguments, place = _json_at(text, place)
                yield match[1], arguments

    return parse


def xml_calls(call: str, parameter: str) -> Parser:
    """Patterns for a function's and a parameter's element, whose groups are the name and the content.

    Only the schema tells "1" from 1.
    """

    def parse(text: str, schemas: Schemas) -> Iterator[Call]:
        for name, body in re.findall(call, text, re.DOTALL):
            schema = schemas.get(name, {})
            fields = schema.get("properties") or {}
            pairs = [(key, "".join(values)) for key, *values in re.findall(parameter, body, re.DOTALL)]
            yield name, {key: _typed(value, _types(fields.get(key), schema)) for key, value in pairs}

    return parse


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
    """Parses `[name(key=value), ...]`, which is never run."""
    for source in re.findall(r"<\|tool_call_start\|>(.*?)(?:<\|tool_call_end\|>|\Z)", text, re.DOTALL):
        with suppress(*_MALFORMED):
            tree = _JsonNames().visit(ast.parse(source.strip(), mode="eval")).body
            for call in tree.elts if isinstance(tree, ast.List) else [tree]:
                if isinstance(call, ast.Call) and not call.args:
                    name = ast.unparse(call.func)
                    yield name, {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def gemma_calls(text: str, schemas: Schemas) -> Iterator[Call]:
    """Parses `call:NAME{key:value}`: JSON but for its bare keys and its own quotation mark."""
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


@dataclass(frozen=True)
class ReasoningSyntax:
    sign: str
    """A text that only a template with this syntax has."""
    opening: str
    closing: str
    answer_openings: tuple[str, ...] = ()
    answer_closings: tuple[str, ...] = ()
    """The answer's closing markers. Like its openings they stand around the answer, and are no part of it."""


@dataclass(frozen=True)
class CallSyntax:
    sign: str
    openings: tuple[str, ...]
    """The markers that open a call. Without any, a call is bare JSON."""
    parse: Parser = json_calls
    closing: str = ""
    inner: tuple[str, ...] = ()
    """Further special tokens that the parser needs."""
    write: Callable[[list[Call]], str] = as_json
    """Writes calls between the first opening and the closing, for a template that leaves earlier calls out."""


_TURN = "<|start|>assistant"
_CHANNEL = "<|channel|>"
_ANSWERS = (f"{_CHANNEL}final<|message|>", f"{_CHANNEL}commentary<|message|>")
THINK = ReasoningSyntax("<think>", "<think>", "</think>")
REASONING = (
    ReasoningSyntax(_CHANNEL, f"{_CHANNEL}analysis<|message|>", "<|end|>", (_TURN, *_ANSWERS), ("<|end|>",)),  # gpt-oss
    ReasoningSyntax("<|channel>", "<|channel>thought", "<channel|>"),  # Gemma 4
    ReasoningSyntax("[THINK]", "[THINK]", "[/THINK]"),  # Ministral, Magistral
    ReasoningSyntax("<response>", "<think>", "</think>", ("<response>",), ("</response>",)),  # Granite 3
    THINK,  # Qwen3, DeepSeek-R1, SmolLM3
)

BARE_JSON = CallSyntax("", ())
CALLS = (
    CallSyntax(  # gpt-oss
        _CHANNEL,
        (f"{_CHANNEL}commentary to=", " to=functions."),
        named_json_calls(r"to=functions\.([\w.-]+).*?<\|message\|>"),
    ),
    CallSyntax("<|tool_call>", ("<|tool_call>",), gemma_calls, "<tool_call|>", (GEMMA_QUOTE,)),  # Gemma 4
    CallSyntax(  # Qwen3.5, Qwen3-Coder
        "<function=",
        ("<tool_call>", "<function="),
        xml_calls(r"<function=([^>\n]+)>(.*?)</function>", r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>"),
        "</tool_call>",
    ),
    CallSyntax(  # MiniCPM5
        "<param name=",
        ("<function",),
        xml_calls(
            r'<function name="([^"\n]+)">((?><!\[CDATA\[.*?\]\]>|.)*?)</function>',
            r'<param name="([^"\n]+)">(?:<!\[CDATA\[(.*?)\]\]>|(.*?))</param>',
        ),
        inner=("<param", "</param>", "</function>"),
    ),
    CallSyntax("<tool_call>", ("<tool_call>",), closing="</tool_call>"),  # Qwen2.5, Qwen3, Granite 4
    CallSyntax(  # Ministral 3
        "[ARGS]", ("[TOOL_CALLS]",), named_json_calls(r"\[TOOL_CALLS\]\s*([\w.-]+)\[ARGS\]"), inner=("[ARGS]",)
    ),
    CallSyntax("[TOOL_CALLS]", ("[TOOL_CALLS]",), write=as_json_list),  # Mistral
    CallSyntax("<|tool_call|>", ("<|tool_call|>",), write=as_json_list),  # Granite 3
    CallSyntax(  # Phi-4
        "<|/tool|>", ("<|tool_call|>", "functools["), closing="<|/tool_call|>", write=as_json_list
    ),
    CallSyntax(  # LFM2
        "List of tools:", ("<|tool_call_start|>",), python_calls, "<|tool_call_end|>", write=as_python
    ),
    CallSyntax(  # DeepSeek
        "<｜tool▁sep｜>",
        ("<｜tool▁calls▁begin｜>",),
        named_json_calls(r"<｜tool▁sep｜>([\w.-]+)\s*```json"),
        inner=("<｜tool▁sep｜>",),
    ),
    BARE_JSON,  # Llama 3, and every model whose template has no tools
)


@dataclass(frozen=True)
class Syntax:
    reasoning: ReasoningSyntax
    calls: CallSyntax
    reasons: bool
    """Whether the template knows of reasoning. Fine-tunes may write `<think>` although it does not."""

    @classmethod
    def of(cls, template: str) -> "Syntax":
        reasoning = next((row for row in REASONING if row.sign in template), None)
        return cls(reasoning or THINK, next(row for row in CALLS if row.sign in template), bool(reasoning))

    @property
    def markers(self) -> tuple[str, ...]:
        reasoning = self.reasoning
        calls = self.calls
        around = (*reasoning.answer_openings, *reasoning.answer_closings)
        return reasoning.opening, reasoning.closing, *around, *calls.openings, calls.closing, *calls.inner
