"""A job's rows as CSV. The ledger stays JSONL, in a hidden file beside it."""

import csv
import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ovgenai.batch.ledger import has_first_keys, whole_rows
from ovgenai.batch.results import ResultFile
from ovgenai.errors import InputError
from ovgenai.package.files import keep_as_private, write_error

_FIRST = ("id", "text", "finish_reason", "error")
_SPREAD = ("parsed", "probabilities", "meta")
"""An object's fields get a column each."""
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[-=+@＝＋－＠])|(?<=[;\t])(?=\"*[-=+@＝＋－＠])")
"""Where a formula would start: in a cell, or in a part of one if the spreadsheet splits at semicolons or tabs."""
_LOSSY_NUMBER = re.compile(r"0\d+|\d{16,}|\d+e\d+", re.IGNORECASE)
"""Text that would lose its zeros, its last digits or its E as a number."""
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
        yield cells


def _cell(column: str, value: Any) -> Any:
    """An apostrophe keeps as text what a spreadsheet would run as a formula, or change by giving it a type."""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, int | str) and _LOSSY_NUMBER.fullmatch(str(value)):
        return f"'{value}"
    if not isinstance(value, str):
        return value
    return f"'{value}" if column == "id" and _RETYPED_ID.fullmatch(value) else _FORMULA.sub("'", value)
