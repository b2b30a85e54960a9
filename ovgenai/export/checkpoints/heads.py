"""The .pt files in which CLM and KEV keep their heads, read without running anything in them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import save_file

from ovgenai.errors import ModelError
from ovgenai.families.scoring.heads import HEAD_FILES, HEAD_SETTINGS, HEAD_TENSORS
from ovgenai.package.manifest import DECISION, RANKING
from ovgenai.package.peft import ADAPTER_CONFIG
from ovgenai.package.pickles import LazyTensor, load_pickle
from ovgenai.settings import Settings

_MODULES = {RANKING: ("state_head", "action_head"), DECISION: ("head",)}


@dataclass(frozen=True)
class Heads:
    path: Path
    settings: Settings
    tensors: dict[str, LazyTensor]

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """In a folder that has no model of its own, the file may have any name."""
        is_bare = not any((folder / name).exists() for name in ("config.json", ADAPTER_CONFIG))
        paths = sorted({path for pattern in (("*.pt",) if is_bare else HEAD_FILES) for path in folder.glob(pattern)})
        if len(paths) > 1:
            raise ModelError(f"{folder} has both {paths[0].name} and {paths[1].name}. Keep the one with the heads.")
        return cls._read(paths[0]) if paths else None

    @classmethod
    def _read(cls, path: Path) -> Self:
        saved = load_pickle(path)
        for task, modules in _MODULES.items() if isinstance(saved, dict) else ():
            if all(isinstance(saved.get(module), dict) for module in modules):
                tensors = {f"{module}.{name}": value for module in modules for name, value in saved[module].items()}
                values = _plain(Settings(saved, str(path)).get("cfg", dict, {})) | _plain(saved) | {"task": task}
                return cls(path, Settings(values, str(path)), tensors)
        raise ModelError(f"{path} has neither CLM's state_head and action_head nor KEV's head. Check the model.")

    @property
    def base_key(self) -> str:
        return "model" if self.settings.values["task"] == RANKING else "base"

    def write(self, folder: Path) -> None:
        (folder / HEAD_SETTINGS).write_text(json.dumps(self.settings.values, indent=1), encoding="utf-8")
        lazy = {name: value for name, value in self.tensors.items() if isinstance(value, LazyTensor)}
        arrays = {name: np.ascontiguousarray(value.read()) for name, value in lazy.items()}
        save_file(arrays, folder / HEAD_TENSORS)


def _plain(saved: Mapping[Any, Any]) -> dict[str, Any]:
    """Its single values. A tensor of one number counts as one."""
    values = {
        str(key): value.read().item() if isinstance(value, LazyTensor) and value.shape in ((), (1,)) else value
        for key, value in saved.items()
    }
    return {key: value for key, value in values.items() if isinstance(value, str | int | float)}
