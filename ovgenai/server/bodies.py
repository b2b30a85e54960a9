"""Reads a request's body into its form. A refusal names the field and the limit in plain words."""

import json
import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ovgenai.errors import InputError

T = TypeVar("T")
Form = TypeVar("Form", bound="Body")
Items: TypeAlias = Annotated[list[T], Field(max_length=10_000, fail_fast=True)]
"""A bounded list. Validating it costs no more for a million wrong items than for one."""

FILE_NAME = "filename"
_KINDS = {"string": "a string", "int": "a whole number", "float": "a number", "bool": "true or false"}
_KINDS |= {"list": "a list", "dict": "an object", "model": "an object", "bytes": "an uploaded file"}
_PROBLEMS = {
    "missing": "is missing. Add it",
    "too_short": "is empty. Give at least one",
    "string_too_short": "is empty. Give some text",
    "too_long": "has {length} items; the limit is {max_length}",
    "string_too_long": "has {length} characters; the limit is {max_length}",
    "greater_than_equal": "is {found}; use at least {ge:g}",
    "less_than_equal": "is {found}; use at most {le:g}",
    "literal_error": "is {found}; use {expected}",
    "union_tag_invalid": "has the type {tag!r:.40}; use {expected_tags}",
    "union_tag_not_found": "has no type. Add it",
}
_log = logging.getLogger("ovgenai.server")


class Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    IGNORED: ClassVar[tuple[str, ...]] = ("user",)
    """Standard fields that cannot change the answer."""
    REFUSED: ClassVar[dict[str, Any]] = {}
    """Fields that can, and are not implemented, each with any value that asks for nothing. A form's own field wins."""
    PASSED: ClassVar[frozenset[str]] = frozenset()
    """Fields that are left to the form which this one is translated to."""

    model: str | None = None


async def read_form(request: Request) -> dict[str, Any]:
    """The fields of a multipart form. An upload's name is in the field `FILE_NAME`."""
    fields: dict[str, Any] = {}
    await request.body()  # whole, so that all that can follow is a disconnect
    async with request.form(max_files=1, max_fields=32) as form:
        for key, value in form.multi_items():
            if key.endswith("[]"):
                fields[key[:-2]] = form.getlist(key)
            elif isinstance(value, str):
                fields[key] = value
            else:
                fields |= {key: await value.read(), FILE_NAME: value.filename}
    return fields


def refused(*names: str, **harmless: Any) -> dict[str, Any]:
    return dict.fromkeys(names) | harmless


def read(form: type[Form], given: Mapping[str, Any], *, strict: bool = False) -> Form:
    """Reads fields into a form. As in OpenAI's API, a null field is one that is left out."""
    fields = {key: value for key, value in given.items() if value is not None}
    for name, harmless in form.REFUSED.items():
        if name in fields and name not in form.model_fields and fields[name] not in (harmless, []):
            raise InputError(f"{name} is {_shown(fields[name])}, which this server does not implement. Leave it out.")
    if unknown := sorted(fields.keys() - {*form.model_fields, *form.IGNORED, *form.REFUSED, *form.PASSED, FILE_NAME}):
        names = ", ".join(map(_shown, unknown[:8]))
        if strict:
            raise InputError(f"This route has no field {names}. Leave it out, or serve without --strict.")
        _tell_of(names)
    try:
        return form.model_validate(fields)
    except ValidationError as error:
        raise _refusal(error, fields) from None


@lru_cache(256)
def _tell_of(names: str) -> None:
    """Warns of unknown fields once, since a program sends the same fields each time."""
    _log.warning("Ignoring the unknown field %s. With --strict it is refused.", names)


def _refusal(error: ValidationError, fields: dict[str, Any]) -> InputError:
    """Each branch of a union reports. The one that got furthest is what the client meant."""
    problems = [(_path(each, fields), each) for each in error.errors()]
    within = [(path, each) for path, each in problems if path[:1] == problems[0][0][:1]]
    path, worst = max(within, key=lambda pair: (len(pair[0]), pair[1]["type"] in _PROBLEMS))
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.40}" for key in path).removeprefix(".")
    given = worst["input"]
    if worst["type"] in _PROBLEMS:
        facts = {"found": _shown(given), "length": len(given) if isinstance(given, str | list | dict) else 0}
        return InputError(f"{name} {_PROBLEMS[worst['type']].format(**facts, **worst.get('ctx', {}))}.")
    kinds = (_KINDS.get(each["type"].partition("_")[0], "a finite number") for at, each in within if at == path)
    return InputError(f"{name} is {_shown(given)}; use {' or '.join(dict.fromkeys(kinds))}.")


def _path(problem: Any, value: Any) -> list[str | int]:
    """The path of the field at fault. pydantic's own also has the names of a union's branches."""
    path = []
    keys = problem["loc"]
    for index, key in enumerate(keys, 1):
        if (isinstance(value, list) and isinstance(key, int)) or (isinstance(value, dict) and key in value):
            if value is not problem["input"]:
                path.append(key)
                value = value[key]
        elif problem["type"] == "missing" and index == len(keys):
            path.append(key)
    return path


def _shown(value: Any) -> str:
    if isinstance(value, list | dict | bytes) and len(value) > 4:
        return _KINDS[type(value).__name__]
    return json.dumps(value[:40] if isinstance(value, str) else value, default=str)[:60]
