"""From items to their rows."""

import json
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ovgenai.batch.items import Item
from ovgenai.errors import Error
from ovgenai.json_input import Json
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.config import GenerationConfig
from ovgenai.runtime.openai_messages import resolved
from ovgenai.runtime.reports import as_json

_AT_ONCE = 8
_MEDIA = {
    "image": "images",
    "images": "images",
    "video": "videos",
    "videos": "videos",
    "audio": "audios",
    "audios": "audios",
}
_NOT_FOR_ROWS = ("adapters", "structured_output_config", "stop_criteria", "num_return_sequences")
_OPTIONS = [option.name for option in fields(GenerationConfig) if option.name not in _NOT_FOR_ROWS]
_KEYS = ("id", "meta", "prompt", "messages", *_MEDIA, *_OPTIONS)


@dataclass(frozen=True)
class Job:
    """What all its items share."""

    folder: Path
    """Relative paths start here."""
    prompt: str | None
    options: dict[str, Any]

    def row(self, pipeline: VLMPipeline, item: Item, **more: Any) -> str:
        """A line of JSON, with the answer or with an `error`."""
        row: dict[str, Any] = {"id": item.line, "line": item.line, "key": item.key}
        try:
            request = Json.parse(item.text, f"Line {item.line}")
            row |= {name: request[name].value for name in ("id", "meta") if request[name].value is not None}
            prompt, options = self._read(request)
            row |= as_json(pipeline.generate(prompt, **self.options | options | more))
        except Error as error:
            row["error"] = str(error).encode(errors="backslashreplace").decode()
        return json.dumps(row, ensure_ascii=False) + "\n"

    def _read(self, request: Json) -> tuple[Any, dict[str, Any]]:
        given = {name: field for name, field in request.fields(_KEYS).items() if field.value is not None}
        options = {name: _whole(field.value) for name, field in given.items() if name in _OPTIONS}
        if "temperature" in options:
            options.setdefault("do_sample", options["temperature"] != 0)
        for name in (name for name in _MEDIA if name in given):
            entries = given[name].items() if isinstance(given[name].value, list) else [given[name]]
            options[_MEDIA[name]] = [*options.get(_MEDIA[name], ()), *map(self._source, entries)]
        if "messages" not in given:
            return (
                self.prompt if self.prompt and "prompt" not in given else request["prompt"].expect(str, "a string")
            ), options
        if "prompt" in given:
            raise given["prompt"].error("stands beside messages. Give one of the two")
        return [self._message(message) for message in given["messages"].items()], options

    def _message(self, message: Json) -> dict[str, Any]:
        if not isinstance(message["content"].value, list):
            return message.value
        return message.value | {"content": [self._part(part) for part in message["content"].items()]}

    def _part(self, part: Json) -> Any:
        if not isinstance(part.value, dict):
            return part.value
        sources = {
            key: field for key, field in part.fields().items() if key.removesuffix("_url") in (*_MEDIA, "url", "path")
        }
        return part.value | {
            key: self._source(field["url"] if isinstance(field.value, dict) else field)
            for key, field in sources.items()
        }

    def _source(self, entry: Json) -> Any:
        source = resolved(entry.expect(str, "a path or a data URL"), entry.path)
        return self.folder / source if isinstance(source, str) and "://" not in source else source


def _whole(value: Any) -> Any:
    """Data frames write 4.0 for 4 in a column that has gaps."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def rows_here(job: Job, items: Iterable[Item], pipeline: VLMPipeline) -> Generator[str, None, None]:
    """In order. Several run at once where the decoder can batch them."""
    count, cancel = _AT_ONCE if pipeline._model.engine.backend.can_batch else 1, threading.Event()
    started: deque[Future[str]] = deque()
    with ThreadPoolExecutor(count) as threads:
        try:
            for item in items:
                started.append(threads.submit(job.row, pipeline, item, cancel=cancel))
                while len(started) > 2 * count or (started and started[0].done()):
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:  # after Ctrl-C, the others need not finish
            cancel.set()
            threads.shutdown(cancel_futures=True)
