"""A batch job's output file, which is also its resume state: one whole line for each item that is done.

For CSV output the ledger stays JSONL, in a hidden file beside it.
"""

import csv
import io
import json
import re
import shutil
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ovgenai.batch.results import ResultFile
from ovgenai.errors import InputError
from ovgenai.package.files import keep_as_private, replacing, write_error
from ovgenai.runtime.decoding.schema.parts import step
from ovgenai.spreadsheets import LOSSY_NUMBER, kept_as_text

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
def ledger(
    path: Path, lines: Mapping[str, int], numbered: Container[str]
) -> Iterator[tuple[set[str], Callable[[str], None]]]:
    """The keys that have answers, and a function that adds a row. `lines` has each key's line in the input.

    The id of a key in `numbered` is its line, and follows it.
    Error rows and a half-written last row are dropped, so that they are tried again. At the end, rows are put in order.
    The caller holds the output's lock.
    """
    try:
        answers, is_tidy = _read(path, lines, keep_errors=False)
        if not is_tidy:
            _rewrite(path, answers, lines, numbered)
        with path.open("ab") as file:

            def add(row: str) -> None:
                file.write(row.encode())
                file.flush()

            yield {row.key for row in answers}, add
        rows, _ = _read(path, lines, keep_errors=True)
        if any(row.line != lines[row.key] for row in rows) or any(one > other for one, other in pairwise(rows)):
            _rewrite(path, rows, lines, numbered)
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
    """The row on a line of the ledger, or None if the line is not one of ours."""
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


def _rewrite(path: Path, rows: list[_Row], lines: Mapping[str, int], numbered: Container[str]) -> None:
    with replacing(path) as new, path.open("rb") as old:
        for row in sorted(rows, key=lambda row: lines[row.key]):
            old.seek(row.offset)
            fields = json.loads(old.readline())
            moved = {"line": lines[row.key]} | ({"id": lines[row.key]} if row.key in numbered else {})
            new.write(json.dumps(fields | moved, ensure_ascii=False).encode() + b"\n")


_FIRST = ("id", "text", "finish_reason", "error")
_SPREAD = ("parsed", "probabilities", "meta")
"""An object's fields get a column each."""
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_RETYPED_ID = re.compile(
    rf"(?![1-9]\d*$|0$)[$(.]?\d[-+\d.,:/ e]*[%)]?|true|false|{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}([-/ ]\d+)?",
    re.IGNORECASE,
)
"""An id that would become a number, a date, a time or a truth value, and be shown as another text."""


def ledger_of(output: Path) -> Path:
    """The JSONL file that has the whole rows of a job's output."""
    return output.with_name(f".{output.name}.jsonl") if output.suffix.lower() == ".csv" else output


def prepare_csv(output: Path) -> None:
    """Makes the ledger agree with what is under the CSV's name."""
    ledger = ledger_of(output)
    if not output.exists():
        ledger.unlink(missing_ok=True)  # deleting the output starts the job again
    elif not ledger.exists():
        if output.stat().st_size and not any(whole_rows(output)):
            raise InputError(f"{output} exists, and is not from a job of ovgenai's. Choose another output.")
        shutil.copy(output, ledger)  # rows of JSON under that name are a ledger
        if not has_first_keys(ledger):
            _write(ledger, ResultFile(output, is_named=True))


@contextmanager
def as_csv(output: Path) -> Iterator[None]:
    """The CSV has all that is done, however the job ends."""
    ledger = ledger_of(output)
    try:
        ledger.touch()
        keep_as_private(ledger, output)
    except OSError as error:
        raise write_error(output, error) from error
    _write(ledger, ResultFile(output))
    try:
        yield
    finally:
        _write(ledger, ResultFile(output))


def _write(ledger: Path, result: ResultFile) -> None:
    columns = dict.fromkeys(_FIRST)
    for row in _rows(ledger):
        columns |= dict.fromkeys(row)
    # Excel needs the byte order mark.
    with result.writing() as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        csv.writer(text).writerow(_cell("", column) for column in columns)
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(column, row.get(column)) for column in columns] for row in _rows(ledger))


def _rows(ledger: Path) -> Iterator[dict[str, Any]]:
    for row in whole_rows(ledger):
        cells = {key: row[key] for key in (*_FIRST, "reasoning_content", "tool_calls", *_SPREAD) if key in row}
        cells["text"] = row.get("content", row.get("text", "")).strip()
        for key in (key for key in _SPREAD if isinstance(row.get(key), dict)):
            cells |= {f"{key}.{name}": value for name, value in cells.pop(key).items()}
        yield _with_confidence(cells, row.get("confidence") or {})


def _with_confidence(cells: dict[str, Any], confidence: dict[str, float]) -> dict[str, Any]:
    """Each parsed field is followed by its confidence. That of a list or an object is its least sure value's."""
    beside = {}
    for column, value in cells.items():
        beside[column] = value
        if column.startswith("parsed."):
            name = column.removeprefix("parsed.")
            own = re.compile(re.escape(step("", name)) + r"($|[.\[])")
            shares = (share for path, share in confidence.items() if own.match(path))
            beside[f"confidence.{name}"] = min(shares, default=None)
    return beside


def _cell(column: str, value: Any) -> Any:
    """An apostrophe keeps as text what a spreadsheet would run as a formula, or change by giving it a type."""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and LOSSY_NUMBER.fullmatch(str(value)):
        return f"'{value}"
    if not isinstance(value, str):
        return value
    return f"'{value}" if column == "id" and _RETYPED_ID.fullmatch(value) else kept_as_text(value)
