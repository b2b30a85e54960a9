"""Reads a checkpoint's safetensors files, a slice at a time and without torch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from ovgenai.errors import ModelError
from ovgenai.settings import Settings

_FLOATS = ("BF16", "F16", "F32", "F64")
_NOT_NEEDED = re.compile(r"(\.inv_freq|\.position_ids|\.attn\.(masked_)?bias|(^|\.)lm_head\.weight)$")
"""Buffers that older releases saved, and the copy of a tied head."""
_UNQUANTISED = "Export the unquantised model, with --weights int8 or int4."


def refuse_quantised(config: Settings) -> None:
    for section in (config, config.section("text_config")):
        for key in ("quantization_config", "quantization"):
            if key in section:
                method = section.section(key).get(
                    "quant_method", str, "MLX" if key == "quantization" else "bitsandbytes"
                )
                raise section.error(
                    key, f"says that the checkpoint is already quantised ({method}). {_UNQUANTISED[:-1]}"
                )


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.origin = str(folder)
        self.on_read: Callable[[int], object] = lambda values: None
        self._places: dict[str, Path] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path in _weight_files(folder):
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118  (not a dict)
                    self._places[name], self._shapes[name] = path, tuple(file.get_slice(name).get_shape())
        self._unread = {name for name in self._places if not _NOT_NEEDED.search(name)}

    @property
    def values(self) -> int:
        return sum(map(prod, self._shapes.values()))

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def shape(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        # Mapped anew for each slice: pages of a map that stays open would count as this process's memory.
        with _opened(self._places[name]) as file:
            tensor = file.get_slice(name)
            if (kind := tensor.get_dtype()) not in _FLOATS:
                raise ModelError(f"{self._places[name]}: tensor {name} is already quantised ({kind}). {_UNQUANTISED}")
            values = tensor[rows].astype(np.float32, copy=False)
        self._unread.discard(name)
        self.on_read(values.size)
        return values

    def check_all_read(self) -> None:
        if self._unread:
            raise ModelError(
                f"{self.origin} has {len(self._unread)} tensors that its architecture does not use, such as "
                f"{min(self._unread)}. Check that config.json belongs to these weights."
            )


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    if (index := folder / "model.safetensors.index.json").exists():
        shards = {Path(str(name)).name for name in Settings.read(index).get("weight_map", dict).values()}
        return [folder / name for name in sorted(shards)]
    raise ModelError(f"{folder} has no model.safetensors. Load the model in transformers and call save_pretrained.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Download or copy it again.") from error
