"""String formats that pydantic writes and llguidance lacks: patterns to enforce them, and checks for an answer."""

import ipaddress
import json
import re
from collections.abc import Callable
from functools import partial

_HEX, _OCTET = "[0-9a-fA-F]", "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_GROUP, _SCHEME = _HEX + "{1,4}", "[a-zA-Z][a-zA-Z0-9+.-]*"
_MAILBOX = r"[a-zA-Z0-9_+-]+(?:\.[a-zA-Z0-9_+-]+)*@(?:[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,}"


def _groups(most: int) -> str:
    return f"(?:{_GROUP}(?::{_GROUP}){{0,{most - 1}}})?" if most else ""


def _ipv4_network(bits: int) -> str:
    """No bit is set after the first `bits`."""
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
"""Each matches a whole string."""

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
