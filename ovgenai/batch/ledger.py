"""A job's output file, which is also its resume state: one whole line for each item that is done."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ovgenai.errors import Error, InputError
from ovgenai.package.files import replacing

_START = b'{"id": '


class _Row(NamedTuple):
    line: int
    key: str
    offset: int


@contextmanager
def ledger(path: Path, lines: Mapping[str, int]) -> Iterator[tuple[set[str], Callable[[str], None]]]:
    """The keys that have answers, and a function that adds a row. `lines` has each key's line in the input.

    Error rows and a half-written last row are dropped, so that they are tried again. At the end, rows are put in order.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file, so a job could not go on with it. Give a file as the output.")
    try:
        with FileLock(lock := path.with_name(f".{path.name}.lock"), blocking=False):
            answers, others = _read(path, lines, keep_errors=False)
            if others:
                _rewrite(path, answers, lines)
            with path.open("ab") as file:

                def add(row: str) -> None:
                    file.write(row.encode())
                    file.flush()

                yield {row.key for row in answers}, add
            rows, _ = _read(path, lines, keep_errors=True)
            if any(row.line != lines[row.key] for row in rows) or any(one > other for one, other in pairwise(rows)):
                _rewrite(path, rows, lines)
        with suppress(OSError):
            lock.unlink()
    except Timeout:
        raise InputError(f"Another job is writing {path}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise Error(
            f"Cannot write {path}: {error.strerror}. Mend that and run again; finished rows are kept."
        ) from error


def _read(path: Path, lines: Mapping[str, int], *, keep_errors: bool) -> tuple[list[_Row], int]:
    """The rows to keep, and how many lines are not kept."""
    rows, others, offset = {}, 0, 0
    path.touch()
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            start, offset = offset, offset + len(text)
            if text.isspace() or _is_half_written(text):
                others += 1
                continue
            try:
                row = json.loads(text)
                found, is_error = _Row(int(row["line"]), str(row["key"]), start), "error" in row
            except (ValueError, TypeError, KeyError, RecursionError):
                raise InputError(f"Line {number} of {path} is not a row of ovgenai's. Choose another output.") from None
            if (is_error and not keep_errors) or found.key in rows:
                others += 1
            elif found.key in lines:
                rows[found.key] = found
            else:
                raise InputError(
                    f"Line {number} of {path} answers a request that this job lacks, or had another model or other "
                    "settings. Choose another output, or delete that row."
                )
    return list(rows.values()), others


def _is_half_written(text: bytes) -> bool:
    """Another program's last line may lack its newline too, but it is whole and has no key."""
    is_foreign = text.rstrip().endswith(b"}") and b'"key": "' not in text
    return not text.endswith(b"\n") and _START.startswith(text[: len(_START)]) and not is_foreign


def _rewrite(path: Path, rows: list[_Row], lines: Mapping[str, int]) -> None:
    with replacing(path) as new, path.open("rb") as old:
        for row in sorted(rows, key=lambda row: lines[row.key]):
            old.seek(row.offset)
            fields = json.loads(old.readline())
            moved = {"line": lines[row.key]} | ({"id": lines[row.key]} if fields["id"] == row.line else {})
            new.write(json.dumps(fields | moved, ensure_ascii=False).encode() + b"\n")
