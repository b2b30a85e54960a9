"""Reads safetensors files, a slice at a time and without torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ovgenai.errors import ModelError

_FLOATS = ("BF16", "F16", "F32", "F64")
UNQUANTISED = "Export the unquantised model, with --weights int8 or int4."


class TensorFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._places: dict[str, Path] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118  (not a dict)
                    self._places[name], self._shapes[name] = path, tuple(file.get_slice(name).get_shape())

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def shape(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        # Mapped anew for each slice: pages of a map that stays open would count as this process's memory.
        with _opened(self._places[name]) as file:
            tensor = file.get_slice(name)
            if (kind := tensor.get_dtype()) not in _FLOATS:
                raise ModelError(f"{self._places[name]}: tensor {name} is already quantised ({kind}). {UNQUANTISED}")
            return (tensor[rows] if self._shapes[name] else file.get_tensor(name)).astype(np.float32, copy=False)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Imports late: a machine that only runs packages need not have these libraries."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Download or copy it again.") from error
