"""Parses the start of a GGUF file. The gguf package makes an array of each token, which takes half a minute."""

import mmap
import struct
from typing import Any, NamedTuple

import numpy as np

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: int
    offset: int
    """From the start of the file."""


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.place = 0

    def numbers(self, code: str, count: int = 1) -> list[Any]:
        size = count * struct.calcsize(code)
        values = np.frombuffer(self._data[self.place : self.place + size], np.dtype(code).newbyteorder("<"), count)
        self.place += size
        return values.tolist()

    def strings(self, count: int = 1) -> list[str]:
        data = self._data
        place = self.place
        texts = []
        for _ in range(count):
            start = place + _LENGTH.size
            place = start + _LENGTH.unpack_from(data, place)[0]
            if place > len(data):
                raise ValueError("a text passes the file's end")
            texts.append(data[start:place].decode())
        self.place = place
        return texts

    def value(self) -> Any:
        [kind] = self.numbers("I")
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        [kind] = self.numbers("I")
        return self._values(kind, *self.numbers("Q"))

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind != _STRING and kind not in _SCALARS:
            raise ValueError(f"a value has the unknown type {kind}")
        return self.strings(count) if kind == _STRING else self.numbers(_SCALARS[kind], count)


def parse(data: mmap.mmap) -> tuple[dict[str, Any], list[Entry]]:
    """The settings and the tensors. Raises ValueError, OverflowError or struct.error for what is no such file."""
    reader = _Reader(data)
    magic, version = reader.numbers("I", 2)
    if magic != int.from_bytes(b"GGUF", "little") or version not in (2, 3):
        raise ValueError("it does not start as little-endian GGUF 2 or 3 does")
    tensor_count, field_count = reader.numbers("Q", 2)
    values = {reader.strings()[0]: reader.value() for _ in range(field_count)}
    entries = []
    for _ in range(tensor_count):
        [name] = reader.strings()
        shape = reader.numbers("Q", *reader.numbers("I"))
        entries.append(Entry(name, tuple(shape[::-1]), *reader.numbers("I"), *reader.numbers("Q")))
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(f"its alignment is {alignment!r}")
    start = reader.place + -reader.place % alignment
    return values, [entry._replace(offset=start + entry.offset) for entry in entries]
