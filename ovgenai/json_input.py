"""Reads JSON that a caller sent, strictly. Every refusal names its place as a path such as `$.questions.team`."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import count, islice
from typing import Any, Self

from ovgenai.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 16 << 20, 32, 500_000
_TOO_MANY = f"is past the limit of {MAX_VALUES} keys and values. Split the request"
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep. Flatten it"
_MARKS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]')
"""A key or a value has at most two. Counting them takes no memory, where parsing takes 30 times the text's."""


class _Pairs(list):
    """An object as it was written, duplicate keys included."""


@dataclass(frozen=True)
class Json:
    """A value, and where it stands."""

    value: Any
    path: str = "$"

    @classmethod
    def parse(cls, text: str | bytes, name: str = "The request", most: int = MAX_BYTES) -> Self:
        if not isinstance(text, str | bytes | bytearray):
            raise InputError(f"{name} is a {type(text).__name__}; give JSON text.")
        if len(text) > most:
            raise InputError(f"{name} is larger than {most >> 20} MiB, which is the limit. Split it.")
        try:
            data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
            if next(islice(_MARKS.finditer(data), 2 * MAX_VALUES, None), None):
                raise cls(None).error(_TOO_MANY)
            return cls.of(json.loads(data, object_pairs_hook=_Pairs))
        except RecursionError:
            raise cls(None).error(_TOO_DEEP) from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{name} is not valid JSON in UTF-8: {error}.") from None

    @classmethod
    def of(cls, value: Any) -> Self:
        """From Python's own dicts and lists."""
        return cls(cls(value)._checked(0, count()))

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path} {problem}.")

    def __getitem__(self, key: str) -> Self:
        """An object's field, whose value is None if it is left out."""
        return self._child(key, self.expect(dict, "an object").get(key))

    def expect(self, kind: type | Any, wanted: str) -> Any:
        if not isinstance(self.value, kind) or (isinstance(self.value, bool) and kind is not bool):
            found = "null or missing" if self.value is None else json.dumps(self.value, ensure_ascii=False)[:40]
            raise self.error(f"is {found}; use {wanted}")
        return self.value

    def fields(self, known: Collection[str] | None = None) -> dict[str, Self]:
        fields = {key: self._child(key, value) for key, value in self.expect(dict, "an object").items()}
        for key, field in fields.items():
            if known is not None and key not in known:
                close = get_close_matches(key.strip().lower(), known, n=1)
                raise field.error(f"is unknown; use {close[0] if close else 'only ' + ', '.join(known)}")
        return fields

    def items(self) -> list[Self]:
        return [self._child(index, value) for index, value in enumerate(self.expect(list, "a list"))]

    def _child(self, key: str | int, value: Any) -> Self:
        step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{json.dumps(key)}]"
        return type(self)(value, self.path + step[:100])

    def _checked(self, depth: int, seen: Iterator[int]) -> Any:
        value = self.value
        if next(seen) == MAX_VALUES:
            raise self.error(_TOO_MANY)
        if isinstance(value, Mapping | list | tuple) and depth >= MAX_DEPTH:
            raise self.error(_TOO_DEEP)
        if isinstance(value, Mapping | _Pairs):
            fields = {}
            for key, item in value.items() if isinstance(value, Mapping) else value:
                if not isinstance(key, str):
                    raise self.error(f"has the key {key!r}; use strings as keys")
                if self._child(key, key)._checked(depth, seen) in fields:
                    raise self._child(key, None).error("appears twice. Remove one")
                fields[key] = self._child(key, item)._checked(depth + 1, seen)
            return fields
        if isinstance(value, list | tuple):
            return [self._child(index, item)._checked(depth + 1, seen) for index, item in enumerate(value)]
        if isinstance(value, str) and value.encode(errors="ignore").decode() != value:
            raise self.error("is not valid Unicode: it has half of a surrogate pair")
        if isinstance(value, float) and not math.isfinite(value):
            raise self.error("is not a finite number. Give one, or leave it out")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise self.error("is a whole number of more than 64 bits. Give a smaller one, or a string if it is text")
        if not isinstance(value, str | int | float | None):
            raise self.error(f"is a {type(value).__name__}, which JSON cannot hold")
        return value
