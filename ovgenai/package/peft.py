"""Reads a LoRA adapter as PEFT saves it, for merging at export and for switching at run time."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.package.tensors import TensorFiles
from ovgenai.settings import Settings

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
HEAD = "lm_head"

_WRAPPERS = re.compile(r"^((base_model|model|language_model|text_model|transformer|visual)\.)+")
_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.default)?(?:\.weight)?")
_COPY = re.compile(r"\.(base_layer|original_module|modules_to_save)(?:\.default)?(?=\.|$)")
_NOT_IMPLEMENTED = (
    *("alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "lora_bias", "megatron_config"),
    *("monteclora_config", "target_parameters", "trainable_token_indices", "use_bdlora", "use_qalora"),
)
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
"""The ways to start a LoRA that leave the base alone.

PiSSA, OLoRA, LoftQ and their like also change the base's weights, which the adapter does not hold.
"""
_MERGE_IN_PEFT = "Merge it with PEFT's merge_and_unload, and export the result"
_MERGE = "which cannot be switched at run time. Merge the adapter with `ovgenai export --adapter`"
_NO_PICKLES = "An adapter must be safetensors: save it with safe_serialization=True."


def plain_name(name: str) -> str:
    """A module's or tensor's name without the outer modules, which differ between releases of transformers."""
    return _WRAPPERS.sub("", name)


@dataclass(frozen=True, eq=False)
class Lora:
    """One module's update, which is `scale * b @ a`. A convolution's kernel is flattened."""

    tensor: str
    """The name of `a` in the file."""
    a: np.ndarray
    """`[rank, inputs]`"""
    b: np.ndarray
    """`[outputs, rank]`"""
    scale: float
    is_embedding: bool = False
    magnitude: np.ndarray | None = None
    """DoRA's length of each output's weights."""


class Loras:
    """An adapter's updates, by the plain names of their modules."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.loras: dict[str, Lora] = {}
        self.scale = 1.0
        """The scale of the modules that no pattern names."""

    def error(self, tensor: str, problem: str) -> ModelError:
        return ModelError(f"{self.origin}: tensor {tensor} {problem}.")

    def unmatched(self, tensor: str) -> ModelError:
        return self.error(tensor, "matches nothing in the model. Use the base model that the adapter was trained on")

    def check_fits(self, lora: Lora, outputs: int, inputs: int) -> None:
        if (len(lora.b), lora.a.shape[1]) != (outputs, inputs):
            raise self.error(
                lora.tensor,
                f"is for a layer of {lora.a.shape[1]} inputs and {len(lora.b)} outputs, but the model's has {inputs} "
                f"and {outputs}. Use the base model that the adapter was trained on",
            )


class PeftAdapter(Loras):
    """`path` is a folder, or a bare safetensors file, whose scale is 1. Tensors and modules go by their plain names."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.config = _read_config(path) if path.is_dir() else None
        self.scale = _scale(self.config, self.config.count("r", 8), "") if self.config else 1.0
        self.file = TensorFiles([_weight_file(path)])
        self.saved: dict[str, str] = {}
        """The file's names of whole tensors that take the place of the base's."""
        self.saved_base: dict[str, str] = {}
        """The names of the base's own tensors as they were in training. A tied head shares these."""
        factors: dict[str, dict[str, str]] = {}
        for name in self.file:
            if match := _FACTOR.fullmatch(name):
                factors.setdefault(match[1], {})[match[2]] = name
            elif "lora_" in name:
                raise self.error(name, f"is of a kind that ovgenai does not implement. {_MERGE_IN_PEFT}")
            else:
                copy = _COPY.search(name)
                of_base = copy and copy[1] != "modules_to_save"
                (self.saved_base if of_base else self.saved)[plain_name(_COPY.sub("", name))] = name
        for module, names in factors.items():
            lora = self._lora(module, names)
            other = self.loras.setdefault(plain_name(module), lora)
            if other is not lora:
                raise self.error(lora.tensor, f"is for the same module as {other.tensor}. Save the adapter again")
        if not self.loras:
            raise ModelError(f"{path} has no lora_A or lora_B tensors. Give a LoRA adapter that PEFT saved.")

    def check_switchable(self) -> None:
        for module, lora in self.loras.items():
            if lora.is_embedding or module == HEAD:
                raise self.error(lora.tensor, f"adapts an embedding or the output head, {_MERGE}")
            if lora.magnitude is not None:
                raise self.error(lora.tensor, f"is DoRA, {_MERGE}")
        for name in (self.saved | self.saved_base).values():
            raise self.error(name, f"replaces a whole tensor, {_MERGE}")

    def _lora(self, module: str, names: dict[str, str]) -> Lora:
        is_embedding = "embedding_A" in names
        pair = ("embedding_A", "embedding_B") if is_embedding else ("A", "B")
        if names.keys() - {"magnitude_vector"} != set(pair):
            raise self.error(min(names.values()), "is not one of a pair of A and B. Save the adapter again")
        (a, b) = (self._matrix(names[factor]) for factor in pair)
        tensor = names[pair[0]]
        if b.shape[1] != len(a):
            raise self.error(names[pair[1]], f"has the rank {b.shape[1]}, but its A has {len(a)}. Save it again")
        magnitude = self._matrix(names["magnitude_vector"]).ravel() if "magnitude_vector" in names else None
        if magnitude is not None and len(magnitude) != len(b):
            raise self.error(names["magnitude_vector"], f"has {len(magnitude)} values, not {len(b)}. Save it again")
        if magnitude is not None and is_embedding:
            raise self.error(tensor, f"is DoRA on an embedding, which ovgenai does not implement. {_MERGE_IN_PEFT}")
        scale = 1.0
        if config := self.config:
            module = module.removeprefix("base_model.model.")
            rank = int(_by_pattern(config, "rank_pattern", module, config.count("r", 8)))
            if rank != len(a):
                raise self.error(tensor, f"has the rank {len(a)}, but {ADAPTER_CONFIG} says {rank}. Save both again")
            scale = _scale(config, rank, module)
        return Lora(tensor, a, b, scale, is_embedding, magnitude)

    def _matrix(self, name: str) -> np.ndarray:
        values = np.atleast_1d(self.file.read(name))
        if not values.size or not np.isfinite(values).all():
            raise self.error(name, "is empty, or has values that are not finite. Use another training checkpoint")
        return values.reshape(len(values), -1)


def _weight_file(path: Path) -> Path:
    if not path.exists():
        raise ModelError(f"The adapter {path} does not exist. Give PEFT's folder, or its {ADAPTER_WEIGHTS}.")
    if path.is_dir() and not (path / ADAPTER_WEIGHTS).exists():
        raise ModelError(f"{path} has no {ADAPTER_WEIGHTS}. Is it in adapter_model.bin? {_NO_PICKLES}")
    if path.is_file() and path.suffix in (".bin", ".pt", ".pth", ".ckpt"):
        raise ModelError(f"{path} is a pickle. {_NO_PICKLES}")
    return path / ADAPTER_WEIGHTS if path.is_dir() else path


def _read_config(folder: Path) -> Settings:
    config = Settings.read(folder / ADAPTER_CONFIG)
    config.choice("peft_type", "LORA")
    for key in _NOT_IMPLEMENTED:
        if config.values.get(key):
            raise config.error(key, f"is set, which ovgenai does not implement. {_MERGE_IN_PEFT}")
    if "init_lora_weights" in config and (start := config.values["init_lora_weights"]) not in _PLAIN_STARTS:
        raise config.error("init_lora_weights", f"is {start!r}, which may have changed the base. {_MERGE_IN_PEFT}")
    return config


def _scale(config: Settings, rank: int, module: str) -> float:
    alpha = _by_pattern(config, "alpha_pattern", module, config.get("lora_alpha", float, 8.0))
    return alpha / (math.sqrt(rank) if config.get("use_rslora", bool, False) else rank)


def _by_pattern(config: Settings, key: str, module: str, default: float) -> float:
    """The value of the first pattern that matches the end of the module's name."""
    patterns = config.section(key)
    for pattern in patterns.values:
        try:
            if module and re.fullmatch(rf"(.*\.)?({pattern})", module):
                return patterns.get(pattern, float)
        except re.error as error:
            raise patterns.error(pattern, f"is not a regular expression ({error})") from error
    return default
