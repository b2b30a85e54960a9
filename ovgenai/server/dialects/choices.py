"""The envelope that OpenAI's chat and text completions share."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from fastapi.responses import JSONResponse

from ovgenai.errors import InputError
from ovgenai.runtime.request.reports import as_json
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.server.forms import Generating
from ovgenai.server.work import DONE, EVENTS, Reply, Streamed, event

Choice: TypeAlias = dict[str, Any]


class Envelope:
    def __init__(self, form: Generating, model: str, prefix: str, kind: str, prompts: int = 1) -> None:
        if form.stream and form.n * prompts > 1:
            raise InputError("Only a single answer can be streamed. Give one prompt, and leave n out.")
        self._form, name = form, f"{prefix}-{secrets.token_hex(12)}"
        self._head = {"id": name, "object": kind, "created": int(time.time()), "model": model}

    def whole(self, result: DecodedResults, choice: Callable[[DecodedResults, int], Choice]) -> Reply:
        choices = (choice(result, index) for index in range(len(result.texts)) for _ in range(self._form.copies))
        numbered = [{"index": index} | each for index, each in enumerate(choices)]
        return JSONResponse(self._head | {"choices": numbered} | _accounts(result))

    def streamed(self, choices: Iterable[Choice], result: Callable[[], Any]) -> Reply:
        def events() -> Iterator[bytes]:
            for choice in choices:
                yield event(self._head | {"choices": [{"index": 0, "finish_reason": None} | choice]})
            if self._form.stream_options.include_usage:
                yield event(self._head | {"choices": []} | _accounts(result()))
            yield DONE

        return Streamed(EVENTS, events())


def finish_reason(result: DecodedResults, index: int) -> str:
    if result.finish_reasons[index] is GenerationFinishReason.LENGTH:
        return "length"
    return "tool_calls" if result.tool_calls[index] else "stop"


def _accounts(result: DecodedResults) -> dict[str, Any]:
    usage, ours = result.usage, as_json(result)
    counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    details = {"cached_tokens": usage.cached_tokens, "image_tokens": usage.visual_tokens}
    return {
        "usage": counts | {"total_tokens": sum(counts.values()), "prompt_tokens_details": details},
        "ovgenai": {key: ours[key] for key in ("timing", "tiles", "kept_regions") if key in ours},
    }
