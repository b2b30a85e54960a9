"""A model's tokenizer with its chat template, which is rendered in a sandbox with transformers' helpers."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ovgenai.errors import InputError
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.settings import Settings


class _GenerationTag(Extension):
    """`{% generation %}` marks the reply for training; here it only passes its body through."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=16)
def _compiled(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return sandbox.from_string(source)


def render(source: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
    try:
        return _compiled(source).render({**variables, "messages": messages})
    except Exception as error:  # a template is a program, and can raise anything
        raise InputError(f"The chat template failed on these messages: {error}") from error


def read_templates(folder: Path) -> dict[str, str]:
    """A checkpoint's chat templates by name: "default", and "tool_use" where the checkpoint has one."""
    path = folder / "chat_template.jinja"
    if path.exists():
        return {"default": path.read_text(encoding="utf-8-sig", errors="replace")}
    for name in ("chat_template.json", "processor_config.json", "tokenizer_config.json"):
        settings = Settings.read(folder / name, optional=True)
        listed = settings.values.get("chat_template")
        if isinstance(listed, list):
            return {entry["name"]: entry["template"] for entry in listed}
        if "chat_template" in settings:
            return {"default": settings.get("chat_template", str)}
    return {}


def read_special_tokens(folder: Path) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like."""
    tokens = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        for key, value in Settings.read(folder / name, optional=True).values.items():
            text = value.get("content") if isinstance(value, dict) else value
            if key.endswith("_token") and isinstance(text, str):
                tokens[key] = text
    return tokens


MAX_NESTING = 64


class ChatTokenizer:
    def __init__(self, folder: Path, reserved: Sequence[str] = ()) -> None:
        self.text = TextTokenizer(folder / "tokenizer.json", reserved)
        self.templates = read_templates(folder)
        self.original_template = self.templates.get("default", "")
        settings = Settings.read(folder / "tokenizer_config.json", optional=True)
        self.padding_side = settings.get("padding_side", str, "right")
        self.special_tokens = read_special_tokens(folder)

    def special_id(self, name: str) -> int:
        """A special token's id, or -1 where the model has no such token."""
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
        return render(source, self._as_typed(messages), self.special_tokens | self._as_typed(variables))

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
