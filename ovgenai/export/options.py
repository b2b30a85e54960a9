"""Export options: weight format, calibration, adapter, stages and front end."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ovgenai.errors import InputError, ModelError, check_choice, check_count
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.package.manifest import BACKBONE, CROSS_DECODER, DECODER, HEADS, PREDICTOR, TEXT_DECODER

WEIGHTS = ("auto", "f32", "f16", "int8", "int4")
FRONTENDS = ("auto", "native", "optimum")
_MODEL_OPTIONS = ("adapter", "base")
FOLDER_OPTIONS = (*_MODEL_OPTIONS, "calibrate")
_HUB_ID = re.compile(
    r"((\w[\w.-]*/)?\w[\w.-]*(?<!\.gguf)|\w[\w.-]*/\w[\w.-]*:\w[\w.-]*)(@\w[\w.+-]*(/\w[\w.+-]*)*)?", re.ASCII
)
"""A hub id. After a colon comes which of its GGUF files to take, and after an @ its revision."""


def split_revision(model: str) -> tuple[str, str | None]:
    """Splits a hub id into its name and its revision, if it has one."""
    name, _, revision = model.partition("@")
    return name, revision or None


def with_revision(model: str, revision: object) -> str:
    if revision is None:
        return model
    if local_folder(model) or split_revision(model)[1]:
        raise InputError(f"revision is for a hub id that names none, not for {model}. Leave it out.")
    if not (isinstance(revision, str) and _HUB_ID.fullmatch(f"{model}@{revision}")):
        raise InputError(f"revision is {revision!r}; give a branch, a tag or a commit.")
    return f"{model}@{revision}"


def local_folder(model: str) -> Path | None:
    """The folder or GGUF file that `model` names, or None where it is a hub id."""
    path = Path(model).expanduser()
    if model and path.is_dir():
        return path.resolve()
    if path.is_file():
        if path.suffix.lower() == ".gguf":
            return path.parent.resolve() / path.name  # in the hub's cache it is a link to a file without an ending
        raise ModelError(f"{model} is a file. Give the model's folder, a .gguf file, or a hub id such as owner/name.")
    if not _HUB_ID.fullmatch(model):
        kind = "file" if model.endswith(".gguf") else "folder"
        raise ModelError(f"The {kind} {model!r} does not exist. Give a model's folder, or a hub id such as owner/name.")
    return None


@dataclass(frozen=True)
class ExportOptions:
    weights: str = "auto"
    group_size: int = 128
    symmetric: bool = False
    frontend: str = "auto"
    stages: int = 1
    adapter: str | None = None
    """A PEFT LoRA adapter to merge: a folder or a hub id."""
    base: str | None = None
    """Supplies what a fine-tune lacks."""
    calibrate: str | None = None
    """A folder of pictures and text to quantise by."""

    def __post_init__(self) -> None:
        check_choice("weights", self.weights, WEIGHTS)
        check_choice("frontend", self.frontend, FRONTENDS)
        check_choice("symmetric", self.symmetric, (True, False))
        check_count("stages", self.stages)
        check_count("group_size", self.group_size, least=-1)
        if self.group_size != -1 and (self.group_size < 16 or self.group_size % 16):
            raise InputError(f"group_size is {self.group_size}; use a multiple of 16, or -1 for whole rows.")
        for name in _MODEL_OPTIONS:
            value = getattr(self, name)
            if value is not None:
                if not isinstance(value, str | os.PathLike):
                    remedy = "give a folder or a hub id. Adapters for run time go in adapters=AdapterConfig(...)"
                    raise InputError(f"{name} is a {type(value).__name__}; {remedy}.")
                object.__setattr__(self, name, str(local_folder(os.fspath(value)) or value))
        folder = self.calibrate
        if folder is not None:
            if not (isinstance(folder, str | os.PathLike) and folder and Path(folder).expanduser().is_dir()):
                raise InputError(f"calibrate is {str(folder)!r}, which is no folder. Give one with pictures or text.")
            if self.weights in ("f32", "f16"):
                raise InputError(f"calibrate guides quantising, but weights is {self.weights}. Use auto, int8 or int4.")
            object.__setattr__(self, "calibrate", str(Path(folder).expanduser().resolve()))

    def format_of(self, component: str) -> WeightFormat:
        """A component's weight format.

        Only the decoder's layers go down to int4: the other parts gain no speed from it, and lose accuracy.
        """
        if component == HEADS:
            return WeightFormat("f32")
        if self.weights == "auto" or (
            self.weights == "int4" and component not in (DECODER, TEXT_DECODER, CROSS_DECODER, PREDICTOR, BACKBONE)
        ):
            return WeightFormat("int8", may_widen=self.weights == "auto")
        return WeightFormat(self.weights, self.group_size, self.symmetric)
