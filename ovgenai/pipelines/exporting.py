"""`export_model`, and the cache of packages that are exported on a checkpoint's first use."""

import hashlib
import logging
import os
import re
import shutil
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock

from ovgenai._version import __version__
from ovgenai.errors import Error, InputError, ModelError, unknown_option
from ovgenai.export.calibration.data import CalibrationData
from ovgenai.export.checkpoints.source import Source, find_source, folder_stamp, is_exported, is_package, is_unchanged
from ovgenai.export.options import FOLDER_OPTIONS, ExportOptions, local_folder
from ovgenai.package.cache import cache_folder
from ovgenai.package.faults import known_fault, warn_of_fault
from ovgenai.package.manifest import Package
from ovgenai.package.staging import check_target
from ovgenai.pipelines.calibration_prompts import calibration_prompts
from ovgenai.pipelines.tasks import smoke_run
from ovgenai.runtime.packages.optimum_folder import OptimumFolder
from ovgenai.settings import Settings

Model: TypeAlias = str | os.PathLike[str]
"""A hub id, a checkpoint's folder or a package."""

EXPORT_OPTIONS = tuple(option.name for option in fields(ExportOptions))
_log = logging.getLogger(__name__)


def export_model(model: Model, output: Model, *, progress: bool = True, **options: Any) -> Path:
    """Compile a checkpoint into a package at `output`, and return that path.

    `weights` is "auto", "f32", "f16", "int8" or "int4"; `group_size` is for int4. `adapter` is a LoRA adapter to
    merge, and `base` the model that supplies what a fine-tune lacks. `calibrate` is a folder of pictures and text to
    quantise by.
    """
    for name in options.keys() - EXPORT_OPTIONS:
        raise unknown_option(name, EXPORT_OPTIONS)
    target = Path(output).expanduser()
    settled = ExportOptions(**options)
    check_target(target)
    data, source = _calibration_data(settled), find_source(os.fspath(model))
    if is_exported(source.folder):
        kind = "a package" if is_package(source.folder) else "an optimum-cli folder"
        raise InputError(f"{model} is already exported: it is {kind}. Run it as it is, or export its checkpoint.")
    _export(source, target, settled, data, progress)
    return target


def open_package(model: Model, options: dict[str, Any], *, precision: str = "auto", progress: bool = True) -> Package:
    """The package that `model` is, or the cached one that is made from it with the export `options`."""
    name = os.fspath(model)
    folder = local_folder(name)
    options = {option: value for option, value in options.items() if value is not None or option not in FOLDER_OPTIONS}
    if folder and is_exported(folder):
        return _open_exported(name, folder, options)
    exact = precision == "f32" and options.get("weights", "auto") == "auto" and "calibrate" not in options
    settled = ExportOptions(**(options | {"weights": "f32"} if exact else options))
    target = _cache_entry(str(folder or name), settled)
    if package := _current(target):
        return package
    data, source = _calibration_data(settled), find_source(name)
    if is_exported(source.folder):
        return _open_exported(name, source.folder, options)
    return _cached_export(source, target, settled, data, progress)


def _open_exported(name: str, folder: Path, options: dict[str, Any]) -> Package:
    if not is_package(folder):
        return _open_optimum_folder(name, folder, options)
    package = Package.open(folder)
    warn_of_fault(package)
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

    with as_checkpoint(source.folder) as folder:
        export(replace(source, folder=folder), target, options, data, smoke_run, calibration_prompts, progress)


def _cache_entry(model: str, options: ExportOptions) -> Path:
    key = hashlib.sha256(ascii((model, options)).encode()).hexdigest()[:12]
    return cache_folder() / "packages" / f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(model).name)[:40]}-{key}"


def _current(target: Path) -> Package | None:
    """The cached package, unless it is missing or has to be made again."""
    try:
        package = Package.open(target)
        if not (reason := _why_outdated(package)):
            return package
    except (ModelError, OSError) as error:
        reason = str(error)
    if os.path.exists(target):
        _log.info("The cached export %s is made again: %s", target, reason)
    return None


def _why_outdated(package: Package) -> str | None:
    if known_fault(package):
        return "it has a known fault."
    data = package.manifest.section("options").get("calibrate", str, "")
    if data and folder_stamp(Path(data)) != package.manifest.section("calibration").get("revision", str):
        return "its calibration data has changed."
    source = package.manifest.section("source")
    records = [source, *(Settings(record, source.origin) for record in source.get("with", list, []))]
    if not all(map(is_unchanged, records)):
        return "the model, its adapter or its base has changed."
    made_by = package.manifest.section("tools").get("ovgenai", str)
    return None if made_by == __version__ else f"it is from ovgenai {made_by}."


def _cached_export(
    source: Source, target: Path, options: ExportOptions, data: CalibrationData | None, progress: bool
) -> Package:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if package := _current(target):  # another process was quicker
                return package
            _discard_unreadable(target)
            _export(source, target, options, data, progress)
    except OSError as error:
        raise Error(f"Cannot write to the cache {target.parent}: {error.strerror}. Set OVGENAI_CACHE.") from error
    return Package.describe(target)


def _discard_unreadable(target: Path) -> None:
    """An export replaces only what it can tell is a package, but everything in the cache is ours."""
    try:
        check_target(target)
    except InputError:
        shutil.rmtree(target)
