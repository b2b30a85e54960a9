"""What a GGUF file says before its data: its settings, and where each tensor lies."""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from ovgenai.errors import ModelError, last_line
from ovgenai.export.checkpoints.gguf import fields
from ovgenai.settings import Settings

_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")


class Tensor(NamedTuple):
    path: str
    offset: int
    kind: int
    """The tensor's `GGMLQuantizationType`."""
    shape: tuple[int, ...]
    size: int
    """The size of the tensor's data, in bytes."""

    def rows(self, rows: np.ndarray) -> np.ndarray:
        """The bytes of some rows, counted through all the axes but the last."""
        count = int(np.prod(self.shape[:-1]))
        return np.array(np.memmap(self.path, np.uint8, "r", self.offset, (count, self.size // count))[rows])

    def values(self, rows: np.ndarray | None = None) -> np.ndarray:
        data = self.rows(np.arange(np.prod(self.shape[:-1], dtype=int)) if rows is None else rows)
        try:
            return quants.dequantize(data, self.kind)  # type: ignore[arg-type]
        except NotImplementedError as error:
            raise ModelError(f"{self.path}: {error}. Use another quantisation of the model.") from error


@dataclass(frozen=True)
class Header:
    settings: Settings
    """The file's settings. Keys of the architecture are without its name."""
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
        """A model in several files is given by any of them."""
        match = _SHARD.search(path.name)
        count = int(match[1]) if match else 1
        shards = [path.with_name(_SHARD.sub(f"-{at + 1:05}-of-{count:05}", path.name)) for at in range(count)]
        values: dict[str, Any] = {}
        tensors: dict[str, Tensor] = {}
        for shard in reversed(shards):
            try:
                with shard.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    values, entries = fields.parse(data)
                    tensors |= {entry.name: _tensor(shard, entry, len(data)) for entry in entries}
            except ModelError:
                raise
            except (OSError, ValueError, OverflowError, struct.error) as error:
                remedy = "Download or copy it again."
                raise ModelError(f"{shard} is missing, damaged or not GGUF ({last_line(error)}). {remedy}") from error
        prefix = f"{values.get('general.architecture')}."
        return cls(Settings({key.removeprefix(prefix): value for key, value in values.items()}, str(path)), tensors)

    @property
    def architecture(self) -> str:
        return self.settings.get("general.architecture", str)

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ModelError(f"{self.settings.origin} has no tensor {name}. Download or convert it again.")
        return self.tensors[name]


def _tensor(path: Path, entry: fields.Entry, file_size: int) -> Tensor:
    if entry.kind not in GGML_QUANT_SIZES:
        raise ModelError(
            f"{path} has tensors of the GGML type {entry.kind}, which ovgenai lacks. Use another quantisation."
        )
    values, octets = GGML_QUANT_SIZES[GGMLQuantizationType(entry.kind)]
    size = math.prod(entry.shape) // values * octets
    if entry.offset + size > file_size:
        raise ValueError(f"{entry.name} passes the file's end")
    return Tensor(str(path), entry.offset, entry.kind, entry.shape, size)
