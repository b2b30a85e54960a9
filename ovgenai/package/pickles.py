"""Reads what `torch.save` writes, weights only and without torch.

The file is a zip of a pickle and raw storages. A pickle can call whatever it names, so it is given no real class or
function: only the few stand-ins here, which check their arguments and cannot be altered.
"""

import io
import pickle
import pickletools
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from ovgenai.errors import ModelError

_STORAGES = {"BFloat16": "BF16", "Half": "F16", "Float": "F32", "Double": "F64", "Bool": "BOOL", "Byte": "U8"}
_STORAGES |= {"Char": "I8", "Short": "I16", "Int": "I32", "Long": "I64"}
_DTYPES = {"BF16": "u2", "F16": "f2", "F32": "f4", "F64": "f8", "BOOL": "?", "U8": "u1"}
_DTYPES |= {"I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 22
_SAVE_AGAIN = "Load it in torch, and save its tensors again with torch.save or as safetensors."


class _Sealed:
    def __setstate__(self, state: object) -> NoReturn:
        raise ValueError("it alters a tensor or a function")


@dataclass(frozen=True)
class _Record:
    """One of the zip's files."""

    path: Path
    entry: ZipInfo

    @cached_property
    def start(self) -> int:
        """Where the record's bytes start. The first use reads them through, for the checksum."""
        entry = self.entry
        checksum = 0
        with self.path.open("rb") as file:
            file.seek(entry.header_offset)
            signature, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            start = file.seek(sum(lengths), io.SEEK_CUR)
            if signature != b"PK\x03\x04" or start + entry.file_size > self.path.stat().st_size:
                raise ValueError(f"{entry.filename} is not where its directory says")
            for done in range(0, entry.file_size if entry.CRC else 0, _CHUNK):  # torch can be told to record none
                checksum = zlib.crc32(file.read(min(_CHUNK, entry.file_size - done)), checksum)
        if checksum != entry.CRC:
            raise ValueError(f"{entry.filename} has the wrong checksum")
        return start

    def mapped(self) -> np.ndarray:
        """The record's bytes, mapped anew each time: pages of a map that stays open would count as this process's
        memory.
        """
        size = self.entry.file_size
        return np.memmap(self.path, np.uint8, "r", self.start, size) if size else np.zeros(0, np.uint8)


@dataclass(frozen=True)
class _Storage(_Sealed):
    record: _Record
    kind: str


@dataclass(frozen=True, eq=False)
class LazyTensor(_Sealed):
    """A tensor whose values stay in the file until they are read."""

    kind: str
    """The element type, as safetensors names it: "BF16", "F32", "I64" and so on."""
    shape: tuple[int, ...]
    _record: _Record
    _offset: int
    _strides: tuple[int, ...]

    def read(self, rows: slice = slice(None)) -> np.ndarray:
        """A copy of the tensor, or of a slice of its first axis. It keeps its type, but bf16 becomes f32."""
        dtype = np.dtype(f"<{_DTYPES[self.kind]}")
        offset, *strides = (count * dtype.itemsize * all(self.shape) for count in (self._offset, *self._strides))
        with _reading(self._record.path):
            view: np.ndarray = np.ndarray(self.shape, dtype, self._record.mapped(), offset, strides)
            values = np.array(
                view[rows] if self.shape else view, np.uint32 if self.kind == "BF16" else dtype, order="C"
            )
        return np.left_shift(values, 16, out=values).view(np.float32) if self.kind == "BF16" else values


def load_pickle(path: Path) -> Any:
    """Dictionaries, lists, tuples, sets and scalars as they were saved, with a `LazyTensor` for each tensor."""
    with _reading(path):
        records = _records(path)
        if "byteorder" in records and records["byteorder"].mapped().tobytes() != b"little":
            raise ModelError(f"{path} was saved on a big-endian machine. {_SAVE_AGAIN}")
        program = records["data.pkl"].mapped().tobytes()
        for code, argument, _ in pickletools.genops(program):  # a wild length or index would be allocated
            if code.name in ("PUT", "LONG_BINPUT") and int(argument or 0) > len(program):
                raise ValueError("its pickle has an index out of range")
        return _plain(_Unpickler(path, program, records).load(), {})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # neither pickle nor zipfile has one type for a bad file
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{path} is missing or damaged ({cause}). Download or copy it again.") from error


def _records(path: Path) -> dict[str, _Record]:
    """The zip's files, by their names below the zip's one folder."""
    with path.open("rb") as file:
        if file.read(1) == pickle.PROTO:
            raise ModelError(f"{path} is a bare pickle, as torch wrote before 1.6, and not a zip. {_SAVE_AGAIN}")
        with ZipFile(file) as archive:
            entries = archive.infolist()
    records = {entry.filename.partition("/")[2]: _Record(path, entry) for entry in entries}
    if any(record.entry.compress_type != ZIP_STORED for name, record in records.items() if name.startswith("data")):
        raise ModelError(f"{path} is a compressed zip, which torch.save does not write. {_SAVE_AGAIN}")
    return records


class _StateDict(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """Drops the modules' version numbers, which torch keeps in an attribute."""


@dataclass(frozen=True)
class _Function(_Sealed):
    call: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)


def _tensor(
    storage: object, offset: int, shape: Any, strides: Any, _trains: object, _hooks: object, flags: object = None
) -> LazyTensor:
    if not isinstance(storage, _Storage) or not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
        raise ValueError("a tensor has no storage, shape or strides")
    if flags:
        raise ValueError(f"a tensor is a view with {flags}")
    end = 1 + offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if all(shape) and end * np.dtype(_DTYPES[storage.kind]).itemsize > storage.record.entry.file_size:
        raise ValueError(f"a tensor goes past the end of {storage.record.entry.filename}")
    return LazyTensor(storage.kind, tuple(shape), storage.record, offset, tuple(strides))


_ALLOWED: dict[str, object] = {
    "torch._utils._rebuild_tensor_v2": _Function(_tensor),
    "torch._utils._rebuild_parameter": _Function(lambda tensor, trains, hooks: tensor),
    "torch.Size": _Function(tuple),
    "collections.OrderedDict": _Function(_StateDict),
    "__builtin__.set": _Function(set),
    "_codecs.encode": _Function(lambda text, encoding: text.encode("latin1")),  # how protocol 2 writes bytes
    **{f"torch.{name}Storage": kind for name, kind in _STORAGES.items()},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, path: Path, program: bytes, records: dict[str, _Record]) -> None:
        super().__init__(io.BytesIO(program))
        self._path = path
        self._records = records

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}"
        if wanted not in _ALLOWED:
            raise ModelError(
                f"{self._path} holds a {wanted!a}. Pickles can run code, so ovgenai reads only tensors, plain "
                "containers and scalars from them. Save a state dict of those alone, or safetensors."
            )
        return _ALLOWED[wanted]

    def persistent_load(self, reference: Any) -> _Storage:
        tag, kind, key, _device, _count = reference
        if tag != "storage" or kind not in _DTYPES:
            raise ValueError("its pickle refers to something that is not a storage")
        return _Storage(self._records[f"data/{key}"], kind)


def _plain(value: Any, seen: dict[int, Any]) -> Any:
    """An unpickled value in plain types. `seen` keeps a value that is shared many times from being copied as often."""
    if value is None or isinstance(value, str | bytes | int | float | LazyTensor):
        return value
    if id(value) not in seen:
        if isinstance(value, dict):
            seen[id(value)] = {_plain(key, seen): _plain(item, seen) for key, item in value.items()}
        elif isinstance(value, list | tuple | set | frozenset):
            seen[id(value)] = type(value)(_plain(item, seen) for item in value)
        else:
            raise ValueError("it holds a storage or a function outside any tensor")
    return seen[id(value)]
