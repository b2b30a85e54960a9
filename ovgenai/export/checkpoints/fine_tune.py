"""Puts a fine-tune's parts together: weights, an adapter, and the files that it leaves to its base."""

import json
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from safetensors.numpy import save_file

from ovgenai.errors import InputError, ModelError
from ovgenai.export.checkpoints.checkpoint import has_safetensors, has_weights
from ovgenai.export.checkpoints.source import Source, find_source, is_exported
from ovgenai.export.checkpoints.subfolders import codec_files, find_tower_files, join_tower, tower_files
from ovgenai.export.options import ExportOptions
from ovgenai.export.tokenizer import FROM_BASE, VOCABULARIES
from ovgenai.families.scoring.heads import HEAD_FILES, HEAD_SETTINGS, HEAD_TENSORS
from ovgenai.families.scoring.pooling import POOLING_CONFIG, POOLING_FILES, dense_files
from ovgenai.families.translation import SOURCE_PIECES, TARGET_IDS, TARGET_PIECES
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
        """Finds a folder's file of heads. In a folder that has no model of its own, the file may have any name."""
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
    """The single values among those that were saved. A tensor of one number counts as one."""
    values = {
        str(key): value.read().item() if isinstance(value, LazyTensor) and value.shape in ((), (1,)) else value
        for key, value in saved.items()
    }
    return {key: value for key, value in values.items() if isinstance(value, str | int | float)}


_TEMPLATES = ("chat_template.jinja", "chat_template.json")
_TOKENIZER_CONFIG = "tokenizer_config.json"
_WITH_VOCABULARY = (*VOCABULARIES, "merges.txt", "added_tokens.json", SOURCE_PIECES, TARGET_PIECES, TARGET_IDS)
_OTHERS = (
    *("generation_config.json", _TOKENIZER_CONFIG, "special_tokens_map.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *(*POOLING_FILES, POOLING_CONFIG),
)


@dataclass(frozen=True)
class Parts:
    weights: Source
    adapter: Source | None = None
    lender: Source | None = None
    """A source that supplies small files only."""
    heads: Heads | None = None
    """The heads of CLM or KEV."""

    @classmethod
    def find(cls, model: Source, options: ExportOptions) -> Self:
        has_adapter = (model.folder / ADAPTER_CONFIG).exists()
        heads = Heads.find(model.folder)
        if heads and not has_weights(model.folder):
            adapter = model if has_adapter else find_source(options.adapter) if options.adapter else None
            base = _base_of(heads.settings, heads.base_key, "base_revision", options.base)
            return cls(base, adapter, None if has_adapter else model, heads)
        if has_adapter and not has_safetensors(model.folder):  # trainers leave a pytorch_model.bin beside an adapter
            if options.adapter:
                raise InputError(f"{model.name} is an adapter itself. Give the base model as MODEL, or drop --adapter.")
            stated = Settings.read(model.folder / ADAPTER_CONFIG)
            return cls(_base_of(stated, "base_model_name_or_path", "revision", options.base), model)
        if has_adapter and not options.adapter:
            remedy = "If it is not merged into them yet, give the folder as --adapter too."
            warnings.warn(f"{model.name} has full weights, so its adapter is left out. {remedy}", stacklevel=2)
        adapter = find_source(options.adapter) if options.adapter else None
        return cls(model, adapter, find_source(options.base, weights=False) if options.base else None, heads)

    @property
    def sources(self) -> list[Source]:
        """The fine-tune's sources. Those whose files win come first."""
        return [source for source in (self.adapter, self.weights, self.lender) if source]

    def further_tensors(self, gathered: Path) -> list[Path]:
        vocoder = [self.weights.folder / name for name in codec_files(self.weights.folder)[1:]]
        return [gathered / HEAD_TENSORS] if self.heads else vocoder

    @contextmanager
    def gathered(self) -> Iterator[Path]:
        """A folder with config.json and the other small files. Where they lie apart, it is a temporary one."""
        tower = tower_files(self.weights.folder)
        if len(self.sources) == 1 and not (tower or self.heads):
            yield self.weights.folder
            return
        folders = [source.folder for source in self.sources]
        files = _choose_files(folders) | {"config.json": self.weights.folder / "config.json"}
        own = [*codec_files(self.weights.folder)[:1], *dense_files(self.weights.folder)]
        files |= {name: self.weights.folder / name for name in own}
        if tower:
            tower_config, files["preprocessor_config.json"] = find_tower_files(tower, folders, FROM_BASE)
        with TemporaryDirectory(prefix="ovgenai-") as temporary:
            folder = Path(temporary)
            for name, path in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, folder / name)
            _lend_inline_template(folders, folder)
            origins = {str(folder / name): str(path) for name, path in files.items()}
            try:
                if tower:
                    origins = join_tower(tower_config, folder) | origins
                if self.heads:
                    self.heads.write(folder)
                    origins[str(folder / HEAD_SETTINGS)] = str(self.heads.path)
                yield folder
            except ModelError as error:  # name the files that the user can mend
                message = str(error)
                for copy, origin in origins.items():
                    message = message.replace(copy, origin)
                raise ModelError(message.replace(temporary, " or ".join(map(str, folders)))) from error


def _base_of(config: Settings, key: str, revision_key: str, given: str | None) -> Source:
    remedy = "Name the base model with --base MODEL"
    if given:
        base = find_source(given)
    elif not (name := config.get(key, str, "")):
        raise config.error(key, f"is missing. {remedy}")
    else:
        try:
            base = find_source(name, ref=config.get(revision_key, str, "") or None)
        except ModelError as error:
            raise config.error(key, f"cannot be used. {error} {remedy}") from error
    if is_exported(base.folder) or not has_weights(base.folder):
        raise ModelError(f"{base.name} has no model.safetensors or pytorch_model.bin to build on. {remedy}.")
    return base


def _has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).exists() for name in names)


def _template_folder(folders: list[Path]) -> Path | None:
    for folder in folders:
        if _has_any(folder, _TEMPLATES) or "chat_template" in Settings.read(folder / _TOKENIZER_CONFIG, optional=True):
            return folder
    return None


def _choose_files(folders: list[Path]) -> dict[str, Path]:
    """Takes each file from the first folder that has it.

    Files that can overrule one another come from the same folder.
    """
    files = {name: folder / name for folder in reversed(folders) for name in _OTHERS if (folder / name).exists()}
    vocabulary = next((folder for folder in folders if _has_any(folder, VOCABULARIES)), None)
    for folder, names in ((vocabulary, _WITH_VOCABULARY), (_template_folder(folders), _TEMPLATES)):
        files |= {name: folder / name for name in names if folder and (folder / name).exists()}
    alone = files.get("preprocessor_config.json")
    joined = files.get("processor_config.json")
    is_later = alone and joined and folders.index(joined.parent) > folders.index(alone.parent)
    if joined and is_later and "image_processor" in Settings.read(joined):
        del files[joined.name]
    return files


def _lend_inline_template(folders: list[Path], target: Path) -> None:
    """A base may keep its template in a tokenizer_config.json that the fine-tune's own has displaced."""
    lender = _template_folder(folders)
    if lender and not _template_folder([target]):
        template = Settings.read(lender / _TOKENIZER_CONFIG).values["chat_template"]
        config = {**Settings.read(target / _TOKENIZER_CONFIG).values, "chat_template": template}
        (target / _TOKENIZER_CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")
