"""Relaxes a JSON schema to the keywords that llguidance enforces, and checks the finished answer against the rest.

llguidance's lenient mode skips the keywords that it does not know.
"""

import ipaddress
import json
import math
import re
from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations, permutations
from typing import Any

from ovgenai.errors import InputError, UnusableAnswer
from ovgenai.runtime.decoding.schema.parts import Place, called, field_name, reference, resolved, step, walk

_HEX = "[0-9a-fA-F]"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_GROUP = _HEX + "{1,4}"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]*"
_MAILBOX = r"[a-zA-Z0-9_+-]+(?:\.[a-zA-Z0-9_+-]+)*@(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,}"


def _groups(most: int) -> str:
    return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?" if most else ""


def _ipv4_network(bits: int) -> str:
    """A pattern for the IPv4 networks in which no bit is set after the first `bits`."""
    steps = (256 >> min(max(bits - start, 0), 8) for start in range(0, 32, 8))
    octets = (_OCTET if step == 1 else f"(?:{'|'.join(map(str, range(0, 256, step)))})" for step in steps)
    return r"\.".join(octets) + f"/{bits}"


def _base64(letter: str) -> str:
    return f"(?:{letter}{{4}})*(?:{letter}[AQgw]==|{letter}{{2}}[AEIMQUYcgkosw048]=)?"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


_IPV4 = r"\.".join([_OCTET] * 4)
_IPV6 = f"(?:(?:{_GROUP}:){{7}}{_GROUP}|{'|'.join(f'{_groups(left)}::{_groups(7 - left)}' for left in range(8))})"
_V4 = {"interface": f"{_IPV4}/(?:3[0-2]|[12]?[0-9])", "network": "|".join(map(_ipv4_network, range(33)))}
_V6 = f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"

ADDED = {
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},
    **{f"ipv4{kind}": pattern for kind, pattern in _V4.items()},
    **{f"ipv6{kind}": _V6 for kind in _V4},
    **{f"ipvany{kind}": f"{pattern}|{_V6}" for kind, pattern in _V4.items()},
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "base64": _base64("[A-Za-z0-9+/]"),
    "base64url": _base64("[A-Za-z0-9_-]"),
    "fraction": r"-?[0-9]+(?:/[1-9][0-9]*|\.[0-9]+)?",
    "name-email": f"(?:[a-zA-Z0-9À-ÿ]+ )+<{_MAILBOX}>|{_MAILBOX}",
    "multi-host-uri": _SCHEME + "://[!#-;=?-Z_a-z~]+",
    "json-pointer": "(?:/(?:[^~/]|~[01])*)*",
}
"""Patterns for the string formats that llguidance lacks. Each matches a whole string."""

FOR_KEYS = ADDED | {
    "uuid": _uuid(_HEX, _HEX),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "date": "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])",
}
"""llguidance takes only a pattern for a key, so these stand in for its own formats there."""


def _matches(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text))


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except (ValueError, RecursionError):
        return False
    return True


_PARSERS: dict[str, Callable[[str], object]] = {
    "ipv6network": ipaddress.IPv6Network,
    "ipvanynetwork": ipaddress.ip_network,
    "json-string": json.loads,
}
CHECKS: dict[str, Callable[[str], bool]] = {
    **{name: partial(_matches, pattern) for name, pattern in ADDED.items()},
    **{name: partial(_parses, parse) for name, parse in _PARSERS.items()},
}


_MOST_LISTS = 65
"""The most lists that are spelled out for one set. They are slow to compile."""
_MOST_SPELLED_OUT = 2000
"""The most lists and keys that are spelled out for a whole schema."""
_KIN = {"iri": "uri", "idn-email": "email", "idn-hostname": "hostname"}
_REGEX_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/draft(-0[467]|/2019-09|/2020-12)/schema#?$")
_COUNTS = {"minProperties", "maxProperties"}
_JOINERS = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}


def normalised(schema: dict[str, Any]) -> dict[str, Any]:
    """Normalises a schema in place.

    An unknown draft is taken for the newest, and the numbers of an IntEnum's keys become strings.
    """
    if not _KNOWN_DRAFT.match(str(schema.get("$schema"))):
        schema.pop("$schema", None)
    for _, part in walk(schema):
        values = _values(resolved(part.get("propertyNames"), schema)) or []
        if not all(isinstance(value, str) for value in values):
            part["propertyNames"] = {"enum": [each if isinstance(each, str) else json.dumps(each) for each in values]}
    return schema


def require_tags(schema: dict[str, Any]) -> dict[str, Any]:
    """Makes the tag of each discriminated union required, in place.

    A tag is optional where it has a default, but nothing is read without it.
    """
    for _, part in walk(schema):
        union = part.get("discriminator")
        if isinstance(union, dict) and isinstance(tag := union.get("propertyName"), str):
            for branch in (resolved(each, schema) for each in part.get("oneOf", ())):
                if tag in branch.get("properties", ()) and tag not in branch.get("required", ()):
                    branch["required"] = [tag, *branch.get("required", ())]
    return schema


def relax(schema: dict[str, Any], is_enforced: Callable[[dict[str, Any]], bool]) -> None:
    """Relaxes a schema in place. `is_enforced` says whether llguidance takes a small schema as it is."""
    room = _MOST_SPELLED_OUT
    for place, part in walk(require_tags(schema)):
        part.pop("discriminator", None)  # llguidance follows no recursive union that has a keyword beside it
        if part.get("unevaluatedProperties") is False and not part.keys() & _JOINERS:
            part.setdefault("additionalProperties", False)
        pattern = part.get("pattern")
        if isinstance(pattern, str) and not is_enforced({"pattern": pattern}):
            del part["pattern"]
            looser = ({"pattern": each} for each in _without_lookaround(pattern))
            _require(part, *filter(is_enforced, looser))
        if "multipleOf" in part and not is_enforced({"multipleOf": part["multipleOf"]}):
            del part["multipleOf"]
        name = part.get("format")
        if isinstance(name, str):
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
    """All the values that a part of a schema allows, if it lists them."""
    values = [part["const"]] if "const" in part else [True, False] if part.get("type") == "boolean" else None
    return part["enum"] if isinstance(part.get("enum"), list) else values


def _without_lookaround(pattern: str) -> list[str]:
    """Patterns that each of its matches has too: itself without lookaround, and each lookahead at its very start."""
    kept = ""
    inner = ""
    ahead = []
    depth = 0
    for piece in _REGEX_PIECE.findall(pattern):
        if depth or piece.startswith("(?"):
            inner = inner + piece
            depth = depth + piece.startswith("(") - (piece == ")")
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
        total = sum(count(len(values), size) for size in sizes)
        if total <= _MOST_LISTS:
            _require(part, {"enum": [list(each) for size in sizes for each in lists(values, size)]})
            return total
    return 0


def _name_keys(
    part: dict[str, Any], place: Place, names: dict[str, Any], is_enforced: Callable[[dict[str, Any]], bool]
) -> int:
    """`propertyNames` becomes optional properties, which also cannot repeat, or else a pattern for the keys."""
    pattern = names.get("pattern")
    listed = _values(names)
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


_REMEDIES = {
    "uniqueItems": "Ask for no repeats in the prompt, or take a plain list and drop them yourself",
    "oneOf": "Use anyOf, or give each branch a const of its own",
}
_REMEDY = "State the rule in the prompt or the field's description, or loosen it"


class SchemaChecker:
    """Validates answers. It reads nothing but the schema: a `$ref` to a URL or a file is refused."""

    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError, with the field at fault, for what is not a JSON schema."""
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(schema, CHECKS, validate_formats=True, offline=True)
        except jsonschema_rs.ValidationError as error:
            for place, part in walk(schema):
                target = part.get("$ref")
                if isinstance(target, str) and _is_missing(target, error.message):
                    raise ValueError(
                        f"{field_name(place)} refers to {target}, which is not in the schema, and nothing is "
                        "fetched. Put its definition in $defs."
                    ) from None
            place = tuple(error.instance_path)
            keyword = next((f"the {key} of " for key in reversed(place) if isinstance(key, str)), "")
            raise ValueError(f"{keyword}{field_name(place)} is wrong: {error.message:.200}. Correct it.") from None

    def check(self, text: str) -> None:
        import jsonschema_rs

        try:
            self._validator.validate(json.loads(text))
        except json.JSONDecodeError:
            return  # cut by a stop string, which its caller deals with
        except jsonschema_rs.ValidationError as error:
            keyword = error.kind.name
            path = reduce(step, error.instance_path, "")
            raise UnusableAnswer(
                f"The model broke the rule {keyword} of {called(path)}, which can only be checked afterwards: "
                f"{error.message:.200}. {_REMEDIES.get(keyword, _REMEDY)}."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"The answer cannot be checked: {error}. Bound the schema's numbers and lists.") from None


def _is_missing(target: str, message: str) -> bool:
    document, _, pointer = target.partition("#")
    return f"{document or pointer}'" in message and bool(document or pointer)
