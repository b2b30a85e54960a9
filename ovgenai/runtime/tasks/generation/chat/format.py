"""A chat template's way with reasoning and tools, applied to one request."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.tasks.generation.chat.prompting import ToolSupport, fitted
from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm
from ovgenai.runtime.tasks.generation.chat.syntax import Syntax
from ovgenai.runtime.tasks.generation.chat.tools import Tools
from ovgenai.runtime.tasks.generation.messages import Conversation
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_SWITCHES = ("enable_thinking", "thinking")
_SWITCH = re.compile(r"enable_thinking|if thinking\b")
_EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}
"""Templates know only low, medium and high."""


class ChatFormat:
    def __init__(self, template: str, tokenizer: TextTokenizer, render: Callable[[Conversation], str]) -> None:
        self._syntax, self._tokenizer, self._render = Syntax.of(template), tokenizer, render
        self._has_switch = bool(_SWITCH.search(template))
        self._special = tokenizer.special_tokens_in(self._syntax.markers)

    @cached_property
    def _support(self) -> ToolSupport:
        return ToolSupport.probe(self._render)

    def prepared(self, conversation: Conversation, tools: Tools, config: GenerationConfig) -> Conversation:
        """As the template is to get it."""
        variables = {} if (thinks := _thinks(config)) is None else dict.fromkeys(_SWITCHES, thinks)
        if effort := config.reasoning_effort:
            variables["reasoning_effort"] = _EFFORTS.get(effort, "low" if effort == "none" else effort)  # type: ignore[assignment]
        variables = {**conversation.extra_context, **variables, **(config.chat_template_kwargs or {})}
        conversation = replace(conversation, tools=tools.offered, extra_context=variables)
        if tools.offered or any(each.role == "tool" or "tool_calls" in each.others for each in conversation.messages):
            return fitted(conversation, self._support, self._syntax.calls, self._tokenizer.as_special)
        return conversation

    def ending(self, prompt: str, tools: Tools, config: GenerationConfig) -> tuple[str, ReplyForm]:
        """What to add to the template's opening of the answer, `prompt`, and what the reply may then have."""
        syntax, added = self._syntax.reasoning, ""
        most, special = None if config.parallel_tool_calls else 1, self._special if config.skip_special_tokens else {}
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
    """None leaves it to the template. Choices are scored as the reply's first tokens."""
    given = [(config.chat_template_kwargs or {}).get(name) for name in _SWITCHES]
    effort = None if config.reasoning_effort is None else config.reasoning_effort not in ("none", "minimal")
    asked = (*given, config.thinking, effort, False if config.choices else None)
    return next((bool(each) for each in asked if each is not None), None)
