"""Finds the parts of a JSON schema, and names their places."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

Place: TypeAlias = tuple[str | int, ...]
"""The keys that lead to a part."""

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_PARTS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def walk(schema: Any, place: Place = ()) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The schema and then each part within it. A part may be changed before its own parts are visited."""
    if isinstance(schema, list):
        for index, part in enumerate(schema):
            yield from walk(part, (*place, index))
    elif isinstance(schema, dict):
        yield place, schema
        for key, value in schema.items():
            if key in _PARTS:
                yield from walk(value, (*place, key))
            elif key in _BY_NAME and isinstance(value, dict):
                for name, part in value.items():
                    yield from walk(part, (*place, key, name))


def reference(place: Place) -> str:
    return "#" + "".join("/" + quote(str(key).replace("~", "~0").replace("/", "~1"), safe="$") for key in place)


def resolved(part: Any, root: dict[str, Any]) -> dict[str, Any]:
    """What a part's `$ref` points to within `root`, or else the part itself."""
    if not isinstance(part, dict):
        return {}
    pointer = part.get("$ref")
    target: Any = root if str(pointer).startswith("#/") else None
    for key in unquote(str(pointer)).split("/")[1:]:
        key = key.replace("~1", "/").replace("~0", "~")
        parts = {str(index): each for index, each in enumerate(target)} if isinstance(target, list) else target
        target = parts.get(key) if isinstance(parts, dict) else None
    return target if isinstance(target, dict) else part


def check_no_circle(root: dict[str, Any]) -> None:
    """A `$ref` that leads back to itself with no array or object between describes no value."""
    has_end: dict[int, bool] = {}

    def ends(part: Any) -> bool:
        if isinstance(part, dict) and id(part) not in has_end:
            has_end[id(part)] = False
            pointer = {"$ref": part.get("$ref")}
            target = root if part.get("$ref") == "#" else resolved(pointer, root)
            lists = {
                key: part[key] for key in ("allOf", "anyOf", "oneOf") if part.get(key) and isinstance(part[key], list)
            }
            joined = ((all if key == "allOf" else any)(map(ends, parts)) for key, parts in lists.items())
            has_end[id(part)] = (target is pointer or ends(target)) and all(joined)
        return has_end.get(id(part), True)

    for place, part in walk(root):
        if not ends(part):
            raise ValueError(f"{field_name(place)} refers to itself, and to nothing else. Give it a type.")


def field_name(place: Iterable[str | int]) -> str:
    """The name of the value that the part at `place` describes, such as `the field items[].price`."""
    keys = iter(place)
    name = ""
    for key in keys:
        if key in _BY_NAME:
            name += f".{next(keys, '')}"
        elif key in ("items", "prefixItems"):
            name += "[]"
    return called(name.removeprefix("."))


def called(path: str) -> str:
    return f"the field {path}" if path else "the whole answer"


def step(path: str, key: str | int) -> str:
    """The path of a value within the one at `path`, such as `items[0].price`."""
    is_plain = isinstance(key, str) and key and not re.search(r"[.\[]", key)
    return path + (f"{'.' * bool(path)}{key}" if is_plain else f"[{json.dumps(key, ensure_ascii=False)}]")
