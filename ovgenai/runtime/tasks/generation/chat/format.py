"""A chat template's way with reasoning and tools, applied to one request."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ovgenai.runtime.request.config import EFFORTS, GenerationConfig
from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm
from ovgenai.runtime.tasks.generation.chat.shaping import reshaped
from ovgenai.runtime.tasks.generation.chat.syntax import THINK, Syntax
from ovgenai.runtime.tasks.generation.chat.tools import Tools
from ovgenai.runtime.tasks.generation.chat.traits import SWITCHES, TemplateTraits
from ovgenai.runtime.tasks.generation.messages import Conversation
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


class ChatFormat:
    def __init__(self, template: str, tokenizer: TextTokenizer, render: Callable[[Conversation], str]) -> None:
        self._syntax = Syntax.of(template)
        self._tokenizer = tokenizer
        self._traits = TemplateTraits(render)
        self._traits_with_tools = TemplateTraits(render, offers_tools=True)
        self._special = tokenizer.special_tokens_in(self._syntax.markers)

    def prepared(self, conversation: Conversation, tools: Tools, config: GenerationConfig) -> Conversation:
        """The conversation as the template is to get it."""
        thinks = _thinks(config)
        variables: dict[str, Any] = {} if thinks is None else dict.fromkeys(SWITCHES, thinks)
        if config.reasoning_effort and self._traits.efforts:
            variables["reasoning_effort"] = _nearest(config.reasoning_effort, self._traits.efforts)
        variables = {**conversation.extra_context, **variables, **(config.chat_template_kwargs or {})}
        if config.choices:
            variables |= dict.fromkeys(SWITCHES, False)
        conversation = replace(conversation, tools=tools.offered, extra_context=variables)
        traits = self._traits_with_tools if tools.offered else self._traits
        return reshaped(conversation, traits, self._syntax.calls, self._tokenizer.as_special)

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
            if is_open or (may_reason and self._always_reasons):
                added = syntax.opening * (not is_open) + syntax.closing
                if config.choices:  # they are scored where the answer's text begins
                    added += "".join(syntax.answer_openings[:2])
            is_open = may_reason = False
        return added, ReplyForm(self._syntax, tools.schemas, most, is_open, may_reason, special)

    @property
    def _always_reasons(self) -> bool:
        """Many templates of models that never reason mention `<think>`, only to clear it from earlier turns."""
        is_meant = self._syntax.reasoning is not THINK or self._traits.writes(THINK.opening)
        return is_meant and not self._traits.has_switch


def _nearest(effort: str, levels: list[str]) -> str:
    """Of two that are as near, the higher."""
    return min(reversed(levels), key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))


def _thinks(config: GenerationConfig) -> bool | None:
    """Whether the model is to reason.

    None leaves it to the template. Choices are scored as the reply's first tokens.
    """
    given = [(config.chat_template_kwargs or {}).get(name) for name in SWITCHES]
    effort = None if config.reasoning_effort is None else config.reasoning_effort not in ("none", "minimal")
    asked = (False if config.choices else None, *given, config.thinking, effort)
    return next((bool(each) for each in asked if each is not None), None)
