"""What a chat template accepts. Its source does not tell, so it is given small conversations, once."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from ovgenai.errors import InputError
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.request.config import EFFORTS
from ovgenai.runtime.tasks.generation.messages import Conversation, Message
from ovgenai.runtime.text.text_tokenizer import SLOT

SWITCHES = ("enable_thinking", "thinking")
_ROLES = {"s": "system", "u": "user", "a": "assistant"}
_ID = "a" * 9
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}, "required": []}
_TOOL = {"type": "function", "function": {"name": "offered0", "description": "B.", "parameters": _PARAMETERS}}
_PICTURE = Attachment(cast(Any, [None]), cast(Any, None))
_REPR = re.compile(r"""['"]type['"]: ['"]text""")
_USUAL_EFFORTS = ("low", "medium", "high")


def _calling(*ids: str, text: str = "") -> Message:
    functions = [{"name": f"called{number}", "arguments": {}} for number in range(len(ids))]
    calls = [{"id": key, "type": "function", "function": each} for key, each in zip(ids, functions, strict=True)]
    return Message("assistant", [text], {"tool_calls": calls})


def _turns(roles: str) -> list[Message]:
    """A turn with a word of its own for each letter of `_ROLES`.

    `c` is a call alone, and `C` one beside text. `T` is the result of another call.
    """
    turns = []
    for index, letter in enumerate(roles):
        word = f"word{index}"
        if letter in "cC":
            turns.append(_calling(_ID, text=word if letter == "C" else ""))
        elif letter in "tT":
            turns.append(Message("tool", [word], {"tool_call_id": _ID if letter == "t" else "b" * 9}))
        else:
            turns.append(Message(_ROLES[letter], [word]))
    return turns


class TemplateTraits:
    """Each trait is probed when a conversation first depends on it."""

    def __init__(self, render: Callable[[Conversation], str], *, offers_tools: bool = False) -> None:
        """`render` writes `SLOT` for each picture. Some templates accept less once tools are offered."""
        self._render = render
        self._offers_tools = offers_tools
        self._kept: dict[str, bool] = {}

    def keeps(self, roles: str) -> bool:
        """Whether all the words of such turns (see `_turns`) are shown, in their order. The first system's may move."""
        if roles not in self._kept:
            turns = _turns(roles)
            offered = [_TOOL] if self._offers_tools and self.tools else []
            text = self._text(turns, offered)
            places = [text.find(turn.text) for turn in turns if turn.text]
            ordered = places[roles.startswith("s") :]
            has_calls = text.count("called0") >= roles.lower().count("c") or not self.calls
            has_tools = "offered0" in text or not offered
            self._kept[roles] = has_tools and has_calls and min(places) >= 0 and ordered == sorted(ordered)
        return self._kept[roles]

    def places_pictures(self, roles: str) -> bool:
        """Whether a picture is shown in the system's turn, or else in the last."""
        key = f"{roles} with a picture"
        if key not in self._kept:
            turns = _turns(roles)
            place = 0 if roles.startswith("s") else -1
            turns[place] = replace(turns[place], parts=[_PICTURE, *turns[place].parts])
            self._kept[key] = SLOT in self._text(turns)
        return self._kept[key]

    @cached_property
    def needs_parts(self) -> bool:
        """Whether a message of text alone must be a list of parts, and not a string."""

        def shown(as_parts: bool) -> int:
            texts = [self._rendered(Conversation(_turns(roles), as_parts=as_parts)) for roles in ("u", "su", "uau")]
            return sum(text.count("word") for text in texts if not _REPR.search(text))

        return shown(True) > shown(False)

    @cached_property
    def tools(self) -> bool:
        return "offered0" in self._text(_turns("u"), [_TOOL])

    @cached_property
    def tools_in_system_message(self) -> bool:
        return "offered0" in self._text([Message("system", ["Hello."], {"tools": '["offered0"]'}), *_turns("u")])

    @cached_property
    def calls(self) -> bool:
        return "called0" in self._exchange(_ID)

    @cached_property
    def parallel_calls(self) -> bool:
        return "called1" in self._exchange(_ID, "b" * 9)

    @cached_property
    def long_ids(self) -> bool:
        return "called0" in self._exchange(2 * _ID)

    @cached_property
    def results(self) -> bool:
        return "returned0" in self._exchange(_ID)

    @cached_property
    def has_switch(self) -> bool:
        """Whether the template turns reasoning on and off by itself."""
        return self._asked(dict.fromkeys(SWITCHES, True)) != self._asked(dict.fromkeys(SWITCHES, False))

    def writes(self, marker: str) -> bool:
        """Whether a plain conversation gets this marker."""
        if marker not in self._kept:
            self._kept[marker] = marker in self._text(_turns("uau"))
        return self._kept[marker]

    @cached_property
    def efforts(self) -> list[str]:
        """The levels that the template tells from any other word. One that takes any word gets the usual three too."""
        unknown = self._asked({"reasoning_effort": "unknown0"})
        shown = {level: self._asked({"reasoning_effort": level}) for level in EFFORTS if level != "none"}
        known = [level for level, text in shown.items() if text and text != unknown.replace("unknown0", level)]
        return [level for level in shown if level in known or (unknown and level in _USUAL_EFFORTS)]

    def _asked(self, variables: Mapping[str, Any]) -> str:
        return self._rendered(Conversation(_turns("u"), extra_context=variables, as_parts=self.needs_parts))

    def _exchange(self, *ids: str) -> str:
        results = [Message("tool", ["returned0"], {"tool_call_id": key}) for key in ids]
        return self._text([*_turns("u"), _calling(*ids), *results], [_TOOL])

    def _text(self, turns: list[Message], tools: Sequence[Mapping[str, Any]] = ()) -> str:
        return self._rendered(Conversation(turns, tools, as_parts=self.needs_parts))

    def _rendered(self, conversation: Conversation) -> str:
        """Nothing, where the template refuses."""
        try:
            return self._render(conversation)
        except InputError:
            return ""
