"""A chat template's way with reasoning and tools, applied to one request.

Tools, earlier calls and their results are fitted to the template, which may have no place for them.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

from ovgenai.errors import InputError
from ovgenai.json_input import Json
from ovgenai.runtime.decoding.grammar import Grammar
from ovgenai.runtime.decoding.schema.reading import closed
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm
from ovgenai.runtime.tasks.generation.chat.syntax import BARE_JSON, CallSyntax, Syntax
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, Part
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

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


_HOW = 'To call one, answer with JSON alone: {"name": NAME, "arguments": {...}}. You can call these functions:\n'
_RETURNED = "The function returned: "


@dataclass(frozen=True)
class ToolSupport:
    """What a chat template shows of tools. Its source does not tell, so it is asked."""

    tools: bool
    tools_in_system_message: bool
    calls: bool
    parallel_calls: bool
    long_ids: bool
    results: bool

    @classmethod
    def probe(cls, render: Callable[[Conversation], str]) -> Self:
        def shows(word: str, conversation: Conversation) -> bool:
            try:
                return word in render(conversation)
            except InputError:
                return False

        def exchange(*ids: str) -> Conversation:
            calls = [_call({"id": key, "name": f"called{number}"}) for number, key in enumerate(ids)]
            results = [Message("tool", ["returned0"], {"tool_call_id": key}) for key in ids]
            return replace(
                asked, messages=[*asked.messages, Message("assistant", [""], {"tool_calls": calls}), *results]
            )

        parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}, "required": []}
        tool = {"type": "function", "function": {"name": "offered0", "description": "B.", "parameters": parameters}}
        asked = Conversation([Message("user", ["Go."])], [tool])
        one = "a" * 9
        return cls(
            shows("offered0", asked),
            shows("offered0", _in_system_message(asked)),
            shows("called0", exchange(one)),
            shows("called1", exchange(one, "b" * 9)),
            shows("called0", exchange(2 * one)),
            shows("returned0", exchange(one)),
        )


def fitted(
    conversation: Conversation, support: ToolSupport, syntax: CallSyntax, special: Callable[[str], str]
) -> Conversation:
    """Fits a conversation to its template.

    What the template has no place for is written into the messages' text. `special` makes a marker count.
    """
    is_trained = support.tools or support.tools_in_system_message
    messages = [_normalised(message, support) for message in conversation.messages]
    if not (is_trained and support.calls):
        messages = [_with_written_calls(each, syntax if is_trained else BARE_JSON, special) for each in messages]
    elif not support.parallel_calls:
        messages = list(_one_call_a_turn(messages))
    if not (is_trained and support.results):
        messages = list(_results_from_the_user(messages))
    conversation = replace(conversation, messages=messages)
    if support.tools or not conversation.tools:
        return conversation
    return _in_system_message(conversation) if is_trained else _in_first_question(conversation)


def _call(given: Any) -> dict[str, Any]:
    function = {"name": function_of(given)["name"], "arguments": arguments_of(given)}
    return {**given, "type": "function", "function": function}


def _normalised(message: Message, support: ToolSupport) -> Message:
    """A message as templates want it: with arguments as objects, and for Mistral's with ids of nine characters."""

    def short(key: object) -> str:
        return key if isinstance(key, str) and len(key) == 9 else hashlib.sha256(ascii(key).encode()).hexdigest()[:9]

    others = dict(message.others)
    given = others.pop("tool_calls", None) or []
    if not isinstance(given, Sequence):
        raise InputError("tool_calls is no list. Send the calls as they were given.")
    calls = [_call(each) for each in given]
    if support.calls and not support.long_ids:
        calls = [call | {"id": short(call.get("id"))} for call in calls]
        others |= {"tool_call_id": short(others.get("tool_call_id"))} if message.role == "tool" else {}
    return replace(message, others=others | ({"tool_calls": calls} if calls else {}))


def _with_written_calls(message: Message, syntax: CallSyntax, special: Callable[[str], str]) -> Message:
    others = dict(message.others)
    calls = others.pop("tool_calls", None)
    if not calls:
        return message
    text = syntax.write([(call["function"]["name"], call["function"]["arguments"]) for call in calls])
    text = special(next(iter(syntax.openings), "")) + text + special(syntax.closing)
    return Message(message.role, _joined([*message.parts, "\n" * bool(message.text), text]), others)


def _one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    """Each call is followed by its own result."""
    waiting: list[dict[str, Any]] = []
    caller = Message("assistant", [""])
    for message in messages:
        calls = message.others.get("tool_calls", ())
        if len(calls) > 1:
            waiting = list(calls)
            caller = message
            continue
        while waiting:
            wanted = message.others.get("tool_call_id")
            index = next((index for index, call in enumerate(waiting) if call.get("id") == wanted), 0)
            yield replace(caller, others={**caller.others, "tool_calls": [waiting.pop(index)]})
            caller = Message("assistant", [""])
            if message.role == "tool":
                break
        yield message


def _results_from_the_user(messages: list[Message]) -> Iterator[Message]:
    """Makes tool results the user's, in one turn with their neighbours.

    Many templates demand that the roles alternate.
    """
    for _, group in groupby(messages, lambda message: message.role in ("user", "tool")):
        run = list(group)
        if any(message.role == "tool" for message in run):
            parts = [part for each in run for part in ("\n", _RETURNED * (each.role == "tool"), *each.parts)]
            run = [Message("user", _joined(parts[1:]))]
        yield from run


def _in_system_message(conversation: Conversation) -> Conversation:
    """Puts the tools in the system message, where Phi-4's template reads them as JSON text."""
    first, *rest = messages = conversation.messages
    if first.role != "system":
        first = Message("system", ["You are a helpful assistant with some tools."])
        rest = messages
    listed = json.dumps([function_of(tool) for tool in conversation.tools], ensure_ascii=False)
    return replace(conversation, messages=[replace(first, others={**first.others, "tools": listed}), *rest], tools=())


def _in_first_question(conversation: Conversation) -> Conversation:
    """Lists the tools in the first user message, since some templates refuse a system message."""
    listed = (json.dumps(function_of(tool), ensure_ascii=False, separators=(",", ":")) for tool in conversation.tools)
    messages = list(conversation.messages)
    first = next((index for index, message in enumerate(messages) if message.role == "user"), 0)
    parts = _joined([_HOW, "\n".join(listed), "\n\n", *messages[first].parts])
    messages[first] = replace(messages[first], parts=parts)
    return replace(conversation, messages=messages, tools=())


def _joined(parts: list[Part]) -> list[Part]:
    """Joins neighbouring texts, since some templates read only a message's first text."""
    runs = ((is_text, list(run)) for is_text, run in groupby(parts, lambda part: isinstance(part, str)))
    return [part for is_text, run in runs for part in (["".join(map(str, run))] if is_text else run)]


_SWITCHES = ("enable_thinking", "thinking")
_SWITCH = re.compile(r"enable_thinking|if thinking\b")
_EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}
"""Other names for efforts, since templates know only low, medium and high."""


class ChatFormat:
    def __init__(self, template: str, tokenizer: TextTokenizer, render: Callable[[Conversation], str]) -> None:
        self._syntax = Syntax.of(template)
        self._tokenizer = tokenizer
        self._render = render
        self._has_switch = bool(_SWITCH.search(template))
        self._special = tokenizer.special_tokens_in(self._syntax.markers)

    @cached_property
    def _support(self) -> ToolSupport:
        return ToolSupport.probe(self._render)

    def prepared(self, conversation: Conversation, tools: Tools, config: GenerationConfig) -> Conversation:
        """The conversation as the template is to get it."""
        thinks = _thinks(config)
        variables = {} if thinks is None else dict.fromkeys(_SWITCHES, thinks)
        if effort := config.reasoning_effort:
            variables["reasoning_effort"] = _EFFORTS.get(effort, "low" if effort == "none" else effort)  # type: ignore[assignment]
        variables = {**conversation.extra_context, **variables, **(config.chat_template_kwargs or {})}
        conversation = replace(conversation, tools=tools.offered, extra_context=variables)
        if tools.offered or any(each.role == "tool" or "tool_calls" in each.others for each in conversation.messages):
            return fitted(conversation, self._support, self._syntax.calls, self._tokenizer.as_special)
        return conversation

    def ending(self, prompt: str, tools: Tools, config: GenerationConfig) -> tuple[str, ReplyForm]:
        """What to add to the template's opening of the answer, `prompt`, and what the reply may then have."""
        syntax = self._syntax.reasoning
        added = ""
        most = None if config.parallel_tool_calls else 1
        special = self._special if config.skip_special_tokens else {}
        if config.continue_final_message:
            return "", ReplyForm(self._syntax, tools.schemas, most, special=special)
        is_open = prompt.rstrip().endswith(syntax.opening)
        may_reason = self._syntax.reasons and not (is_open or prompt.rstrip().endswith(syntax.closing))
        if _thinks(config) is False:
            if is_open or (may_reason and not self._has_switch):
                added = syntax.opening * (not is_open) + syntax.closing
            is_open = may_reason = False
        return added, ReplyForm(self._syntax, tools.schemas, most, is_open, may_reason, special)


def _thinks(config: GenerationConfig) -> bool | None:
    """Whether the model is to reason.

    None leaves it to the template. Choices are scored as the reply's first tokens.
    """
    given = [(config.chat_template_kwargs or {}).get(name) for name in _SWITCHES]
    effort = None if config.reasoning_effort is None else config.reasoning_effort not in ("none", "minimal")
    asked = (*given, config.thinking, effort, False if config.choices else None)
    return next((bool(each) for each in asked if each is not None), None)
