"""The cache folder: exported packages, compiled models, and who is using them."""

import json
import os
import secrets
import shutil
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ovgenai.errors import Error, InputError, ModelError
from ovgenai.package.files import replacing
from ovgenai.package.manifest import MANIFEST, Package
from ovgenai.package.staging import abandoned, is_staging, staged_manifest
from ovgenai.settings import Settings

_LINK = ".link"
_LAST_USE = "last"


def cache_folder() -> Path:
    chosen = os.environ.get("OVGENAI_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else user_cache_path("ovgenai", appauthor=False)


def packages_folder() -> Path:
    return cache_folder() / "packages"


def compiled_folder(package: Path | None = None) -> Path:
    """A cached package has its own, which goes when it does."""
    return cache_folder() / "compiled" / (package.name if package and package.parent == packages_folder() else "")


def export_lock(target: Path) -> FileLock:
    return FileLock(f"{target}.lock")


def mark_in_use(target: Path, package: Package) -> Package:
    """Marks a cache entry as in use for as long as `package` lives. The system drops a killed process's lock."""
    with suppress(OSError):  # a read-only cache
        folder = _uses(target)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"{secrets.token_hex(8)}.lock", thread_local=False)
        lock.acquire()
        (folder / _LAST_USE).touch()
        weakref.finalize(package, _end_use, lock, os.getpid())
    return package


def _end_use(lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            lock.release()
            Path(lock.lock_file).unlink(missing_ok=True)
            Path(lock.lock_file).with_name(_LAST_USE).touch()


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _uses(target: Path) -> Path:
    return target.parent.with_name("uses") / target.name


def link(target: Path, package: Package, source: Mapping[str, str]) -> None:
    """Record a model that came exported, and stays where it is."""
    with replacing(target.with_suffix(_LINK)) as file:
        file.write(json.dumps({**package.manifest.values, "source": source, "folder": str(package.folder)}).encode())


@dataclass(frozen=True)
class Entry:
    """A model that has been pulled or run, or what a killed export left of one."""

    target: Path
    package: Package
    """The entry's package, unchecked. Its manifest is empty where that cannot be read."""

    @classmethod
    def all(cls) -> list[Self]:
        paths = (path for path in packages_folder().glob("*") if not path.name.startswith("."))
        targets = sorted(
            {path.with_name(path.name.removesuffix(_LINK)) for path in paths if path.is_dir() or path.suffix == _LINK}
        )
        targets += abandoned(packages_folder())
        return sorted(map(cls.at, targets), key=lambda entry: entry.id.casefold())

    @classmethod
    def at(cls, target: Path) -> Self:
        if is_staging(target):
            return cls(target, Package(target, staged_manifest(target)))
        try:
            manifest = Settings.read(target / MANIFEST if target.is_dir() else target.with_suffix(_LINK))
            package = Package(target if target.is_dir() else Path(manifest.get("folder", str)), manifest)
            _ = package.task, package.components, package.files, manifest.get("family", str)
            manifest.section("source").get("model", str)
        except ModelError:
            package = Package(target, Settings({}, str(target)))
        return cls(target, package)

    @property
    def is_whole(self) -> bool:
        return "files" in self.package.manifest and self.package.folder.is_dir()

    @property
    def is_unfinished(self) -> bool:
        return is_staging(self.target)

    @property
    def is_link(self) -> bool:
        return self.package.folder != self.target

    @property
    def source(self) -> Settings:
        return self.package.manifest.section("source")

    @property
    def id(self) -> str:
        """The model's id, as it is typed."""
        name = self.source.get("model", str, self.target.name)
        ref = self.source.get("ref", str, "")
        return f"{name}@{ref}" if ref else name

    @property
    def revision(self) -> str:
        return self.source.get("revision", str, "")

    @property
    def weights(self) -> str:
        components = self.package.manifest.section("components")
        formats = [components.section(name).get("weights", str, "").partition(" ")[0] for name in components.values]
        return next((kind for kind in ("int4", "int8", "f16", "f32") if kind in formats), "")

    @property
    def size(self) -> int:
        """The bytes that removing the entry frees."""
        return sum(map(folder_size, (self.target, compiled_folder(self.target))))

    @property
    def last_use(self) -> float:
        paths = (_uses(self.target) / _LAST_USE, self.target, self.target.with_suffix(_LINK))
        return next((path.stat().st_mtime for path in paths if path.exists()), 0.0)

    @property
    def is_in_use(self) -> bool:
        return self.is_exporting or any(map(_is_held, _uses(self.target).glob("*.lock")))

    @property
    def is_exporting(self) -> bool:
        return _is_held(Path(export_lock(self.target).lock_file))

    def check_unused(self) -> None:
        if self.is_in_use:
            raise InputError(f"{self.id} is in use, so it stays. Stop the program that has it loaded, and try again.")

    def remove(self) -> None:
        """The manifest goes first, so that no process opens what is left."""
        self.check_unused()
        try:
            with export_lock(self.target):
                self.target.with_suffix(_LINK).unlink(missing_ok=True)
                if self.target.is_symlink():
                    self.target.unlink()
                (self.target / MANIFEST).unlink(missing_ok=True)
                for folder in filter(Path.exists, (self.target, compiled_folder(self.target), _uses(self.target))):
                    shutil.rmtree(folder)
            Path(export_lock(self.target).lock_file).unlink(missing_ok=True)
            if not self.all() and not compiled_folder().is_symlink():  # those that no package claims
                shutil.rmtree(compiled_folder(), ignore_errors=True)
        except OSError as error:
            raise Error(f"Cannot remove {self.target}: {error.strerror or error}. Check its permissions.") from error


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
