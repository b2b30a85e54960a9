"""Reads safetensors files and torch's state dicts, a slice at a time and without torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.package.pickles import LazyTensor, load_pickle
from ovgenai.settings import Settings

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
FLOATS = ("BF16", "F16", "F32", "F64")
_PICKLES = (".bin", ".pt", ".pth")
UNQUANTISED = "Export the unquantised model, with --weights int8 or int4."


def shard_names(index: Path) -> list[str]:
    return sorted({Path(str(name)).name for name in Settings.read(index).get("weight_map", dict).values()})


class TensorFiles:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.origin = ", ".join(map(str, paths))
        self._places: dict[str, Path] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._kinds: dict[str, str] = {}
        self._pickled: dict[str, LazyTensor] = {}
        for path in paths:
            if path.suffix in _PICKLES:
                for name, tensor in _state_dict(path).items():
                    self._places[name] = path
                    self._shapes[name] = tensor.shape
                    self._pickled[name] = tensor
                    self._kinds[name] = tensor.kind
                continue
            with _opened(path) as file:
                for name in file.keys():  # noqa: SIM118  (not a dict)
                    saved = file.get_slice(name)
                    self._places[name] = path
                    self._shapes[name] = tuple(saved.get_shape())
                    self._kinds[name] = saved.get_dtype()

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def shape(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        kind = self.kind(name)
        if kind not in FLOATS:
            raise ModelError(f"{self._places[name]}: tensor {name} is already quantised ({kind}). {UNQUANTISED}")
        return self.read_as_saved(name, rows).astype(np.float32, copy=False)

    def integers(self, name: str, rows: slice) -> None:
        """Gives no integers: these files hold floats, unless a quantiser's settings say how to read them."""

    def path(self, name: str) -> Path:
        return self._places[name]

    def kind(self, name: str) -> str:
        """A tensor's type, as safetensors names it."""
        return self._kinds[name]

    def read_as_saved(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        if pickled := self._pickled.get(name):
            return pickled.read(rows)
        if self._kinds[name] == "BF16":
            import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which takes half a second)
        # Mapped anew for each slice: pages of a map that stays open would count as this process's memory.
        with _opened(self._places[name]) as file:
            return file.get_slice(name)[rows] if self._shapes[name] else file.get_tensor(name)


def _state_dict(path: Path) -> dict[str, LazyTensor]:
    content = load_pickle(path)
    remedy = "Save the model with save_pretrained."
    if not isinstance(content, dict):
        raise ModelError(f"{path} holds a {type(content).__name__}, not a state dict. {remedy}")
    for name, value in content.items():
        if not isinstance(name, str) or not isinstance(value, LazyTensor):
            raise ModelError(f"{path} is not a state dict: its entry {name!r} is not a named tensor. {remedy}")
    return content


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Opens a safetensors file. It imports late: a machine that only runs packages need not have the library."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Download or copy it again.") from error
