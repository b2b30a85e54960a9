"""Writing, locking and hashing files. A result is written beside its target and renamed into place."""

import errno
import os
import secrets
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from blake3 import blake3
from filelock import FileLock, Timeout

from ovgenai.errors import DiskError, Error, InputError, is_closed_pipe

_TEXT_ENDINGS = ("txt", "text", "md", "markdown", "log", "out")
_OWNER_ONLY = 0o600
_LONGEST_NAME = 255
_PATIENCE = 5.0


def file_digest(path: Path) -> str:
    hasher = blake3(max_threads=blake3.AUTO)
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def check_ending(target: Path, formats: Collection[str], *, is_text: bool = True) -> None:
    """Refuses a name that promises another format, such as the first input after a forgotten output name."""
    ending = target.suffix.lower().removeprefix(".")
    if ending and ending not in formats and not (is_text and ending in _TEXT_ENDINGS):
        endings = " or ".join(f".{each}" for each in formats)
        raise InputError(f"The output {target} would not be a {target.suffix} file. End its name with {endings}.")


def may_be_held(error: OSError) -> bool:
    """Windows denies access to a file, and to its folder's name, for as long as any program has the file open."""
    return sys.platform == "win32" and error.errno == errno.EACCES


def patiently(change: Callable[[], object], seconds: float = _PATIENCE) -> None:
    """Renames or deletes, and waits a while for a virus scanner or an indexer that holds the file."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            change()
            return
        except OSError as error:
            if not may_be_held(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def write_error(path: Path, error: OSError, option: str = "output") -> Error:
    """A full or failing disk is no fault of the input, and another output would lose what a job has done."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
        return DiskError(f"Cannot write {path}: {error.strerror}. Make room on its disk, and run the same again.")
    if may_be_held(error):
        remedy = "If another program has it open, close it there, and run the same again."
        return InputError(f"Cannot write {path}: {error.strerror}. {remedy}")
    return InputError(f"Cannot write {path}: {error.strerror}. Mend that, or choose another {option}.")


@contextmanager
def replacing(
    target: Path,
    *,
    in_view: bool = False,
    part_of: Path | None = None,
    on_whole: Callable[[Path], object] | None = None,
) -> Iterator[IO[bytes]]:
    """A file that becomes `target` if the block ends without an error. A device or a pipe is written to as it is.

    It has the permissions of the file that it replaces, and is no more readable than the result `part_of`.
    With `in_view` it grows as `NAME.partial`, over any that a killed process left. It must then have one writer.
    `on_whole` is given the finished file just before it takes the target's place.
    """
    try:
        if target.exists() and not target.is_file():
            with target.open("wb") as file:
                yield file
            return
        real = target.resolve()
        name = f"{real.name}.partial" if in_view else f".{real.name[:64]}.{secrets.token_hex(4)}.partial"
        partial = real.with_name(name)
        try:
            partial.unlink(missing_ok=True)
            partial.touch(_OWNER_ONLY if real.exists() else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                _copy_permissions(real, partial)
                if part_of:
                    keep_as_private(partial, part_of)
                yield file
            if on_whole:
                on_whole(partial)
            patiently(lambda: partial.replace(real))
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        if is_closed_pipe(error):
            raise
        raise write_error(target, error) from error


def _copy_permissions(old: Path, new: Path) -> None:
    """A file system without permissions refuses this, and a file that is new has none to keep."""
    with suppress(PermissionError, FileNotFoundError):
        status = old.stat()
        mode = stat.S_IMODE(status.st_mode)
        if sys.platform != "win32" and status.st_gid != new.stat().st_gid:
            try:
                os.chown(new, -1, status.st_gid)
            except OSError:
                mode &= ~stat.S_IRWXG  # those rights were another group's
        new.chmod(mode)


def keep_as_private(path: Path, result: Path) -> None:
    """Takes from `path` the rights that others lack to `result`, if both exist."""
    with suppress(PermissionError, FileNotFoundError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & (result.stat().st_mode | _OWNER_ONLY))


def hidden_beside(path: Path, ending: str) -> Path:
    """`.NAME.ENDING`, with a hash in place of a name that leaves no room for that."""
    name = f".{path.name.removeprefix('.')}.{ending}"
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = f".{blake3(os.fsencode(path.name)).hexdigest(16)}.{ending}"
    return path.with_name(name)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes this job the only one that writes `path`."""
    lock = hidden_beside(path, "lock")
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout:
        raise InputError(f"Another job is writing {path}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise write_error(path, error) from error
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def make_folder(folder: Path, option: str = "output") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_error(folder, error, option) from error
