"""Runs a job's items through a pipeline, and makes an output row of each."""

import json
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovgenai.batch.items import KEYS, Item, read_request
from ovgenai.errors import Error
from ovgenai.json_input import Json
from ovgenai.pipelines import internal
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.engine.scheduler import Compute, Encode, Work
from ovgenai.runtime.request.results import as_json

_AT_ONCE = 16


@dataclass(frozen=True)
class BatchSettings:
    """What all its items share."""

    folder: Path
    """Relative paths start here."""
    prompt: str | None
    options: dict[str, Any]


@dataclass
class _Answering:
    settings: BatchSettings
    pipeline: VLMPipeline
    rows: int = 0
    """How many are done."""
    tokens: int = 0

    def row(self, item: Item) -> Work[str]:
        """A line of JSON, with the answer or with an `error`."""
        row: dict[str, Any] = {"id": item.line, "line": item.line, "key": item.key}
        try:
            yield Encode()  # planning opens the row's media
            given = Json.parse(item.text, f"Line {item.line}")
            row |= {name: given[name].value for name in ("id", "meta") if given[name].value is not None}
            given.fields(KEYS)
            prompt, options = read_request(given, self.settings.folder, self.settings.prompt)
            request = internal.new_request(self.pipeline, prompt, self.settings.options | options)
            with closing(request.work()) as needs:
                for need in needs:
                    self.tokens += isinstance(need, Compute) and need.output is not None
                    yield need
            assert request.result is not None
            row |= as_json(request.result)
        except Error as error:
            row["error"] = str(error).encode(errors="backslashreplace").decode()
        self.rows += 1
        return json.dumps(row, ensure_ascii=False) + "\n"


def rows_here(
    settings: BatchSettings,
    items: Iterable[Item],
    pipeline: VLMPipeline,
    tell: Callable[[int, int], object] = lambda rows, tokens: None,
) -> Generator[str, None, None]:
    """In order. Several run at once where the decoder can batch them. `tell` hears of the rows and tokens done."""
    answering = _Answering(settings, pipeline)
    return internal.scheduler_of(pipeline).map(
        map(answering.row, items), at_once=_AT_ONCE, on_wait=lambda: tell(answering.rows, answering.tokens)
    )
