"""Exports on request, and on a checkpoint's first use."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock

from ovgenai._version import __version__
from ovgenai.errors import Error, InputError, ModelError, unknown_option
from ovgenai.export.options import ExportOptions
from ovgenai.export.source import downloaded_revision, find_source, folder_stamp, local_folder
from ovgenai.package.cache import cache_folder
from ovgenai.package.manifest import DECODER, MANIFEST, TEXT_DECODER, UNFINISHED, Package, graph_path
from ovgenai.package.staging import check_target
from ovgenai.runtime.optimum_folder import OptimumFolder
from ovgenai.runtime.smoke import smoke_run

Model: TypeAlias = str | os.PathLike[str]
"""A hub id, a checkpoint's folder or a package."""

EXPORT_OPTIONS = tuple(option.name for option in fields(ExportOptions))


def export_model(model: Model, output: Model, *, progress: bool = True, **options: Any) -> Path:
    """Compile a checkpoint into a package at `output`, and return that path.

    `weights` is "auto", "f32", "f16", "int8" or "int4"; `group_size` is for int4.
    """
    for name in options.keys() - EXPORT_OPTIONS:
        raise unknown_option(name, EXPORT_OPTIONS)
    target = Path(output).expanduser()
    _export(os.fspath(model), target, ExportOptions(**options), progress)
    return target


def open_package(model: Model, options: dict[str, Any], *, precision: str = "auto", progress: bool = True) -> Package:
    """The package that `model` is, or the cached one that is made from it with the export `options`."""
    name = os.fspath(model)
    folder = local_folder(name)
    if folder and _is_package(folder):
        package = Package.open(folder)
        made_with = package.manifest.section("options").values
        for option, value in options.items():
            if value not in ("auto", made_with.get(option)):
                raise InputError(
                    f"{name} is already exported, so {option}={value!r} cannot apply. Give its checkpoint."
                )
        return package
    if folder and _is_optimum_folder(folder):
        return _open_optimum_folder(name, folder, options)
    if precision == "f32" and options.get("weights", "auto") == "auto":
        options = options | {"weights": "f32"}
    return _cached_export(str(folder or name), folder, ExportOptions(**options), progress)


def _is_package(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / UNFINISHED).exists()


def _is_optimum_folder(folder: Path) -> bool:
    return any(graph_path(folder, name).exists() for name in (TEXT_DECODER, DECODER))


def _open_optimum_folder(name: str, folder: Path, options: dict[str, Any]) -> Package:
    if given := [option for option, value in options.items() if value != "auto"]:
        raise InputError(f"{name} is already exported, so {given[0]} cannot apply. Give its checkpoint.")
    return OptimumFolder.wrap(folder)


def _export(model: str, target: Path, options: ExportOptions, progress: bool) -> None:
    from ovgenai.export.exporter import export  # a machine that only runs packages need not have its libraries

    check_target(target)
    source = find_source(model)
    if _is_package(source.folder):
        raise InputError(f"{model} is already a package. Copy it, or export from its checkpoint.")
    export(source, target, options, smoke_run, progress=progress)


def _cached_export(model: str, folder: Path | None, options: ExportOptions, progress: bool) -> Package:
    key = hashlib.sha256(ascii((model, options)).encode()).hexdigest()[:12]
    target = cache_folder() / "packages" / f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(model).name)[:40]}-{key}"

    def current() -> Package | None:
        revision = folder_stamp(folder) if folder else downloaded_revision(model)
        with suppress(ModelError):  # missing or damaged: made anew
            package = Package.open(target)
            made_from = package.manifest.section("source").get("revision", str)
            if revision in (None, made_from) and package.manifest.section("tools").get("ovgenai", str) == __version__:
                return package
        return None

    if package := current():
        return package
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if package := current():  # another process was quicker
                return package
            _discard_unreadable(target)
            _export(model, target, options, progress)
    except OSError as error:
        raise Error(f"Cannot write to the cache {target.parent}: {error.strerror}. Set OVGENAI_CACHE.") from error
    return Package.describe(target)


def _discard_unreadable(target: Path) -> None:
    """An export replaces only what it can tell is a package, but everything in the cache is ours."""
    try:
        check_target(target)
    except InputError:
        shutil.rmtree(target)
