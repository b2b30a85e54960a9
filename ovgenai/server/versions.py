"""What a served model is at one time, and noticing that its package or its adapters have been replaced."""

import shutil
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from blake3 import blake3
from filelock import FileLock, Timeout

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints.source import is_package
from ovgenai.package.cache import Entry, cache_folder, packages_folder
from ovgenai.package.manifest import MANIFEST, Package
from ovgenai.pipelines.exporting import open_entry
from ovgenai.runtime.request.adapters import Adapter, AdapterConfig, InstalledAdapters

_LOCK = "in-use.lock"


class PrivateCopy:
    """A package's files, for as long as this lives. A loaded model maps its weights, and `cp` over them would crash it.

    Windows would not let them be replaced at all.
    """

    def __init__(self, source: Path) -> None:
        home = cache_folder() / ".serving"
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / _LOCK):
            _remove_abandoned(home)
            root = Path(mkdtemp(dir=home))
            lock = FileLock(root / _LOCK, thread_local=False)
            lock.acquire()
        weakref.finalize(self, _remove, root, lock)
        self.folder = root / "package"
        self.folder.mkdir()
        for path in filter(Path.is_file, source.iterdir()):
            shutil.copyfile(path, self.folder / path.name)


def _remove(root: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(root, ignore_errors=True)


def _remove_abandoned(home: Path) -> None:
    """Removes the copies of servers that were killed."""
    for root in filter(Path.is_dir, home.iterdir()):
        with suppress(Timeout, OSError):
            lock = FileLock(root / _LOCK, blocking=False)
            lock.acquire()
            _remove(root, lock)


@dataclass(frozen=True, eq=False)
class Version:
    package: Package | None
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    """By the names that they are served under."""
    copy: PrivateCopy | None = None

    def selection(self, name: str) -> AdapterConfig:
        """The adapter of that name, or none."""
        return AdapterConfig(self.adapters.get(name))

    def fingerprint(self, name: str) -> str | None:
        """Equal where the package, with its editable files, and the adapter of that name are."""
        return self._fingerprints.get(name if name in self.adapters else "")

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        if self.package is None:
            return {}
        whole = self.package.whole_fingerprint()
        parts = {"": ""}
        for name in self.adapters:
            chosen = self.selection(name)
            parts[name] = f"{InstalledAdapters(chosen).fingerprint()} {chosen.get_alpha(self.adapters[name])}"
        return {name: f"fp_{blake3(f'{whole} {part}'.encode()).hexdigest(8)}" for name, part in parts.items()}


class Origin:
    """Where a named model comes from. `open_model` gives the package of a hub id, a checkpoint or a package."""

    def __init__(self, model: str, adapters: Mapping[str, Path], open_model: Callable[[str], Package]) -> None:
        self._model = model
        self._folder = Path(model).expanduser()
        self._is_own = is_package(self._folder)
        """Whether the user keeps the package. The cache replaces its own by renaming, which harms no reader."""
        self._adapters = adapters
        self._open_model = open_model
        self._opened = self._seen = self._stamps()
        self._package_stamp: object = None
        """Of the package that is served."""

    def open(self, earlier: Version | None = None) -> Version:
        """The files as they are now. An `earlier` version's package serves again if only adapters have changed."""
        self._opened = self._stamps()
        adapters = {name: Adapter(path) for name, path in self._adapters.items()}
        if earlier and earlier.package and self._opened[0] == self._package_stamp:
            return Version(earlier.package, adapters, earlier.copy)
        if self._is_own:
            return self._from_copy(adapters)
        if earlier and self._folder.parent == packages_folder():
            return Version(open_entry(Entry.at(self._folder)), adapters)
        package = self._open_model(str(self._folder) if earlier else self._model)
        if not earlier:
            self._folder = package.folder
            self._opened = self._seen = (self._stamps()[0], self._opened[1])
        return Version(package, adapters)

    def accept(self) -> None:
        """The version that was opened last is now served."""
        self._package_stamp = self._opened[0]

    def has_changed(self) -> bool:
        """Whether the files differ from those last opened, and have been at rest since the last call."""
        before = self._seen
        self._seen = self._stamps()
        return before == self._seen != self._opened

    def _from_copy(self, adapters: Mapping[str, Adapter]) -> Version:
        if not is_package(self._folder):
            raise ModelError(f"{self._folder} has no {MANIFEST}. Copy the package again.")
        try:
            copy = PrivateCopy(self._folder)
        except OSError as error:
            warnings.warn(
                f"{self._folder} cannot be copied to {cache_folder()} ({error.strerror}), so it is served from where "
                "it is. Replace it only by renaming.",
                stacklevel=1,
            )
            return Version(self._open_model(str(self._folder)), adapters)
        try:
            return Version(self._open_model(str(copy.folder)), adapters, copy)
        except ModelError as error:
            raise ModelError(str(error).replace(str(copy.folder), str(self._folder))) from error

    def _stamps(self) -> tuple[object, object]:
        return _stamp(self._folder), [_stamp(path) for path in self._adapters.values()]


def _stamp(path: Path) -> object:
    """Changes when a file, or any in a folder, does. Copying tools restore the modification time, but not the other."""
    with suppress(OSError):
        stats = [(each.name, each.stat()) for each in (sorted(path.iterdir()) if path.is_dir() else [path])]
        return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return None
