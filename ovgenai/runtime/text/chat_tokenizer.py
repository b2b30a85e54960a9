"""A model's tokenizer with its chat template."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ovgenai.errors import InputError
from ovgenai.runtime.text import template
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.settings import Settings

MAX_NESTING = 64


class ChatTokenizer:
    def __init__(self, folder: Path, reserved: Sequence[str] = ()) -> None:
        self.text = TextTokenizer(folder / "tokenizer.json", reserved)
        self.templates = template.read_templates(folder)
        self.original_template = self.templates.get("default", "")
        settings = Settings.read(folder / "tokenizer_config.json", optional=True)
        self.padding_side = settings.get("padding_side", str, "right")
        self.special_tokens = template.read_special_tokens(folder)

    def special_id(self, name: str) -> int:
        """-1 where the model has no such token."""
        index = self.text.token_id(self.special_tokens[name]) if name in self.special_tokens else None
        return -1 if index is None else index

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        tools: Sequence[Mapping[str, Any]] | None = None,
        extra_context: Mapping[str, Any] | None = None,
        source: str = "",
    ) -> str:
        """The conversation as one text, in which all that the caller gave is marked as typed."""
        source = source or self.templates.get("tool_use" if tools else "default") or self.templates.get("default", "")
        if not source:
            raise InputError("This model has no chat template. Give a plain prompt, or set a template first.")
        variables = {"add_generation_prompt": add_generation_prompt, "tools": tools or None, **(extra_context or {})}
        return template.render(source, self._as_typed(messages), self.special_tokens | self._as_typed(variables))

    def _as_typed(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise InputError(f"The messages or tools are nested more than {MAX_NESTING} deep. Flatten them.")
        if isinstance(value, str):
            return self.text.as_typed(value)
        if isinstance(value, Mapping):
            return {self._as_typed(key): self._as_typed(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_typed(item, depth + 1) for item in value]
        return value
