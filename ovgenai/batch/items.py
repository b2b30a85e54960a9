"""The requests of a batch job, as arguments of `generate`: the lines of a JSONL file, or the pictures in a folder."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovgenai.batch.files import PICTURES, find_files, list_folder
from ovgenai.batch.results import result_key
from ovgenai.errors import InputError
from ovgenai.json_input import MAX_BYTES, Json
from ovgenai.runtime.request.config import OPTION_NAMES, with_implied_sampling
from ovgenai.runtime.tasks.generation.messages import resolved

_MEDIA = {f"{kind}{plural}": f"{kind}s" for kind in ("image", "video", "audio") for plural in ("", "s")}
_NOT_FOR_ROWS = ("adapters", "structured_output_config", "stop_criteria", "num_return_sequences")
_OPTIONS = [name for name in OPTION_NAMES if name not in _NOT_FOR_ROWS]
_ASKING = ("prompt", "question", "messages")
KEYS = ("id", "meta", *_ASKING, *_MEDIA, *_OPTIONS)


def read_request(row: Json, folder: Path, prompt: str | None) -> tuple[Any, dict[str, Any]]:
    """A row's prompt or messages, and its keywords.

    Relative paths start at `folder`; `prompt` serves if it has none.
    """
    given = {name: field for name, field in row.fields().items() if field.value is not None}
    options = with_implied_sampling({name: _whole(field.value) for name, field in given.items() if name in _OPTIONS})
    schema = options.get("schema")
    if isinstance(schema, str) and not schema.lstrip().startswith("{"):
        options["schema"] = folder / schema
    for name in (name for name in _MEDIA if name in given):
        entries = given[name].items() if isinstance(given[name].value, list) else [given[name]]
        options.setdefault(_MEDIA[name], []).extend(_source(entry, folder) for entry in entries)
    asking, *others = [name for name in _ASKING if name in given] or ["prompt"]
    if not (prompt or asking in given):
        raise InputError('The row has no "prompt", "question" or "messages". Add one, or give --prompt for all rows.')
    if others:
        raise given[asking].error(f"stands beside {others[0]}. Give one of the two")
    if asking == "messages":
        return [_message(message, folder) for message in given[asking].items()], options
    return prompt if prompt and asking not in given else row[asking].expect(str, "a string"), options


def request_files(row: Json, folder: Path) -> list[Path]:
    """The files that a row names: its media and its schema."""
    return list(_paths(read_request(row, folder, "any prompt")))


def _paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths(each)


def _whole(value: Any) -> Any:
    """The value, with a whole float as an int. Data frames write 4.0 for 4 in a column that has gaps."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _message(message: Json, folder: Path) -> dict[str, Any]:
    if not isinstance(message["content"].value, list):
        return message.value
    return message.value | {"content": [_part(part, folder) for part in message["content"].items()]}


def _part(part: Json, folder: Path) -> Any:
    if not isinstance(part.value, dict):
        return part.value
    sources = {key: each for key, each in part.fields().items() if key.removesuffix("_url") in (*_MEDIA, "url", "path")}
    return part.value | {
        key: _source(each["url"] if isinstance(each.value, dict) else each, folder) for key, each in sources.items()
    }


def _source(entry: Json, folder: Path) -> Any:
    source = resolved(entry.expect(str, "a path or a data URL"), entry.path)
    return folder / source if isinstance(source, str) and "://" not in source else source


_TABLE_ENDINGS = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet")


@dataclass(frozen=True)
class Item:
    line: int
    """The request's line number, counted from 1. In a folder, the picture's place among the others."""
    text: str
    key: str
    """Stays the same while this request, its files and the job's settings do, wherever its line moves."""
    has_id: bool
    """Whether the request gives its own id. Otherwise its line number is that."""


def check_source(source: Path, output: Path | None = None) -> None:
    """Refuses a source that has no requests, with one message. For a folder, a warning lists what is skipped."""
    if source.is_dir():
        find_files([source], output, PICTURES)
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
        has_id = False
        with suppress(InputError):  # its row will have the error
            request = Json.parse(text)
            has_id = request["id"].value is not None
            files = request_files(request, folder)
        content = result_key(settings, ascii(text), *map(digest, files))
        repeats[content] += 1
        yield Item(line, text, result_key(content, str(repeats[content])), has_id)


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
    taken, _ = list_folder(folder, PICTURES)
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
