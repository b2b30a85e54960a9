"""The requests of a job: the lines of a JSONL file, or the pictures in a folder."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from ovgenai.errors import InputError
from ovgenai.json_input import MAX_BYTES
from ovgenai.media.images import PICTURE_ENDINGS


@dataclass(frozen=True)
class Item:
    line: int
    """Counted from 1. In a folder, its place among the pictures."""
    text: str
    key: str
    """Stays the same while this request and the job's settings do, wherever its line moves."""


def read_items(source: Path, settings: str) -> Iterator[Item]:
    repeats: Counter[bytes] = Counter()
    try:
        for line, text in enumerate(_pictures(source) if source.is_dir() else _lines(source), 1):
            if text := text.strip().lstrip("\ufeff"):  # files that were joined keep their marks
                repeats[digest := blake3(ascii((settings, text)).encode()).digest(16)] += 1
                yield Item(line, text, blake3(digest + str(repeats[digest]).encode()).hexdigest(10))
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {error.strerror}. Give a JSONL file or a folder of pictures."
        ) from error
    except UnicodeError as error:
        raise InputError(f"{source} is not text ({error}). Save it as UTF-8.") from error


def _pictures(folder: Path) -> Iterator[str]:
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in (*PICTURE_ENDINGS, ".pdf"))
    names = (path.relative_to(folder) for path in paths if path.is_file())
    for name in sorted(name.as_posix() for name in names if not any(part.startswith(".") for part in name.parts)):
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
