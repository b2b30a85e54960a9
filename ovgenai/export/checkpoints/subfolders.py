"""What checkpoints keep in subfolders: LoRAs, a vocoder, pooling, and the settings of Yi-VL's vision tower."""

import json
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from ovgenai.errors import ModelError
from ovgenai.families.multimodal.yi_vl import refuse_other_projectors
from ovgenai.families.registry import VISION_FAMILIES, family_name
from ovgenai.families.scoring.pooling import POOLING_CONFIG, POOLING_FILES, dense_files
from ovgenai.families.speech.qwen3_tts.spec import CODEC_FOLDER
from ovgenai.package.peft import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from ovgenai.settings import Settings

_KEY = "mm_vision_tower"
_CONFIG = "config.json"
_PROCESSOR = "preprocessor_config.json"


def subfolder_files(folder: Path, *, weights: bool = True) -> list[str]:
    """The files that an export would read below a checkpoint's folder."""
    pooling = [POOLING_CONFIG] if (folder / POOLING_FILES[0]).exists() else []
    paired = [*codec_files(folder), *dense_files(folder)]
    small = [name for name in paired if name.endswith(".json")]
    return tower_files(folder) + pooling + (lora_files(folder) + paired if weights else small)


def codec_files(folder: Path) -> list[str]:
    is_speech = Settings.read(folder / _CONFIG, optional=True).values.get("model_type") == "qwen3_tts"
    return [f"{CODEC_FOLDER}/{name}" for name in (_CONFIG, "model.safetensors") if is_speech]


def tower_files(folder: Path) -> list[str]:
    """The tower's config and processor, relative to a checkpoint's folder. Most checkpoints have none."""
    config = Settings.read(folder / _CONFIG, optional=True)
    if _KEY not in config or family_name(config) != "yi_vl":
        return []
    refuse_other_projectors(config)
    path = PureWindowsPath(config.get(_KEY, str))  # it takes either slash
    if path.parent.name == "vit":  # a fine-tune records where its base was on the training machine
        path = PureWindowsPath(*path.parts[-2:])
    if path.anchor or not path.parts or ".." in path.parts:
        raise config.error(_KEY, f"is {config.values[_KEY]!r}, which is not a folder inside the checkpoint")
    return [f"{path.as_posix()}/{name}" for name in (_CONFIG, _PROCESSOR)]


def lora_files(folder: Path) -> list[str]:
    """The LoRA files in a checkpoint's subfolders that an export would read. Most checkpoints have none."""
    config = Settings.read(folder / "config.json", optional=True)
    family = VISION_FAMILIES.get(family_name(config)) if "model_type" in config else None
    apart = [mode for mode in (family.modes if family else ()) if f"{mode}_lora" not in config]
    return [f"{mode}-lora/{name}" for mode in apart for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)]


def find_tower_files(names: list[str], folders: list[Path], remedy: str) -> list[Path]:
    """Finds each of the tower's files, taking it from the first folder that has it."""
    found = [next((folder / name for folder in folders if (folder / name).is_file()), None) for name in names]
    if None in found:
        raise ModelError(f"{folders[0]} has no {names[found.index(None)]}, which {_KEY} calls for. {remedy}")
    return [path for path in found if path]


def join_tower(tower_config: Path, gathered: Path) -> dict[str, str]:
    """Rewrites the files in `gathered`. Returns what errors will call the tower's keys, and what they should."""
    tower = Settings.read(tower_config)
    tower = tower.section("vision_config") if "vision_config" in tower else tower  # that of a whole CLIP
    _write(gathered / _CONFIG, {**Settings.read(gathered / _CONFIG).values, "vision_config": tower.values})

    path = gathered / "tokenizer_config.json"
    tokenizer = dict(Settings.read(path, optional=True).values)
    tokenizer.pop("chat_template", None)  # Yi-Chat's, which came with the tokenizer: Yi-VL was not trained with it
    if not (gathered / "tokenizer.json").exists():
        # Yi's SentencePiece model puts no space before a text, which transformers' conversion overlooks.
        tokenizer["add_prefix_space"] = False
    _write(path, tokenizer)
    return {f"{gathered / _CONFIG}: vision_config.": f"{tower_config}: {tower.prefix}"}


def _write(path: Path, values: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2), encoding="utf-8")
