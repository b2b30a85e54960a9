"""Pooling: how hidden states become a text's embedding, as sentence-transformers' files state it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.graphs.ops import Node, f32, width
from ovgenai.graphs.weights import Weights
from ovgenai.package.tensors import SINGLE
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
_LINEAR_MODES = (("cls_token",), ("mean_tokens",), ("weightedmean_tokens",), ("lasttoken",))
"""A linear layer gives the same before these as after them."""
_TRAINED_IN_LOWER_CASE = ("siglip", "siglip2")
_IDENTITY = "torch.nn.modules.linear.Identity"
_NESTED = ("qwen3", "gemma3_text")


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
    is_nested: bool = False
    """Whether the model was trained so that the start of a vector is a vector too (Matryoshka)."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        modules = _modules(folder / POOLING_FILES[0])
        text, own = (Settings.read(folder / name, optional=True) for name in POOLING_FILES[1:])
        paths = [path for name in (POOLING_CONFIG, flat_name(POOLING_CONFIG)) if (path := folder / name).exists()]
        if "Pooling" in modules and not paths:
            raise ModelError(
                f"{folder} has no {POOLING_CONFIG}, which its modules.json calls for. Copy the model again."
            )
        config = Settings.read(folder / "config.json", optional=True)
        family = config.values.get("model_type")
        modes = _modes(Settings.read(paths[0])) if paths else cls.modes
        if "Dense" in modules and modes not in _LINEAR_MODES:
            raise ModelError(
                f"{folder} has a Dense module after pooling by {' and '.join(modes)}, which ovgenai lacks."
            )
        prompts = own.section("prompts")
        default = prompts.get(own.get("default_prompt_name", str, ""), str, "")
        return cls(
            modes,
            "Normalize" in modules or not modules,
            text.count("max_seq_length") if "max_seq_length" in text else None,
            text.get("do_lower_case", bool, family in _TRAINED_IN_LOWER_CASE),
            prompts.get("query", str, default),
            next((prompts.get(name, str) for name in ("document", "passage", "corpus") if name in prompts), default),
            {name: prompts.get(name, str, "") for name in prompts.values},
            config.get("is_matryoshka", bool, family in _NESTED or "matryoshka_dimensions" in config),
        )


def is_pooled(folder: Path) -> bool:
    """Whether sentence-transformers' files make this model an embedder."""
    return "Pooling" in _kinds(folder / POOLING_FILES[0])


def dense_files(folder: Path) -> list[str]:
    """The config and the weights of each Dense module, in their order, below a checkpoint's folder."""
    paths = [path for kind, path in _listed(folder / POOLING_FILES[0]) if kind == "Dense"]
    if not all(re.fullmatch(r"\w+", path) for path in paths):
        raise ModelError(f"{folder / POOLING_FILES[0]} has a Dense module outside the model. Copy the model again.")
    return [f"{path}/{name}" for path in paths for name in ("config.json", SINGLE)]


def projected(x: Node, folder: Path, root: Weights) -> Node:
    """Hidden states after any Dense modules, which become one layer in front of the pooling."""
    files = dense_files(folder)
    if not files:
        return x
    matrix = np.eye(width(x))
    bias = np.zeros(width(x))
    for config_name, weights_name in zip(files[::2], files[1::2], strict=True):
        config = Settings.read(folder / config_name)
        config.with_defaults({"activation_function": "Tanh"}).choice("activation_function", _IDENTITY)
        config.choice("use_residual", False)
        weights = root.of_file(folder / weights_name)
        layer = weights.array("linear.weight", config.count("out_features"), len(matrix))
        shift = weights.array("linear.bias", len(layer)) if config.get("bias", bool, True) else 0
        matrix = layer @ matrix
        bias = layer @ bias + shift
    return op.matmul(x, f32(matrix), False, True) + f32([[bias]])


def _listed(path: Path) -> list[tuple[str, str]]:
    """Each module's kind and folder."""
    try:
        modules = json.loads(path.read_bytes()) if path.exists() else []
        return [(module["type"].rpartition(".")[2], str(module.get("path", ""))) for module in modules]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ModelError(f"{path} is not a list of modules ({error}). Copy the model again.") from error


def _kinds(path: Path) -> list[str]:
    return [kind for kind, _ in _listed(path)]


def _modules(path: Path) -> list[str]:
    kinds = _kinds(path)
    if not re.fullmatch("(Transformer )?(Pooling (Dense )*)?(Normalize )?", "".join(f"{kind} " for kind in kinds)):
        known = "Transformer, Pooling, Dense and Normalize, in this order"
        raise ModelError(f"{path} has the modules {', '.join(kinds)}; ovgenai implements {known}.")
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
