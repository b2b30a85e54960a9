"""`export_model`, and the cache of packages that are exported on a checkpoint's first use."""

import hashlib
import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from filelock import Timeout

from ovgenai._version import __version__
from ovgenai.errors import Error, InputError, ModelError, unknown_option
from ovgenai.export.calibration.data import VISUAL_TOKENS, CalibrationData, Sample
from ovgenai.export.checkpoints.source import (
    CheckpointInfo,
    Source,
    folder_stamp,
    is_exported,
    is_package,
    is_unchanged,
    look_up,
)
from ovgenai.export.options import FOLDER_OPTIONS, ExportOptions, local_folder, with_revision
from ovgenai.export.termination import unwinding_on_sigterm
from ovgenai.package import cache
from ovgenai.package.bundles import installed_model
from ovgenai.package.manifest import GRAPH_REVISION, Package
from ovgenai.package.staging import check_not_in_use, check_target
from ovgenai.pipelines.repairing import repaired
from ovgenai.pipelines.tasks import may_fuse, smoke_run
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.packages.optimum_folder import OptimumFolder
from ovgenai.runtime.request.cancellation import CancelEvent
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, Part
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_encoding import PromptEncoder
from ovgenai.runtime.tasks.generation.prompt_planning import plan_prompt
from ovgenai.settings import Settings

_TEXT_TOKENS = 256
_QUESTIONS = (
    "Describe this picture in detail.",
    "What text can you read here?",
    "How many objects are there, and what colours do they have?",
    "Is anything unusual in this image? Answer yes or no, and say why.",
)


def calibration_prompts(package: Package, data: CalibrationData) -> list[Sample]:
    """Each picture is asked about with a passage. The passages that are left over stand alone."""
    model = GenerationModel(package, LoadOptions(precision="f32", preprocess="host"))
    tokenizer = model.tokenizer.text
    embed = model.engine.embed
    room = package.decoder.context_length // 3
    config = GenerationConfig(max_visual_tokens=min(VISUAL_TOKENS, room))
    metrics = PerfMetrics()

    def shortened(text: str) -> str:
        ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False)
        limit = min(_TEXT_TOKENS, room)
        return text if len(ids) <= limit else tokenizer.decode(ids[:limit].tolist())

    def sample(*parts: Part) -> Sample:
        conversation = Conversation([Message("user", list(parts))], is_raw=not model.tokenizer.templates)
        encoding = PromptEncoder(model, {}, metrics).encode(plan_prompt(model, conversation, config, metrics))
        prompt = model.scheduler.submit(encoding, CancelEvent()).result()
        embeddings = None
        if embed:
            embeddings = embed(np.maximum(prompt.keys, 0))
            prompt.merge(embeddings, 0)
        return Sample(prompt.keys, prompt.positions, embeddings)

    texts = list(map(shortened, data.passages))
    pictures = [Attachment([picture], config) for picture in data.pictures] if model.modalities else []
    return [*map(sample, pictures, cycle(texts or _QUESTIONS)), *map(sample, texts[len(pictures) :])]


if TYPE_CHECKING:
    from ovgenai.export.forecast import ExportEstimate

Model: TypeAlias = str | os.PathLike[str]
"""A hub id, a checkpoint's folder or a package."""

EXPORT_OPTIONS = (*(option.name for option in fields(ExportOptions)), "revision")
_log = logging.getLogger(__name__)


def export_model(model: Model, output: Model, *, progress: bool = True, **options: Any) -> Path:
    """Compile a checkpoint into a package at `output`, and return that path.

    `weights` is "auto", "f32", "f16", "int8" or "int4"; `group_size` is for int4. `adapter` is a LoRA adapter to
    merge, and `base` the model that supplies what a fine-tune lacks. `calibrate` is a folder of pictures and text to
    quantise by. `revision` is a branch, a tag or a commit on the hub.
    """
    for name in options.keys() - EXPORT_OPTIONS:
        raise unknown_option(name, EXPORT_OPTIONS)
    target = Path(output).expanduser()
    name = with_revision(os.fspath(model), options.pop("revision", None))
    settled = ExportOptions(**options)
    check_target(target)
    check_not_in_use(target)
    data = _calibration_data(settled)
    checkpoint, forecast = forecast_of(name, settled)
    if forecast.is_exported:
        kind = "a package" if checkpoint.folder and is_package(checkpoint.folder) else "an optimum-cli folder"
        raise InputError(f"{model} is already exported: it is {kind}. Run it as it is, or export its checkpoint.")
    forecast.check(name, target)
    _export(checkpoint.fetch(), target, settled, data, progress)
    return target


@dataclass(frozen=True)
class CachedModel:
    """A model with its export options, and its place in the cache."""

    name: str
    given: dict[str, Any]
    options: ExportOptions
    folder: Path | None
    """The model's local folder, or None for a hub id."""
    is_for_npu: bool = False

    @classmethod
    def of(cls, model: Model, options: dict[str, Any], precision: str = "auto", is_for_npu: bool = False) -> Self:
        given = {name: value for name, value in options.items() if value is not None or name not in FOLDER_OPTIONS}
        name = with_revision(os.fspath(installed_model(os.fspath(model)) or model), given.pop("revision", None))
        chosen = dict(given)
        if given.get("weights", "auto") == "auto" and precision == "f32" and "calibrate" not in given:
            chosen["weights"] = "f32"
        elif is_for_npu and given.get("weights", "auto") in ("auto", "int4"):
            chosen = npu.EXPORT_OPTIONS | given | {"weights": "int4"}
        return cls(name, given, ExportOptions(**chosen), local_folder(name), is_for_npu)

    @property
    def target(self) -> Path:
        return _cache_entry(str(self.folder or self.name), self.options)

    def current(self) -> Package | None:
        """The model's package, or None where it takes a download or an export."""
        if self.folder and is_exported(self.folder):
            return _open_exported(self.name, self.folder, self.given)
        entry = cache.Entry.at(self.target)
        if entry.is_link and entry.is_whole and is_unchanged(entry.source):
            return cache.mark_in_use(self.target, _open_exported(self.name, entry.package.folder, self.given))
        package = _current(self.target)
        return package and cache.mark_in_use(self.target, package)

    def fetch(self, progress: bool, commit: str | None = None) -> Package:
        """A cached package of another `commit` is replaced."""
        data = _calibration_data(self.options)
        target = self.target
        checkpoint, forecast = forecast_of(self.name, self.options)
        forecast.check(self.name, target)
        if self.is_for_npu and (spec := forecast.spec):
            npu.check_model(spec.task, spec.decoder_config, spec.modes)
        with _exclusive(target, self.name, progress):
            package = _current(target)  # another process may have been quicker
            if not package or commit not in (None, cache.Entry.at(target).revision):
                source = checkpoint.fetch()
                if is_exported(source.folder):
                    package = _open_exported(self.name, source.folder, self.given)
                    cache.link(target, package, source.record)
                else:
                    _discard_unreadable(target)
                    _export(source, target, self.options, data, progress)
                    shutil.rmtree(cache.compiled_folder(target), ignore_errors=True)
                    package = Package.describe(target)
            return cache.mark_in_use(target, package)

    def open(self, progress: bool) -> Package:
        """The current package. If it cannot be made, one of another ovgenai or of an earlier hub commit serves."""
        if package := self.current():
            return package
        try:
            return self.fetch(progress)
        except Error as error:
            package = _stand_in(self.target)
            if not package:
                raise
            warnings.warn(f"{self.name} runs as it was exported earlier. {error}", stacklevel=2)
            return cache.mark_in_use(self.target, repaired(package))


def open_package(
    model: Model, options: dict[str, Any], *, precision: str = "auto", progress: bool = True, is_for_npu: bool = False
) -> Package:
    """The package that `model` is, or the cached one that is made from it with the export `options`."""
    return CachedModel.of(model, options, precision, is_for_npu).open(progress)


def open_entry(entry: cache.Entry) -> Package:
    """Opens a cache entry as it is. Nothing is downloaded or exported."""
    if not entry.is_link and (reason := _why_code_differs(entry.package)):
        warnings.warn(f"`ovgenai pull {entry.id}` would export that model again: {reason}", stacklevel=2)
    return cache.mark_in_use(entry.target, _open_exported(entry.id, entry.package.folder, {}))


def forecast_of(
    model: str, options: ExportOptions, *, is_thorough: bool = False
) -> tuple[CheckpointInfo, "ExportEstimate"]:
    """A machine that only runs packages lacks the exporter's libraries, and learns that before it asks the hub."""
    from ovgenai.export.forecast import ExportEstimate

    checkpoint = look_up(model)
    return checkpoint, ExportEstimate.of(checkpoint, options, is_thorough=is_thorough)


def _open_exported(name: str, folder: Path, options: dict[str, Any]) -> Package:
    if not is_package(folder):
        return _open_optimum_folder(name, folder, options)
    package = repaired(Package.open(folder))
    made_with = package.manifest.section("options").values
    for option, value in options.items():
        if value not in ("auto", made_with.get(option)):
            raise InputError(f"{name} is already exported, so {option}={value!r} cannot apply. Give its checkpoint.")
    return package


def _open_optimum_folder(name: str, folder: Path, options: dict[str, Any]) -> Package:
    if given := [option for option, value in options.items() if value != "auto"]:
        raise InputError(f"{name} is already exported, so {given[0]} cannot apply. Give its checkpoint.")
    return OptimumFolder.wrap(folder)


def _calibration_data(options: ExportOptions) -> CalibrationData | None:
    return CalibrationData.read(Path(options.calibrate)) if options.calibrate else None


def _export(source: Source, target: Path, options: ExportOptions, data: CalibrationData | None, progress: bool) -> None:
    # A machine that only runs packages need not have their libraries.
    from ovgenai.export.checkpoints.foreign import as_checkpoint
    from ovgenai.export.exporter import export

    with unwinding_on_sigterm(), as_checkpoint(source.folder) as folder:
        export(replace(source, folder=folder), target, options, data, smoke_run, calibration_prompts, progress)
    if may_fuse(Package.describe(target)):
        library.prepare()


def _cache_entry(model: str, options: ExportOptions) -> Path:
    key = hashlib.sha256(ascii((model, options)).encode()).hexdigest()[:12]
    return cache.packages_folder() / f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(model).name)[:40]}-{key}"


def _current(target: Path) -> Package | None:
    """The cached package, unless it is missing or has to be made again."""
    try:
        package = Package.open(target)
        reason = _why_source_differs(package) or _why_code_differs(package)
        if not reason:
            return package
    except (ModelError, OSError) as error:
        reason = str(error)
    if os.path.exists(target):
        _log.info("The cached export %s is made again: %s", target, reason)
    return None


def _stand_in(target: Path) -> Package | None:
    """The cached package, unless it is missing, damaged or of a local folder that has changed.

    A hub's branch may have moved: an update that fails has already downloaded the new commit's small files.
    """
    try:
        package = Package.open(target)
        return None if _why_source_differs(package, only_local=True) else package
    except (ModelError, OSError):
        return None


def _why_source_differs(package: Package, *, only_local: bool = False) -> str | None:
    data = package.manifest.section("options").get("calibrate", str, "")
    if data and folder_stamp(Path(data)) != package.manifest.section("calibration").get("revision", str):
        return "its calibration data has changed."
    source = package.manifest.section("source")
    records = [source, *(Settings(record, source.origin) for record in source.get("with", list, []))]
    if only_local:
        records = [record for record in records if local_folder(record.get("model", str))]
    if not all(map(is_unchanged, records)):
        return "the model, its adapter or its base has changed."
    return None


def _why_code_differs(package: Package) -> str | None:
    if package.graph_revision != GRAPH_REVISION:
        return f"its graphs are of revision {package.graph_revision}, not {GRAPH_REVISION}."
    made_by = package.manifest.section("tools").get("ovgenai", str)
    return None if made_by == __version__ else f"it is from ovgenai {made_by}."


@contextmanager
def _exclusive(target: Path, name: str, progress: bool) -> Iterator[None]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = cache.export_lock(target)
            held = lock.acquire(blocking=False)
        except Timeout:
            message = f"Waiting for another process, which is exporting {name}."
            print(message, file=sys.stderr, flush=True) if progress else _log.info(message)
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        raise Error(f"Cannot write to the cache {target.parent}: {error.strerror}. Set OVGENAI_CACHE.") from error


def _discard_unreadable(target: Path) -> None:
    """An export replaces only what it can tell is a package, but everything in the cache is ours."""
    try:
        check_target(target)
    except InputError:
        shutil.rmtree(target)
