"""Runs a job's items through a pipeline, and makes an output row of each."""

import json
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovgenai.batch.items import Item
from ovgenai.batch.requests import KEYS, read_request
from ovgenai.errors import Error
from ovgenai.json_input import Json
from ovgenai.pipelines import internal
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.request.reports import as_json

_AT_ONCE = 8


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
            request.fields(KEYS)
            prompt, options = read_request(request, self.folder, self.prompt)
            row |= as_json(pipeline.generate(prompt, **self.options | options | more))
        except Error as error:
            row["error"] = str(error).encode(errors="backslashreplace").decode()
        return json.dumps(row, ensure_ascii=False) + "\n"


def rows_here(job: Job, items: Iterable[Item], pipeline: VLMPipeline) -> Generator[str, None, None]:
    """In order. Several run at once where the decoder can batch them."""
    count, cancel = _AT_ONCE if internal.can_batch(pipeline) else 1, threading.Event()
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
