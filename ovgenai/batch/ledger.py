"""A job's output file, which is also its resume state: one whole line for each item that is done."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ovgenai.errors import InputError
from ovgenai.package.files import replacing, write_error

_START = '{"id": '
_AFTER_ID = ', "line": 0, "key": "'
_KEY = re.compile("[0-9a-f]{32}")
_FIRST_KEY = re.compile("[0-9a-f]{20}")
"""The first form of a key, which covers neither a request's files, the chat template nor the load options."""


class _Row(NamedTuple):
    line: int
    key: str
    offset: int


@contextmanager
def ledger(path: Path, lines: Mapping[str, int]) -> Iterator[tuple[set[str], Callable[[str], None]]]:
    """The keys that have answers, and a function that adds a row. `lines` has each key's line in the input.

    Error rows and a half-written last row are dropped, so that they are tried again. At the end, rows are put in order.
    The caller holds the output's lock.
    """
    try:
        answers, is_tidy = _read(path, lines, keep_errors=False)
        if not is_tidy:
            _rewrite(path, answers, lines)
        with path.open("ab") as file:

            def add(row: str) -> None:
                file.write(row.encode())
                file.flush()

            yield {row.key for row in answers}, add
        rows, _ = _read(path, lines, keep_errors=True)
        if any(row.line != lines[row.key] for row in rows) or any(one > other for one, other in pairwise(rows)):
            _rewrite(path, rows, lines)
    except OSError as error:
        raise write_error(path, error) from error


def whole_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a ledger, if it exists. Whatever else it has is passed over."""
    if path.is_file():
        with path.open("rb") as file:
            yield from filter(None, map(_parse, file))


def has_first_keys(path: Path) -> bool:
    """Whether the ledger's keys are of the first form, so that they cannot vouch for its answers."""
    return any(_FIRST_KEY.fullmatch(row["key"]) for row in whole_rows(path))


def _parse(text: bytes) -> dict[str, Any] | None:
    """None for a line that is no row of ours."""
    try:
        row = json.loads(text)
        has_key = _KEY.fullmatch(row["key"]) or _FIRST_KEY.fullmatch(row["key"])
        return row if has_key and "id" in row and isinstance(row["line"], int) else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _read(path: Path, lines: Mapping[str, int], *, keep_errors: bool) -> tuple[list[_Row], bool]:
    """The rows to keep, and whether the file has just those, each with its newline."""
    rows: dict[str, _Row] = {}
    is_tidy = True
    offset = 0
    with path.open("a+b") as file:
        file.seek(0)
        for number, text in enumerate(file, 1):
            row = _parse(text)
            if row is None and not (text.isspace() or _is_half_written(text)):
                raise InputError(f"Line {number} of {path} is not a row of ovgenai's. Choose another output.")
            if row is None or ("error" in row and not keep_errors) or row["key"] in rows:
                is_tidy = False
            elif row["key"] in lines:
                rows[row["key"]] = _Row(row["line"], row["key"], offset)
                is_tidy &= text.endswith(b"\n")
            else:
                raise InputError(
                    f"Line {number} of {path} answers a request that this job lacks, or one that had another picture, "
                    "recording, schema, model or options. Choose another output, or delete that row."
                )
            offset += len(text)
    return list(rows.values()), is_tidy


def _is_half_written(line: bytes) -> bool:
    """Whether a line is the start of a row of ours. Another program's last line may lack its newline too."""
    text = line.decode(errors="ignore")
    if text.endswith("\n") or not _START.startswith(text[: len(_START)]):
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(text, len(_START))
    except (ValueError, RecursionError):
        return True  # cut within its id
    rest = re.sub(r"\d+", "0", text[end:], count=1)
    key = rest[len(_AFTER_ID) :][:32]
    return _AFTER_ID.startswith(rest[: len(_AFTER_ID)]) and bool(re.fullmatch('[0-9a-f]*|[0-9a-f]{20}".*', key))


def _rewrite(path: Path, rows: list[_Row], lines: Mapping[str, int]) -> None:
    with replacing(path) as new, path.open("rb") as old:
        for row in sorted(rows, key=lambda row: lines[row.key]):
            old.seek(row.offset)
            fields = json.loads(old.readline())
            moved = {"line": lines[row.key]} | ({"id": lines[row.key]} if fields["id"] == row.line else {})
            new.write(json.dumps(fields | moved, ensure_ascii=False).encode() + b"\n")
