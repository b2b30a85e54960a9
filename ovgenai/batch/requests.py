"""A row of a JSONL file, as the arguments of `generate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ovgenai.errors import InputError
from ovgenai.json_input import Json
from ovgenai.runtime.request.config import OPTION_NAMES, with_implied_sampling
from ovgenai.runtime.tasks.generation.openai_messages import resolved

_MEDIA = {f"{kind}{plural}": f"{kind}s" for kind in ("image", "video", "audio") for plural in ("", "s")}
_NOT_FOR_ROWS = ("adapters", "structured_output_config", "stop_criteria", "num_return_sequences")
_OPTIONS = [name for name in OPTION_NAMES if name not in _NOT_FOR_ROWS]
_ASKING = ("prompt", "question", "messages")
KEYS = ("id", "meta", *_ASKING, *_MEDIA, *_OPTIONS)


def read_request(row: Json, folder: Path, prompt: str | None) -> tuple[Any, dict[str, Any]]:
    """Its prompt or messages, and its keywords. Relative paths start at `folder`; `prompt` serves if it has none."""
    given = {name: field for name, field in row.fields().items() if field.value is not None}
    options = with_implied_sampling({name: _whole(field.value) for name, field in given.items() if name in _OPTIONS})
    if isinstance(schema := options.get("schema"), str) and not schema.lstrip().startswith("{"):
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
    """Data frames write 4.0 for 4 in a column that has gaps."""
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
