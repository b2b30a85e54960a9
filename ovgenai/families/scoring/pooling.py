"""Pooling: how hidden states become a text's embedding, as sentence-transformers' files state it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.settings import Settings

POOLING_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")
POOLING_CONFIG = "1_Pooling/config.json"
"""A package has it as `flat_name` gives it."""

MODES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls_token": lambda rows: rows[0],
    "max_tokens": lambda rows: rows.max(0),
    "mean_tokens": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / np.sqrt(np.float32(len(rows))),
    "weightedmean_tokens": lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1, dtype=np.float32)),
    "lasttoken": lambda rows: rows[-1],
}
"""The pooling modes, in the order in which several are joined."""
_SHORT_NAMES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}


def flat_name(name: str) -> str:
    return name.replace("/", "_")


@dataclass(frozen=True)
class Pooling:
    """The defaults, for a checkpoint without those files, are openvino.genai's."""

    modes: tuple[str, ...] = ("cls_token",)
    normalises: bool = True
    max_length: int | None = None
    lower_case: bool = False
    query_prompt: str = ""
    document_prompt: str = ""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """All the prompts that the checkpoint has, by name."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        modules = _modules(folder / POOLING_FILES[0])
        text, own = (Settings.read(folder / name, optional=True) for name in POOLING_FILES[1:])
        paths = [path for name in (POOLING_CONFIG, flat_name(POOLING_CONFIG)) if (path := folder / name).exists()]
        if "Pooling" in modules and not paths:
            raise ModelError(
                f"{folder} has no {POOLING_CONFIG}, which its modules.json calls for. Copy the model again."
            )
        prompts = own.section("prompts")
        default = prompts.get(own.get("default_prompt_name", str, ""), str, "")
        return cls(
            _modes(Settings.read(paths[0])) if paths else cls.modes,
            "Normalize" in modules or not modules,
            text.count("max_seq_length") if "max_seq_length" in text else None,
            text.get("do_lower_case", bool, False),
            prompts.get("query", str, default),
            next((prompts.get(name, str) for name in ("document", "passage", "corpus") if name in prompts), default),
            {name: prompts.get(name, str, "") for name in prompts.values},
        )


def is_pooled(folder: Path) -> bool:
    """Whether sentence-transformers' files make this model an embedder."""
    return "Pooling" in _kinds(folder / POOLING_FILES[0])


def _kinds(path: Path) -> list[str]:
    try:
        return [module["type"].rpartition(".")[2] for module in json.loads(path.read_bytes())] if path.exists() else []
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ModelError(f"{path} is not a list of modules ({error}). Copy the model again.") from error


def _modules(path: Path) -> list[str]:
    kinds = _kinds(path)
    for kind in set(kinds) - {"Transformer", "Pooling", "Normalize"}:
        raise ModelError(f"{path} has a module of the type {kind}; ovgenai implements Transformer, Pooling, Normalize.")
    return kinds


def _modes(settings: Settings) -> tuple[str, ...]:
    settings.choice("include_prompt", True)
    if "pooling_mode" in settings:
        name = settings.choice("pooling_mode", *_SHORT_NAMES, *MODES)
        return (_SHORT_NAMES.get(name, name),)
    modes = tuple(mode for mode in MODES if settings.get(f"pooling_mode_{mode}", bool, mode == "mean_tokens"))
    if not (modes):
        raise settings.error("pooling_mode_mean_tokens", "is false, and so is every other mode")
    return modes
