"""Atomic writes: a result is written beside its target and renamed into place."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ovgenai.errors import InputError


@contextmanager
def replacing(target: Path, *, in_view: bool = False) -> Iterator[IO[bytes]]:
    """A file that becomes `target` if the block ends without an error. A device or a pipe is written to as it is.

    With `in_view` it grows as `NAME.partial`, over any that a killed process left. It must have one writer.
    """
    try:
        if target.exists() and not target.is_file():
            with target.open("wb") as file:
                yield file
            return
        partial = (real := target.resolve()).with_name(f".{real.name[:64]}.{secrets.token_hex(4)}.partial")
        partial = real.with_name(f"{real.name}.partial") if in_view else partial
        try:
            with partial.open("wb" if in_view else "xb") as file:
                yield file
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another file.") from error


def make_folder(folder: Path, option: str = "output") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another {option}.") from error
