"""The finished pages of one document, kept on disk so that a killed job can resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ovgenai.package.files import keep_as_private, locked, write_error


class Journal:
    """A line of JSON for each page. Lines with another `key`, and a half-written one, count for nothing."""

    def __init__(self, result: Path, key: str) -> None:
        self.path = result.with_name(f".{result.stem}.pages.jsonl")
        self._result = result
        self._key = key
        self._offsets: dict[int, int] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the journal and then finds its pages. It is read and added to only within this block."""
        with locked(self.path):
            try:
                keep_as_private(self.path, self._result)
                self._offsets = self._find_pages()
            except OSError as error:
                raise write_error(self.path, error) from error
            yield

    def _find_pages(self) -> dict[int, int]:
        offsets = {}
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            offset = 0
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    row = json.loads(line)
                    if row["key"] == self._key:
                        offsets[row["result"]["page"]] = offset
                offset += len(line)
        return offsets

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
                keep_as_private(self.path, self._result)
                file.write(b"\n")
                offset = file.tell()
                file.write(json.dumps({"key": self._key, "result": result}).encode())
        except OSError as error:
            raise write_error(self.path, error) from error
        self._offsets[result["page"]] = offset
