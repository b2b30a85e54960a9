"""The options of structured output: a grammar to follow, or fixed choices to score."""

from dataclasses import dataclass
from typing import Any

from ovgenai.errors import InputError, unknown_option

KINDS = ("json_schema", "regex", "grammar")
MAX_CHOICES = 256
_MAX_CHARACTERS = 1000


@dataclass(init=False)
class StructuredOutputConfig:
    """A grammar for the answer, given in exactly one of three ways.

    `grammar` is EBNF with a rule `root ::= ...`, or Lark.
    """

    json_schema: str | dict[str, Any] | None = None
    regex: str | None = None
    grammar: str | None = None

    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in KINDS:
            raise unknown_option(name, KINDS)
        super().__setattr__(name, value)

    def validate(self) -> None:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise InputError(f"structured_output_config needs exactly one of {', '.join(KINDS)}.")


def check_choices(choices: object) -> None:
    if not (isinstance(choices, list | tuple) and all(isinstance(each, str) and each.strip() for each in choices)):
        raise InputError(f'choices is {str(choices)[:80]!r}; use a list of texts, such as ["yes", "no"].')
    if not 2 <= len(choices) <= MAX_CHOICES or max(map(len, choices)) > _MAX_CHARACTERS:
        raise InputError(f"choices needs 2 to {MAX_CHOICES} texts, of up to {_MAX_CHARACTERS} characters each.")
    if len({each.strip() for each in choices}) < len(choices):
        raise InputError("choices has the same text twice. Remove one.")
