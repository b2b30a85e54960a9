"""Writes a package beside its target and renames it into place."""

import json
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from ovgenai.errors import Error, InputError, ModelError
from ovgenai.package.files import may_be_held, patiently
from ovgenai.package.manifest import MANIFEST, UNFINISHED, Package
from ovgenai.settings import Settings

_PREFIX = ".ovgenai-partial-"
_SWAP_ATTEMPTS = 5
_SCANNER_SECONDS = 30
"""A virus scanner reads all of a new file, which may have gigabytes."""
_CLOSE_IT = "Close the program that has it loaded, or choose another folder."


def check_target(target: Path) -> list[Path]:
    """Refuse a target that is not ours to replace. Returns what the user added to a package that stands there."""
    if target.resolve() == Path.cwd().resolve():
        raise InputError(f"{target} is the working folder, which cannot be replaced. Run the export from outside it.")
    for _ in range(_SWAP_ATTEMPTS):  # another export may swap the folder while we look
        with suppress(ModelError, OSError):
            entries = list(target.iterdir()) if target.exists() else []
            ours = {MANIFEST, *Package.describe(target).files} if entries else set()
            return [path for path in entries if path.name not in ours]
    raise InputError(f"{target} exists and is not an ovgenai package. Give a new or empty folder.")


@contextmanager
def staged(target: Path, source: Mapping[str, str] | None = None) -> Iterator[Path]:
    """Yield a folder to fill, which replaces `target` if the block ends without an error.

    `source` is the record of the model, which names what a killed export leaves behind.
    """
    target = target.resolve()
    try:
        check_target(target)
        check_not_in_use(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        for left in abandoned(target.parent):
            shutil.rmtree(left, ignore_errors=True)
        work = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=target.parent))
        try:
            with FileLock(work / "lock"):
                folder = work / "new"
                folder.mkdir()
                (folder / UNFINISHED).write_text(json.dumps({"source": source or {}}), encoding="utf-8")
                yield folder
                _swap(folder, target)
        except Error as error:
            traceback.clear_frames(error.__traceback__)  # a model that failed its smoke run still maps its files
            raise
        finally:
            shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        remedy = _CLOSE_IT if may_be_held(error) else "Free some space or choose another folder."
        raise Error(f"Cannot write {target}: {error.strerror or error}. {remedy}") from error


def check_not_in_use(target: Path) -> None:
    """Windows cannot replace a package that is loaded, and refuses to give its weights even their own name."""
    try:
        for weights in target.glob("*.bin") if sys.platform == "win32" else ():
            patiently(partial(weights.rename, weights), 1)
    except FileNotFoundError:  # another export is swapping the folder
        return
    except PermissionError as error:
        raise Error(f"{target} is in use, so Windows cannot replace it. {_CLOSE_IT}") from error


def abandoned(parent: Path) -> list[Path]:
    """The staging folders that killed exports left in `parent`.

    A running export locks its folder before it creates any folder in it; the system drops the lock of a killed one.
    """
    found = []
    for work in parent.glob(f"{_PREFIX}*"):
        with suppress(Timeout, OSError):
            if any(path.is_dir() for path in work.iterdir()):
                with FileLock(work / "lock", blocking=False):
                    found.append(work)
    return found


def is_staging(folder: Path) -> bool:
    return folder.name.startswith(_PREFIX)


def staged_manifest(work: Path) -> Settings:
    """What a staging folder tells of its package: the `source` at most."""
    try:
        return Settings.read(work / "new" / UNFINISHED)
    except ModelError:
        return Settings({}, str(work))


def _swap(folder: Path, target: Path) -> None:
    for added in check_target(target):
        if added.is_dir():
            shutil.copytree(added, folder / added.name, symlinks=True)
        elif not (folder / added.name).exists():
            shutil.copy2(added, folder / added.name)
    (folder / UNFINISHED).unlink()
    for attempt in range(_SWAP_ATTEMPTS):  # another export may land between the two renames
        old = folder.with_name(f"old{attempt}")
        with suppress(FileNotFoundError):
            patiently(partial(target.rename, old), _SCANNER_SECONDS)
        try:
            patiently(partial(folder.rename, target), _SCANNER_SECONDS)
        except BaseException as error:
            if not target.exists() and old.exists():
                old.rename(target)
            if not isinstance(error, OSError) or may_be_held(error) or attempt == _SWAP_ATTEMPTS - 1:
                raise
        else:
            return
