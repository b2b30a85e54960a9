"""Reshapes any conversation into one that its template shows whole. What the template takes is left as it is."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, takewhile
from typing import Any

from ovgenai.errors import InputError
from ovgenai.runtime.tasks.generation.chat.syntax import BARE_JSON, CallSyntax
from ovgenai.runtime.tasks.generation.chat.tools import arguments_of, function_of
from ovgenai.runtime.tasks.generation.chat.traits import TemplateTraits
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, Part

_HOW = 'To call one, answer with JSON alone: {"name": NAME, "arguments": {...}}. You can call these functions:\n'
_RETURNED = "The function returned: "


def reshaped(
    conversation: Conversation, traits: TemplateTraits, syntax: CallSyntax, special: Callable[[str], str]
) -> Conversation:
    """What the template has no place for is written into the messages' text. `special` makes a marker count."""
    messages = [_normalised(message, traits) for message in conversation.messages]
    messages = _systems_placed(messages, traits)
    has_tools = bool(conversation.tools) or _uses_tools(messages)
    is_trained = has_tools and (traits.tools or traits.tools_in_system_message)
    if _uses_tools(messages):
        messages = _exchanges_fitted(messages, traits, syntax if is_trained else None, special)
    messages = _alternating(messages, traits)
    conversation = replace(conversation, messages=messages, as_parts=traits.needs_parts)
    if not conversation.tools or traits.tools:
        return conversation
    return _in_system_message(conversation) if is_trained else _in_first_question(conversation)


def _uses_tools(messages: list[Message]) -> bool:
    return any(message.role == "tool" or _calls(message) for message in messages)


def _calls(message: Message) -> list[dict[str, Any]]:
    return message.others.get("tool_calls", [])


def _normalised(message: Message, traits: TemplateTraits) -> Message:
    """A message as templates want it: with arguments as objects, and for Mistral's with ids of nine characters."""

    def short(key: object) -> str:
        return key if isinstance(key, str) and len(key) == 9 else hashlib.sha256(ascii(key).encode()).hexdigest()[:9]

    others = dict(message.others)
    given = others.pop("tool_calls", None) or []
    if not isinstance(given, Sequence):
        raise InputError("tool_calls is no list. Send the calls as they were given.")
    calls = [_call(each) for each in given]
    if (calls or message.role == "tool") and traits.calls and not traits.long_ids:
        calls = [call | {"id": short(call.get("id"))} for call in calls]
        others |= {"tool_call_id": short(others.get("tool_call_id"))} if message.role == "tool" else {}
    role = "system" if message.role == "developer" else message.role
    parts = _joined(message.parts, "\n\n" if role == "system" else "\n")
    return Message(role, parts, others | ({"tool_calls": calls} if calls else {}))


def _call(given: Any) -> dict[str, Any]:
    function = {"name": function_of(given)["name"], "arguments": arguments_of(given)}
    return {**given, "type": "function", "function": function}


def _systems_placed(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    """Joins the opening system messages. One that the template would refuse or drop becomes the user's."""
    opening = list(takewhile(lambda message: message.role == "system", messages))
    rest = messages[len(opening) :]
    if any(message.role == "system" for message in rest) and not all(map(traits.keeps, ("suasu", "suaus", "usau"))):
        rest = [replace(message, role="user") if message.role == "system" else message for message in rest]
    if not opening:
        return rest
    system = _merged(opening)
    if not rest:
        is_kept = traits.keeps("s")
    elif rest[-1].role == "user":
        is_kept = traits.keeps("su")
    else:
        is_kept = traits.keeps("sua")
    if is_kept and (not system.attachments or traits.places_pictures("su")):
        return [system, *rest]
    asked = replace(system, role="user")
    return [_merged([asked, rest[0]]), *rest[1:]] if rest and rest[0].role == "user" else [asked, *rest]


def _exchanges_fitted(
    messages: list[Message], traits: TemplateTraits, syntax: CallSyntax | None, special: Callable[[str], str]
) -> list[Message]:
    """Fits calls and their results. `syntax` is None for a template that knows no tools."""
    if any(message.role == "tool" and message.attachments for message in messages):
        messages = messages if traits.places_pictures("uct") else list(_pictures_after_results(messages))
    is_native = syntax is not None and traits.results and _is_shown(messages, traits)
    if is_native and traits.calls:
        messages = messages if traits.parallel_calls else list(_one_call_a_turn(messages))
    else:
        messages = [_with_written_calls(each, syntax or BARE_JSON, special) for each in messages]
    if not is_native:
        return list(_results_from_the_user(messages))
    return messages if traits.keeps("uctu") else list(_text_within_results(messages))


def _is_shown(messages: list[Message], traits: TemplateTraits) -> bool:
    """Whether the template's own form of calls and results holds each odd thing that these messages do."""
    shapes = set()
    called: list[object] = []
    for before, message in pairwise([Message("", []), *messages]):
        is_result = message.role == "tool"
        called = called if is_result else [call.get("id") for call in _calls(message)]
        if is_result and message.others.get("tool_call_id") not in called:
            shapes.add("ucT")
        if _calls(message) and message.text and traits.calls:
            shapes.add("uCtau")
        if _calls(before) and not is_result:
            shapes.add("ucu" if message.role == "user" else "ucau")
        if is_result and not (_calls(before) or before.role == "tool"):
            shapes |= {"ut", "uat"}
        if _calls(message) and before.role == "assistant":
            shapes.add("uactau")
    ever_after_result = any(before.role == "tool" and message.role == "user" for before, message in pairwise(messages))
    if ever_after_result and any(message.role == "user" and message.attachments for message in messages):
        shapes.add("uctu")  # a picture cannot move into a result
    return all(map(traits.keeps, shapes))


def _pictures_after_results(messages: list[Message]) -> Iterator[Message]:
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        yield from (replace(message, parts=[message.text]) if is_result else message for message in run)
        pictures: list[Part] = [each for message in run for each in message.attachments]
        if is_result and pictures:
            yield Message("user", pictures)


def _text_within_results(messages: list[Message]) -> Iterator[Message]:
    """The user's words after a result join it, for a template that wants the model to speak next."""
    previous, *rest = messages
    for message in rest:
        if previous.role == "tool" and message.role == "user":
            previous = replace(previous, parts=_merged([previous, message]).parts)
        else:
            yield previous
            previous = message
    yield previous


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
    for message in [*messages, None]:
        while waiting:
            wanted = message and message.others.get("tool_call_id")
            index = next((index for index, call in enumerate(waiting) if call.get("id") == wanted), 0)
            yield replace(caller, others={**caller.others, "tool_calls": [waiting.pop(index)]})
            caller = Message("assistant", [""])
            if message and message.role == "tool":
                break
        if message and len(_calls(message)) > 1:
            waiting = list(_calls(message))
            caller = message
        elif message:
            yield message


def _results_from_the_user(messages: list[Message]) -> Iterator[Message]:
    """Makes tool results the user's, in one turn with their neighbours."""
    for _, group in groupby(messages, lambda message: message.role in ("user", "tool")):
        run = list(group)
        if any(message.role == "tool" for message in run):
            parts = [part for each in run for part in ("\n", _RETURNED * (each.role == "tool"), *each.parts)]
            run = [Message("user", _joined(parts[1:]))]
        yield from run


def _alternating(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    """Joins the turns of one role, and lets the user speak first, where the template demands either."""
    joined: list[Message] = []
    for (role, is_call), group in groupby(messages, lambda message: (message.role, bool(_calls(message)))):
        run = list(group)
        shape = {"system": "ussu", "user": "uu", "assistant": "uaau"}.get(role)
        joined += [_merged(run)] if len(run) > 1 and shape and not is_call and not traits.keeps(shape) else run
    first = int(joined[0].role == "system")
    if joined[first:] and joined[first].role != "user":
        has_user = any(message.role == "user" for message in joined)
        if _uses_tools(joined) or not traits.keeps("s" * first + "a" + "u" * has_user):
            joined.insert(first, Message("user", [""]))
    return joined


def _merged(run: list[Message]) -> Message:
    others = {key: value for message in run for key, value in message.others.items()}
    return Message(run[0].role, _joined([part for message in run for part in message.parts], "\n\n"), others)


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


def _joined(parts: Iterable[Part], gap: str = "") -> list[Part]:
    """Joins neighbouring texts, since some templates read only the first. `gap` parts two that would touch."""
    joined: list[Part] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        if not is_text:
            joined += run
            continue
        pieces = [""]
        for text in filter(None, map(str, run)):
            pieces += [gap * bool(pieces[-1][-1:].strip() and text[0].strip()), text]
        joined.append("".join(pieces))
    return joined or [""]
