"""A checkpoint's tensors, and the check that its architecture uses them all."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Protocol

import numpy as np
from safetensors.numpy import save_file

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints.gguf import folder as gguf
from ovgenai.export.checkpoints.gguf.tensors import GgufTensors
from ovgenai.export.checkpoints.quantised import Mxfp4Tensors, QuantisedTensors, read_quantisation
from ovgenai.graphs.matrices import Integers
from ovgenai.graphs.weights import TensorReader
from ovgenai.package.tensors import INDEX, SINGLE, TensorFiles, shard_names
from ovgenai.settings import Settings

_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_WRAPPED = ".base_layer"
_NOT_NEEDED = re.compile(r"(\.inv_freq|\.position_ids|\.attn\.(masked_)?bias|(^|\.)lm_head\.weight)$")
"""Buffers that older releases saved, and the copy of a tied head."""


class Checkpoint:
    """A module that PEFT wrapped keeps its tensors under `base_layer`. Here they go by the module's own name."""

    def __init__(self, folder: Path, further: Sequence[Path] = ()) -> None:
        """`further` are files of tensors that belong with the folder's own."""
        self._files = _open_tensors(folder, further)
        self.folder = folder
        self.origin = str(folder)
        self._saved_as = {name.replace(f"{_WRAPPED}.", "."): name for name in self._files}
        self.on_read: Callable[[int], object] = lambda values: None
        self._unread = {name for name in self if not _NOT_NEEDED.search(name)}
        self._unread -= self._files.optional if isinstance(self._files, QuantisedTensors) else set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved_as)

    def __contains__(self, name: str) -> bool:
        return name in self._saved_as

    def shape(self, name: str) -> tuple[int, ...]:
        return self._files.shape(self._saved_as[name])

    @property
    def wrapped_modules(self) -> list[str]:
        ending = f"{_WRAPPED}.weight"
        return [name.removesuffix(ending) for name in self._saved_as.values() if name.endswith(ending)]

    @property
    def values(self) -> int:
        return sum(prod(self.shape(name)) for name in self)

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        values = self._files.read(self._saved_as[name], rows)
        self._unread.discard(name)
        self.on_read(values.size)
        return values

    def integers(self, name: str, rows: slice) -> Integers | None:
        if found := self._files.integers(self._saved_as[name], rows):
            self._unread.discard(name)
            self.on_read(found.levels.size)
        return found

    def skip(self, name: str) -> None:
        """Count a tensor as used, since another took its place."""
        self._unread.discard(name)

    def check_all_read(self, unused: str = "") -> None:
        """Raises if a tensor was never read, unless its name matches the pattern `unused`."""
        if left := [name for name in self._unread if not (unused and re.search(unused, name))]:
            raise ModelError(
                f"{self.origin} has {len(left)} tensors that its architecture does not use, such as "
                f"{min(left)}. Check that config.json belongs to these weights."
            )


def _open_tensors(folder: Path, further: Sequence[Path]) -> TensorFiles | QuantisedTensors | Mxfp4Tensors | GgufTensors:
    if (folder / gguf.INDEX).exists():
        return gguf.open_tensors(folder)
    settings = read_quantisation(Settings.read(folder / "config.json", optional=True))
    files = TensorFiles([*_weight_files(folder), *further])
    if settings and settings.values.get("quant_method") == "mxfp4":
        return Mxfp4Tensors(files)
    return QuantisedTensors(files, settings) if settings else files


def _weight_files(folder: Path) -> list[Path]:
    for single, index in ((SINGLE, INDEX), _PICKLED):
        if (folder / single).exists():
            return [folder / single]
        if (folder / index).exists():
            return [folder / name for name in shard_names(folder / index)]
    raise ModelError(
        f"{folder} has no {SINGLE} or {_PICKLED[0]}. Load the model in transformers and call save_pretrained."
    )


def has_safetensors(folder: Path) -> bool:
    return (folder / SINGLE).exists() or (folder / INDEX).exists()


def has_weights(folder: Path) -> bool:
    return has_safetensors(folder) or any((folder / name).exists() for name in _PICKLED)


class Tensors(TensorReader, Protocol):
    def __iter__(self) -> Iterator[str]: ...


def write_checkpoint(tensors: Tensors, folder: Path) -> None:
    """Writes tensors as a checkpoint, for a front end that reads a folder.

    Each tensor is a shard, so that only one is in memory.
    """
    names = [name for name in tensors if name.endswith(".weight") or not _NOT_NEEDED.search(name)]
    shards = {name: f"model-{index:05}.safetensors" for index, name in enumerate(names)}
    for name, shard in shards.items():
        save_file({name: np.asarray(tensors.read(name), order="C")}, folder / shard, {"format": "pt"})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards}), encoding="utf-8")
