"""A job's rows as CSV. The ledger stays JSONL, in a hidden file beside it."""

import csv
import hashlib
import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from ovgenai.errors import InputError
from ovgenai.package.files import replacing

_FIRST = ("id", "text", "finish_reason", "error")
_SPREAD = ("parsed", "probabilities", "meta")
"""An object's fields get a column each."""


@contextmanager
def as_csv(output: Path) -> Iterator[Path]:
    """Yields the ledger's path. The CSV has all that is done, however the job ends."""
    ledger = output.with_name(f".{output.name}.jsonl")
    if not output.exists():
        ledger.unlink(missing_ok=True)  # deleting the output starts the job again
    elif not ledger.exists():
        _adopt(output, ledger)
    try:
        _write(ledger, output)
        yield ledger
    finally:
        _write(ledger, output)


def _adopt(output: Path, ledger: Path) -> None:
    """Rows of JSON under that name are a ledger."""
    with output.open("rb") if output.is_file() else io.BytesIO(b"?") as file:
        if (start := file.readline(1 << 20)) and not (start.startswith(b'{"id": ') and b'"key": "' in start):
            raise InputError(f"{output} exists, and is not from a job of ovgenai's. Choose another output.")
    output.rename(ledger)


def _write(ledger: Path, output: Path) -> None:
    """A CSV that someone has changed since it was last written is moved aside."""
    columns, stamp = dict.fromkeys(_FIRST), ledger.with_suffix(".sha256")
    for row in _rows(ledger):
        columns |= dict.fromkeys(row)
    if output.is_file() and not (stamp.exists() and stamp.read_bytes() == _digest(output)):
        _move_aside(output)
    with replacing(output) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:  # Excel needs the mark
        (writer := csv.writer(text)).writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in _rows(ledger))
    with replacing(stamp) as file:
        file.write(_digest(output))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _move_aside(output: Path) -> None:
    names = (output.with_stem(f"{output.stem}.edited-{number}") for number in count(1))
    try:
        kept = output.rename(next(name for name in names if not name.exists()))
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Close it, and run the job again.") from error
    warnings.warn(f"{output} was changed after the job wrote it. The changed file is now {kept}.", stacklevel=1)


def _rows(ledger: Path) -> Iterator[dict[str, Any]]:
    with ledger.open("rb") if ledger.exists() else io.BytesIO() as file:
        for row in (json.loads(line) for line in file if line.endswith(b"}\n")):
            cells = {key: row[key] for key in (*_FIRST, "reasoning_content", "tool_calls", *_SPREAD) if key in row}
            cells["text"] = row.get("content", row.get("text", "")).strip()
            for key in (key for key in _SPREAD if isinstance(row.get(key), dict)):
                cells |= {f"{key}.{name}": value for name, value in cells.pop(key).items()}
            yield cells


def _cell(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula. An apostrophe keeps it text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip().startswith((*"=+-@＝＋－＠",)))
    return f"'{value}" if is_formula else value
