"""The finished pages of one document, kept on disk so that a killed job can resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ovgenai.errors import InputError


class Journal:
    """A line of JSON for each page. Lines with another `key`, and a half-written one, count for nothing."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key = path, key
        self._offsets: dict[int, int] = {}
        with suppress(FileNotFoundError), path.open("rb") as file:
            offset = 0
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    if (row := json.loads(line))["key"] == key:
                        self._offsets[row["result"]["page"]] = offset
                offset += len(line)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = self.path.with_suffix(".lock")
        try:
            held = FileLock(lock, blocking=False).acquire()
        except Timeout:
            raise InputError(f"Another job is writing {self.path}. Wait for it, or choose another output.") from None
        except OSError as error:
            raise InputError(f"Cannot write {lock}: {error.strerror}. Choose another output.") from error
        with held:
            yield
        with suppress(OSError):
            lock.unlink()

    def __contains__(self, page: int) -> bool:
        return page in self._offsets

    def read(self, page: int) -> dict[str, Any]:
        with self.path.open("rb") as file:
            file.seek(self._offsets[page])
            return json.loads(file.readline())["result"]

    def add(self, result: dict[str, Any]) -> None:
        """Each line begins with its newline, which ends one that a kill left open."""
        try:
            with self.path.open("ab" if self._offsets else "wb") as file:
                file.write(b"\n")
                offset = file.tell()
                file.write(json.dumps({"key": self._key, "result": result}).encode())
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}. Choose another output.") from error
        self._offsets[result["page"]] = offset
