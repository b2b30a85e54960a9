"""A checkpoint's chat template, rendered in a sandbox with the helpers that transformers offers it."""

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
    """By name: "default", and "tool_use" where the checkpoint has one."""
    if (path := folder / "chat_template.jinja").exists():
        return {"default": path.read_text(encoding="utf-8-sig", errors="replace")}
    for name in ("chat_template.json", "processor_config.json", "tokenizer_config.json"):
        settings = Settings.read(folder / name, optional=True)
        if isinstance(listed := settings.values.get("chat_template"), list):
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
