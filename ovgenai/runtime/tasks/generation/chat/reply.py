"""Divides a reply into reasoning, content and tool calls, as its text comes."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from ovgenai.runtime.request.results import CONTENT, REASONING, Delta, ToolCall
from ovgenai.runtime.tasks.generation.chat.syntax import Schemas, Syntax, json_calls

_JSON_OPENINGS = tuple(
    f'{fence}{bracket}{{"{key}"'
    for fence in ("", "```", "```json", "<tool_call>")
    for bracket in ("", "[")
    for key in ("name", "type", "arguments", "parameters")
)
"""The openings of a call in JSON, on which any model may fall back."""


@dataclass(frozen=True)
class ReplyForm:
    """What a prompt lets its reply have."""

    syntax: Syntax
    tools: Schemas = field(default_factory=dict)
    most_calls: int | None = None
    is_reasoning: bool = False
    """The prompt has opened the reasoning."""
    may_reason: bool = False
    """The prompt has left it to the model."""
    special: dict[int, str] = field(default_factory=dict)
    """The special tokens among the syntax's markers. The reader must get them, although the text leaves them out."""


@cache
def _search(markers: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern for a marker, or the start of one at the text's end, whatever blanks stand in it. `cut` says which."""

    def spelled(marker: str, end: str) -> str:
        first, *rest = map(re.escape, "".join(marker.split()))
        return first + "".join(rf"\s*+(?:{each}{end})" for each in rest)

    whole, cut = ("|".join(spelled(marker, end) for marker in markers) or "(?!)" for end in ("", r"|\Z"))
    return re.compile(f"{whole}|(?P<cut>{cut})")


class ReplyReader:
    """The parts that it gives add up to the same, however the text is cut. Without a `form`, all is content."""

    def __init__(self, form: ReplyForm | None) -> None:
        self._form = form
        self._held = ""
        self._kind = CONTENT if not form else REASONING if form.is_reasoning else None
        self._trims = self._kind == REASONING
        self._is_calling = False
        self.texts = {REASONING: "", CONTENT: ""}
        self.calls: list[ToolCall] = []

    def read(self, text: str, *, is_last: bool = False) -> list[Delta]:
        self._held += text
        deltas = []
        for kind, piece in self._pieces(is_last):
            for token in self._form.special.values() if self._form else ():
                piece = piece.replace(token, "")
            if piece := piece.lstrip() if self._trims and not self.texts[kind] else piece:
                self.texts[kind] += piece
                deltas.append(Delta(kind, piece))
        return deltas

    def _pieces(self, is_last: bool) -> Iterator[Delta]:
        if not self._form:
            yield Delta(CONTENT, self._take(len(self._held)))
            return
        syntax = self._form.syntax.reasoning
        if self._kind is None:
            start = self._held.lstrip()
            if syntax.opening.startswith(start) and start != syntax.opening and not is_last:
                return
            self._kind = REASONING if start.startswith(syntax.opening) else CONTENT
            if self._kind == REASONING:
                self._held = start.removeprefix(syntax.opening)
                self._trims = True
        if self._kind == REASONING:
            text, closing = self._until([syntax.closing], is_last)
            yield Delta(REASONING, text.rstrip() if is_last else text)
            if not closing:
                return
            self._held = self._held.lstrip()[len(closing) :]
            self._kind = CONTENT
        yield from self._answer(self._form, is_last)

    def _answer(self, form: ReplyForm, is_last: bool) -> Iterator[Delta]:
        around = (*form.syntax.reasoning.answer_openings, *form.syntax.reasoning.answer_closings)
        openings = (*form.syntax.calls.openings, *_JSON_OPENINGS) if form.tools else ()
        while not self._is_calling:
            text, marker = self._until([*around, *openings], is_last)
            yield Delta(CONTENT, text)
            if not marker:
                return
            if _search(around).fullmatch(marker):
                self._held = self._held.replace(marker, "", 1)
            else:
                self._is_calling = True
        if is_last and not self.calls:
            self.calls = _calls(self._held, form)
            yield Delta(CONTENT, "" if self.calls else self._take(len(self._held)))

    def _until(self, markers: Sequence[str], is_last: bool) -> tuple[str, str]:
        """The text that is surely before any marker, and the marker if it is whole. Blanks before one stay held."""
        found = _search(tuple(markers)).search(self._held)
        if is_last and found and found["cut"]:
            found = None
        end = found.start() if found else len(self._held)
        end = len(self._held[:end].rstrip()) if markers and (found or not is_last) else end
        return self._take(end), found[0] if found and not found["cut"] else ""

    def _take(self, count: int) -> str:
        taken = self._held[:count]
        self._held = self._held[count:]
        return taken


def _calls(text: str, form: ReplyForm) -> list[ToolCall]:
    for parse in (form.syntax.calls.parse, json_calls):
        if calls := list(_checked(parse(text, form.tools), form.tools)):
            return calls[: form.most_calls]
    return []


def _checked(found: Iterable[tuple[str, object]], tools: Schemas) -> Iterator[ToolCall]:
    for name, arguments in found:
        if name in tools and isinstance(arguments, dict):
            with suppress(ValueError, TypeError, RecursionError):  # such as for a Python set, NaN or half a character
                text = json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
                yield ToolCall(name, json.loads(text), secrets.token_hex(5)[:9])
