"""OpenAI's /v1/responses. A whole reply is what the last of its events holds."""

import secrets
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, TypeAlias

from fastapi.responses import JSONResponse

from ovgenai.runtime.request.results import REASONING, ToolCall
from ovgenai.server.call import Call
from ovgenai.server.dialects.responses_request import Responding
from ovgenai.server.errors import describe
from ovgenai.server.generation import Answer, Block
from ovgenai.server.work import EVENTS, Reply, Streamed, event

_Event: TypeAlias = tuple[str, dict[str, Any]]
_ECHOED = {"instructions", "max_output_tokens", "temperature", "top_p", "tools", "tool_choice", "parallel_tool_calls"}


def create(call: Call) -> Reply:
    form = call.read(Responding)
    answer = Answer(call, form.translated())
    response = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": call.model_name}
    response |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "store": False}
    events = _events(answer, response := response | form.model_dump(include=_ECHOED))
    if not form.stream:
        deque(events, 0)
        return JSONResponse(response)
    numbered = enumerate(_or_failure(events, response, call))
    return Streamed(
        EVENTS, (event({"type": f"response.{name}", "sequence_number": at} | rest) for at, (name, rest) in numbered)
    )


def _or_failure(events: Iterator[_Event], response: dict[str, Any], call: Call) -> Iterator[_Event]:
    try:
        yield from events
    except Exception as error:
        failure = {"code": "server_error", "message": describe(error, call.path)[1]["error"]["message"]}
        yield "failed", {"response": response | {"status": "failed", "error": failure}}


def _events(answer: Answer, response: dict[str, Any]) -> Iterator[_Event]:
    yield "created", {"response": response}
    yield "in_progress", {"response": response}
    for index, each in enumerate(answer.events()):
        item = yield from _call(each, index) if isinstance(each, ToolCall) else _text(each, index)
        response["output"].append(item := item | {"status": "completed"})
        yield "output_item.done", {"output_index": index, "item": item}
    usage = answer.result.usage
    response["usage"] = {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
    response["status"] = "incomplete" if answer.is_cut else "completed"
    response["incomplete_details"] = {"reason": "max_output_tokens"} if answer.is_cut else None
    yield response["status"], {"response": response}


def _text(block: Block, index: int) -> Generator[_Event, None, dict[str, Any]]:
    item: dict[str, Any] = {"id": _id("msg"), "type": "message", "role": "assistant"}
    part: dict[str, Any] = {"type": "output_text", "text": "", "annotations": []}
    if block.kind == REASONING:
        item, part = {"id": _id("rs"), "type": "reasoning", "summary": []}, {"type": "reasoning_text", "text": ""}
    place = {"item_id": item["id"], "output_index": index, "content_index": 0}
    logprobs: dict[str, Any] = {} if block.kind == REASONING else {"logprobs": []}
    yield "output_item.added", {"output_index": index, "item": item | {"status": "in_progress", "content": []}}
    yield "content_part.added", place | {"part": part}
    for piece in block.pieces:
        part["text"] += piece
        yield f"{part['type']}.delta", place | logprobs | {"delta": piece}
    yield f"{part['type']}.done", place | logprobs | {"text": part["text"]}
    yield "content_part.done", place | {"part": part}
    return item | {"content": [part]}


def _call(call: ToolCall, index: int) -> Generator[_Event, None, dict[str, Any]]:
    function = call.as_json()["function"]
    item = {"id": _id("fc"), "type": "function_call", "call_id": call.id} | function
    place = {"item_id": item["id"], "output_index": index}
    yield "output_item.added", {"output_index": index, "item": item | {"status": "in_progress", "arguments": ""}}
    yield "function_call_arguments.delta", place | {"delta": function["arguments"]}
    yield "function_call_arguments.done", place | function
    return item


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
