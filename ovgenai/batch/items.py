"""The requests of a job: the lines of a JSONL file, or the pictures in a folder."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ovgenai.batch.files import DOCUMENTS, find_files, list_folder
from ovgenai.batch.requests import request_files
from ovgenai.batch.results import result_key
from ovgenai.errors import InputError
from ovgenai.json_input import MAX_BYTES, Json

_TABLE_ENDINGS = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet")


@dataclass(frozen=True)
class Item:
    line: int
    """Counted from 1. In a folder, its place among the pictures."""
    text: str
    key: str
    """Stays the same while this request, its files and the job's settings do, wherever its line moves."""


def check_source(source: Path, output: Path | None = None) -> None:
    """Refuses a source that has no requests, with one message. For a folder, a warning lists what is skipped."""
    if source.is_dir():
        find_files([source], output, DOCUMENTS)
    elif not any(read_requests(source)):
        raise InputError(f"{source} has no requests.")
    elif source.suffix.lower() in _TABLE_ENDINGS or not any(text.startswith("{") for _, text in read_requests(source)):
        raise InputError(
            f"{source} is not JSONL, and CSV or other tables are not taken as input. "
            'Write each request on a line of a .jsonl file, as {"prompt": "..."}.'
        )


def read_items(source: Path, settings: str, digest: Callable[[Path], str]) -> Iterator[Item]:
    """Each request with its key. `digest` hashes the files that a request names."""
    folder = source if source.is_dir() else source.parent
    repeats: Counter[str] = Counter()
    for line, text in read_requests(source):
        files = []
        with suppress(InputError):  # its row will have the error
            files = request_files(Json.parse(text), folder)
        content = result_key(settings, ascii(text), *map(digest, files))
        repeats[content] += 1
        yield Item(line, text, result_key(content, str(repeats[content])))


def read_requests(source: Path) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is not blank."""
    try:
        for number, line in enumerate(_pictures(source) if source.is_dir() else _lines(source), 1):
            if text := line.strip().lstrip("\ufeff"):  # files that were joined keep their marks
                yield number, text
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {error.strerror}. Give a JSONL file or a folder of pictures."
        ) from error
    except UnicodeError as error:
        raise InputError(f"{source} is not text ({error}). Save it as UTF-8.") from error


def _pictures(folder: Path) -> Iterator[str]:
    taken, _ = list_folder(folder, DOCUMENTS)
    for name in sorted(path.as_posix() for path in taken):
        yield json.dumps({"id": name, "images": [name]})


def _lines(path: Path) -> Iterator[str]:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which a job cannot read twice. Save it to a file.")
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as lines:
        is_first = True
        while line := lines.readline(MAX_BYTES + 1):
            if len(line) > MAX_BYTES:
                raise InputError(f"{path} has a line of more than {MAX_BYTES >> 20} MiB. Give media as paths.")
            if is_first and (line.lstrip().startswith("[") or line.strip() == "{"):
                raise InputError(
                    f"{path} is JSON, not JSONL. Put each request on one line of its own, with no list around them."
                )
            is_first &= line.isspace()
            yield line
