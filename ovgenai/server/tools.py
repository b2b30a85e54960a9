"""Tool calls: telling a model of its tools, holding it to them, and reading its calls."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ovgenai.errors import InputError
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.server.forms import Chat, Message, Tool

_WRAPPING = re.compile(r"</?tool_call>|```(?:json)?|\[TOOL_CALLS\]|[\s\[\],;]+$|^[\s\[\],;]+")
_OPENING = re.compile(r'\{\s*"(?:name|arguments|parameters)"')
_HOW = 'To call one, answer with JSON alone: {"name": NAME, "arguments": {...}}. You can call these functions:\n'


class Tools:
    def __init__(self, chat: Chat, *, template_knows: bool) -> None:
        """Unless the `template_knows` tools, they and their calls are written into the messages' text."""
        self._offered = [] if chat.tool_choice == "none" else chat.tools
        if isinstance(chat.tool_choice, Tool):
            self._offered = [tool for tool in chat.tools if tool.function.name == chat.tool_choice.function.name]
        self._is_required = chat.tool_choice not in ("auto", "none")
        if self._is_required and not self._offered:
            raise InputError("tool_choice calls for a tool that is not in tools. Add it.")
        self._template_knows, self._most = template_knows, None if chat.parallel_tool_calls else 1

    def __bool__(self) -> bool:
        return bool(self._offered)

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self._offered and self._template_knows:
            options["tools"] = [tool.model_dump(exclude_none=True) for tool in self._offered]
        if self._is_required:
            options["structured_output_config"] = StructuredOutputConfig(json_schema=self._schema())
        return options

    def preface(self) -> str:
        """For the first user's turn, since some templates take no system message."""
        listed = (tool.function.model_dump_json(exclude_none=True) for tool in self._offered)
        return _HOW + "\n".join(listed) + "\n\n" if self._offered and not self._template_knows else ""

    def message(self, given: Message, content: list[dict[str, Any]]) -> dict[str, Any]:
        """One of the request's, as the template can take it."""
        message = given.model_dump(include={"role", "name", "tool_call_id"}, exclude_none=True) | {"content": content}
        calls = [
            (call.id, {"name": call.function.name, "arguments": _parsed(call.function.arguments)})
            for call in given.tool_calls or ()
        ]
        if given.role == "developer":
            return message | {"role": "system"}
        if self._template_knows:
            made = [{"id": key, "type": "function", "function": call} for key, call in calls]
            return message | ({"tool_calls": made} if made else {})
        if given.role == "tool":
            return {"role": "user", "content": [{"type": "text", "text": "The function returned: "}, *content]}
        return message | {"content": [*content, *({"type": "text", "text": json.dumps(call)} for _, call in calls)]}

    def read(self, text: str) -> tuple[str | None, list[dict[str, Any]]]:
        """What is left of an answer, and its calls: JSON objects with a tool's name, however they are wrapped."""
        found = list(self._objects(text))
        if not found:
            return text, []
        calls = [
            {
                "id": secrets.token_hex(5)[:9],
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for _, name, arguments in found[: self._most]
        ]
        return _WRAPPING.sub("", _WRAPPING.sub("", text[: found[0][0]])) or None, calls

    def _objects(self, text: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
        names, place = [tool.function.name for tool in self._offered], 0
        while names and (opening := _OPENING.search(text, place)):
            place = opening.end()
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text, opening.start())
                arguments = value.get("arguments", value.get("parameters", {}))
                if value.get("name") in names and isinstance(arguments, dict):
                    yield opening.start(), value["name"], arguments
                    place = end

    def _schema(self) -> dict[str, Any]:
        """A tool's own `$ref`s are moved along with its schema."""
        calls = []
        for index, tool in enumerate(self._offered):
            own = json.dumps(tool.function.parameters or {"type": "object", "additionalProperties": False})
            moved = json.loads(own.replace('"$ref": "#', f'"$ref": "#/anyOf/{index}/properties/arguments'))
            fields = {"name": {"const": tool.function.name}, "arguments": {"type": "object"} | moved}
            calls.append(
                {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
            )
        return {"anyOf": calls}


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        raise InputError("The arguments of a message's tool call are not JSON. Send them as they were given.") from None
