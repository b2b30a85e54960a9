"""Runs a job's items through a pipeline, and makes an output row of each."""

import json
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ovgenai.batch.items import KEYS, Item, read_request
from ovgenai.errors import Error
from ovgenai.json_input import Json
from ovgenai.pipelines import internal
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.request.results import DecodedResults, as_json
from ovgenai.runtime.tasks.generation.request import Request

_AT_ONCE, _TELLING_SECONDS = 8, 0.5


@dataclass(frozen=True)
class BatchSettings:
    """What all its items share."""

    folder: Path
    """Relative paths start here."""
    prompt: str | None
    options: dict[str, Any]

    def row(self, answer: Callable[[Any, dict[str, Any]], DecodedResults], item: Item) -> str:
        """A line of JSON, with the answer or with an `error`."""
        row: dict[str, Any] = {"id": item.line, "line": item.line, "key": item.key}
        try:
            request = Json.parse(item.text, f"Line {item.line}")
            row |= {name: request[name].value for name in ("id", "meta") if request[name].value is not None}
            request.fields(KEYS)
            prompt, options = read_request(request, self.folder, self.prompt)
            row |= as_json(answer(prompt, self.options | options))
        except Error as error:
            row["error"] = str(error).encode(errors="backslashreplace").decode()
        return json.dumps(row, ensure_ascii=False) + "\n"


class _Activity:
    """What the running rows are doing."""

    def __init__(self) -> None:
        self.encoding = threading.Lock()
        """Rows take turns until their first token. Side by side, each would wait for all the others' pictures."""
        self.tokens = 0

    def answer(self, request: Request) -> DecodedResults:
        with closing(request.steps()) as steps:
            with self.encoding if request.planned.media else nullcontext():
                first = list(islice(steps, 1))
            for step in chain(first, steps):
                self.tokens += len(step.tokens)
        assert request.result is not None
        return request.result


def rows_here(
    job: BatchSettings, items: Iterable[Item], pipeline: VLMPipeline, tell: Callable[[int, int], object] | None = None
) -> Generator[str, None, None]:
    """In order. Several run at once where the decoder can batch them. `tell` hears of the rows and tokens done."""
    count, cancel, activity = _AT_ONCE if internal.can_batch(pipeline) else 1, threading.Event(), _Activity()
    items, started, given = iter(items), deque[Future[str]](), 0

    def answer(prompt: Any, options: dict[str, Any]) -> DecodedResults:
        return activity.answer(internal.new_request(pipeline, prompt, options | {"cancel": cancel}))

    with ThreadPoolExecutor(count) as threads:
        try:
            while True:
                started.extend(
                    threads.submit(job.row, answer, each) for each in islice(items, 2 * count - len(started))
                )
                if not started:
                    return
                wait([started[0]], _TELLING_SECONDS)
                if tell:
                    tell(given + sum(each.done() for each in started), activity.tokens)
                while started and started[0].done():
                    given += 1
                    yield started.popleft().result()
        finally:  # after Ctrl-C, the others need not finish
            cancel.set()
            threads.shutdown(cancel_futures=True)
