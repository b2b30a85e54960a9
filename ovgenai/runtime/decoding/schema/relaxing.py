"""Relaxes a JSON schema to the keywords that llguidance enforces. Its lenient mode skips the rest."""

import json
import math
import re
from collections.abc import Callable
from itertools import combinations, permutations
from typing import Any

from ovgenai.runtime.decoding.schema.formats import ADDED, FOR_KEYS
from ovgenai.runtime.decoding.schema.parts import Place, reference, resolved, walk

_MOST_LISTS, _MOST_SPELLED_OUT = 65, 2000
"""The lists that are spelled out for one set, which are slow to compile, and all the lists and keys of a schema."""
_KIN = {"iri": "uri", "idn-email": "email", "idn-hostname": "hostname"}
_REGEX_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/draft(-0[467]|/2019-09|/2020-12)/schema#?$")
_COUNTS = {"minProperties", "maxProperties"}
_JOINERS = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}


def normalised(schema: dict[str, Any]) -> dict[str, Any]:
    """In place. An unknown draft is taken for the newest, and the numbers of an IntEnum's keys become strings."""
    if not _KNOWN_DRAFT.match(str(schema.get("$schema"))):
        schema.pop("$schema", None)
    for _, part in walk(schema):
        values = _values(resolved(part.get("propertyNames"), schema)) or []
        if not all(isinstance(value, str) for value in values):
            part["propertyNames"] = {"enum": [each if isinstance(each, str) else json.dumps(each) for each in values]}
    return schema


def require_tags(schema: dict[str, Any]) -> dict[str, Any]:
    """In place. The tag of a discriminated union is optional where it has a default, but nothing is read without it."""
    for _, part in walk(schema):
        if isinstance(union := part.get("discriminator"), dict) and isinstance(tag := union.get("propertyName"), str):
            for branch in (resolved(each, schema) for each in part.get("oneOf", ())):
                if tag in branch.get("properties", ()) and tag not in branch.get("required", ()):
                    branch["required"] = [tag, *branch.get("required", ())]
    return schema


def relax(schema: dict[str, Any], is_enforced: Callable[[dict[str, Any]], bool]) -> None:
    """In place. `is_enforced` says whether llguidance takes a small schema as it is."""
    room = _MOST_SPELLED_OUT
    for place, part in walk(require_tags(schema)):
        part.pop("discriminator", None)  # llguidance follows no recursive union that has a keyword beside it
        if part.get("unevaluatedProperties") is False and not part.keys() & _JOINERS:
            part.setdefault("additionalProperties", False)
        if isinstance(pattern := part.get("pattern"), str) and not is_enforced({"pattern": pattern}):
            del part["pattern"]
            looser = ({"pattern": each} for each in _without_lookaround(pattern))
            _require(part, *filter(is_enforced, looser))
        if "multipleOf" in part and not is_enforced({"multipleOf": part["multipleOf"]}):
            del part["multipleOf"]
        if isinstance(name := part.get("format"), str):
            part["format"] = _KIN.get(name, name)
            if name in ADDED:
                _require(part, {"pattern": f"^(?:{ADDED[name]})$"})
        if room > 0 and part.get("uniqueItems") is True and "prefixItems" not in part:
            room -= _list_sets(part, _values(resolved(part.get("items"), schema)))
        if room > 0 and not part.keys() & {"patternProperties", "properties"}:
            room -= _name_keys(part, place, resolved(part.get("propertyNames"), schema), is_enforced)
        if part.keys() & _COUNTS and "properties" in part:
            shape = {key: part[key] for key in part.keys() & {*_COUNTS, "required"}}
            shape["additionalProperties"] = part.get("additionalProperties") is not False
            if not is_enforced(shape | {"type": "object", "properties": dict.fromkeys(part["properties"], True)}):
                for key in part.keys() & _COUNTS:
                    del part[key]


def _require(part: dict[str, Any], *more: dict[str, Any]) -> None:
    if more:
        part["allOf"] = [*part.get("allOf", ()), *more]


def _values(part: dict[str, Any]) -> list[Any] | None:
    """All that it allows, if it lists them."""
    values = [part["const"]] if "const" in part else [True, False] if part.get("type") == "boolean" else None
    return part["enum"] if isinstance(part.get("enum"), list) else values


def _without_lookaround(pattern: str) -> list[str]:
    """Patterns that each of its matches has too: itself without lookaround, and each lookahead at its very start."""
    kept, inner, ahead, depth = "", "", [], 0
    for piece in _REGEX_PIECE.findall(pattern):
        if depth or piece.startswith("(?"):
            inner, depth = inner + piece, depth + piece.startswith("(") - (piece == ")")
            if not depth:
                ahead += [f"^(?:{inner[3:]}"] * (inner.startswith("(?=") and kept == "^")
                inner = ""
        else:
            kept += piece
    return [kept] if "|" in kept else [kept, *ahead]


def _list_sets(part: dict[str, Any], values: list[Any] | None) -> int:
    """Lists without repeats become an `enum`: in every order where those are few, or else in the values' own."""
    if not values or len(values) > _MOST_LISTS:
        return 0
    sizes = range(int(part.get("minItems", 0)), min(int(part.get("maxItems", len(values))), len(values)) + 1)
    for count, lists in ((math.perm, permutations), (math.comb, combinations)):
        if (total := sum(count(len(values), size) for size in sizes)) <= _MOST_LISTS:
            _require(part, {"enum": [list(each) for size in sizes for each in lists(values, size)]})
            return total
    return 0


def _name_keys(
    part: dict[str, Any], place: Place, names: dict[str, Any], is_enforced: Callable[[dict[str, Any]], bool]
) -> int:
    """`propertyNames` becomes optional properties, which also cannot repeat, or else a pattern for the keys."""
    pattern, listed = names.get("pattern"), _values(names)
    if names.get("format") in FOR_KEYS:
        pattern = f"^(?:{FOR_KEYS[names['format']]})$"
    elif pattern is None and names.keys() & {"minLength", "maxLength"}:
        pattern = f"^.{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$"
    value = part.get("additionalProperties", True)
    if listed and len(listed) <= _MOST_SPELLED_OUT:
        part.setdefault("$defs", {})["each-value"] = value
        part["properties"] = {key: {"$ref": reference((*place, "$defs", "each-value"))} for key in listed}
    elif pattern and is_enforced({"pattern": pattern}):
        part["patternProperties"] = {pattern: value}
    else:
        return 0
    part["additionalProperties"] = False
    return len(listed or ())
