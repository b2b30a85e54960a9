"""What exporting a model would take, and whether it can succeed, told before its weights are downloaded."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ovgenai import machine
from ovgenai.errors import DiskError, InputError, ModelError
from ovgenai.export.checkpoints import hub
from ovgenai.export.checkpoints.fine_tune import Parts
from ovgenai.export.checkpoints.gguf import folder as gguf
from ovgenai.export.checkpoints.quantised import read_quantisation
from ovgenai.export.checkpoints.source import CheckpointInfo, Source, is_exported
from ovgenai.export.frontends.native import check_options
from ovgenai.export.frontends.optimum import check_traceable
from ovgenai.export.options import ExportOptions
from ovgenai.export.tokenizer import FROM_BASE, check_has_tokenizer
from ovgenai.families.base import ModelSpec
from ovgenai.families.registry import FAMILIES, VISION_FAMILIES, family_name, read_spec
from ovgenai.families.scoring.heads import HEAD_FILES, HEAD_SETTINGS
from ovgenai.graphs.invented import HollowWeights, InventedTensors, ones
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.package.peft import ADAPTER_WEIGHTS
from ovgenai.settings import Settings

_BYTES = {"f32": 4, "f16": 2, "auto": 1.05, "int8": 1.05, "int4": 0.7}
"""The bytes of a parameter, with its share of the scales. At int4 the embeddings and the encoders stay int8."""
_MXFP4_AS_INT8 = 1.7
_FLOAT_GGUF = re.compile(r"fp?(16|32)(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
_SURELY = 0.7
"""No package is smaller than this share of its estimate."""


@dataclass(frozen=True)
class ExportEstimate:
    family: str | None
    """The model's family, or None where only the weights tell it."""
    refusal: InputError | None
    download: int
    """The bytes that are not here yet."""
    package: int
    """An estimate of its bytes; 0 where the hub does not answer."""
    is_exported: bool
    spec: ModelSpec | None = None
    """What the native front end will build, where the small files tell."""

    @classmethod
    def of(cls, checkpoint: CheckpointInfo, options: ExportOptions, *, is_thorough: bool = False) -> Self:
        """Before a download, or if `is_thorough`, the graphs are built too, on hollow weights."""
        config = (
            Settings.read(checkpoint.folder / "config.json", optional=True) if checkpoint.folder else Settings({}, "")
        )
        size = sum(checkpoint.files.values())
        family = family_name(config) if "model_type" in config else None
        if any(name.startswith("openvino_") for name in checkpoint.files) or (
            checkpoint.folder and is_exported(checkpoint.folder)
        ):
            return cls(family, None, checkpoint.missing, size, True)
        if floats := next(filter(None, map(_FLOAT_GGUF.search, checkpoint.files)), None):
            package = round(size / (int(floats[1]) / 8) * _BYTES[options.weights])
        elif any(name.endswith(".gguf") for name in checkpoint.files) or "quantization_config" in config:
            is_widened = config.section("quantization_config").values.get("quant_method") == "mxfp4"
            package = round(size * _MXFP4_AS_INT8) if is_widened and options.weights != "int4" else size
        else:
            package = round((checkpoint.parameters or size / _stored_bytes(config)) * _BYTES[options.weights])
        has_heads = any(Path(name).match(pattern) for name in checkpoint.files for pattern in HEAD_FILES)
        refusal = None
        spec = None
        is_adapter = set(checkpoint.files) == {ADAPTER_WEIGHTS}  # its base has the config that counts
        try:
            if checkpoint.folder and config.values and not (has_heads or is_adapter):
                spec = _checked_spec(checkpoint.folder, config, options, builds=is_thorough or checkpoint.missing > 0)
            elif checkpoint.gguf_architecture:
                gguf.model_type(Settings({"general.architecture": checkpoint.gguf_architecture}, "The GGUF file"))
        except InputError as error:
            refusal = error
        return cls(family, refusal, checkpoint.missing, package, False, spec)

    @property
    def memory(self) -> int:
        return machine.memory_to_run(self.package)

    def check(self, model: str, target: Path) -> None:
        if self.refusal:
            raise self.refusal
        downloads = hub.downloads_folder()
        written = 0 if self.is_exported else self.package
        needs = {downloads: self.download, target: written}
        if machine.share_a_disk(downloads, target):
            needs = {target: self.download + written}
        for folder, size in needs.items():
            free = machine.free_disk(folder)
            if free < size - (1 - _SURELY) * written * (folder == target):
                raise DiskError(
                    f"{model} needs about {machine.amount(size)} of disk for {folder}, but {machine.amount(free)} is "
                    "free. Make room with `ovgenai rm`, or point OVGENAI_CACHE and HF_HOME at another disk."
                )


def _stored_bytes(config: Settings) -> int:
    parts = (config.values, config.section("text_config").values)
    return 2 if any("16" in str(part.get("dtype") or part.get("torch_dtype")) for part in parts) else 4


def _checked_spec(folder: Path, config: Settings, options: ExportOptions, *, builds: bool) -> ModelSpec | None:
    """Raises what the export would raise, but for what only the weights can show."""
    if options.frontend == "native":
        config.choice("model_type", *FAMILIES)
    read_quantisation(config)
    if options.frontend == "optimum" or config.get("model_type", str) not in FAMILIES:
        check_traceable(config, options)
        return None
    if options.base or options.adapter:  # they may bring files that this folder lacks
        return None
    with Parts(Source(str(folder), folder, "")).gathered() as files:
        check_complete(files, config)
        spec = read_spec(files)
        check_options(spec, options)
        for component in spec.components if builds else ():
            spec.graph(component, HollowWeights(InventedTensors(ones), WeightFormat("f32")))
    return spec


def check_complete(files: Path, config: Settings) -> None:
    """Refuses a checkpoint that lacks files, since training scripts often save the weights alone."""
    check_has_tokenizer(files)
    has_own_file = (files / "preprocessor_config.json").exists()
    has_processor = has_own_file or "image_processor" in Settings.read(files / "processor_config.json", optional=True)
    if family_name(config) in VISION_FAMILIES and not (has_processor or (files / HEAD_SETTINGS).exists()):
        raise ModelError(f"{files} has no preprocessor_config.json. {FROM_BASE}")
