"""Anthropic's /v1/messages and /v1/messages/count_tokens. A whole reply is what its events add up to."""

import secrets
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, TypeAlias

from fastapi.responses import JSONResponse

from ovgenai.runtime.request.results import REASONING, ToolCall
from ovgenai.server.call import Call
from ovgenai.server.dialects.anthropic_request import Messages
from ovgenai.server.generation import Answer, Block
from ovgenai.server.work import EVENTS, Reply, Streamed, event

_Object: TypeAlias = dict[str, Any]


def count_tokens(call: Call) -> Reply:
    return JSONResponse({"input_tokens": Answer(call, call.read(Messages).translated()).prompt_tokens})


def create(call: Call) -> Reply:
    form = call.read(Messages)
    answer = Answer(call, form.translated())
    message: _Object = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
    message |= {"model": call.model_name, "content": [], "stop_reason": None, "stop_sequence": None}
    message["usage"] = {"input_tokens": answer.prompt_tokens, "output_tokens": 0}
    if form.stream:
        return Streamed(EVENTS, map(event, _events(answer, message, form.stop_sequences)))
    deque(_events(answer, message, form.stop_sequences), 0)
    return JSONResponse(message)


def _events(answer: Answer, message: _Object, stops: list[str]) -> Iterator[_Object]:
    yield {"type": "message_start", "message": message}
    for index, each in enumerate(answer.events()):
        message["content"].append((yield from _call(each, index) if isinstance(each, ToolCall) else _text(each, index)))
        yield {"type": "content_block_stop", "index": index}
    stop = answer.request.stop_string if answer.request.stop_string in stops else None
    reasons = {"max_tokens": answer.is_cut, "tool_use": answer.result.tool_calls[0], "stop_sequence": stop}
    ending = {"stop_reason": next((name for name in reasons if reasons[name]), "end_turn"), "stop_sequence": stop}
    message |= ending
    message["usage"]["output_tokens"] = answer.result.usage.completion_tokens
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _text(block: Block, index: int) -> Generator[_Object, None, _Object]:
    kind, signed = ("thinking", {"signature": ""}) if block.kind == REASONING else ("text", {})
    content = {"type": kind, kind: ""} | signed
    yield {"type": "content_block_start", "index": index, "content_block": content}
    for piece in block.pieces:
        content[kind] += piece
        yield {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", kind: piece}}
    return content


def _call(call: ToolCall, index: int) -> Generator[_Object, None, _Object]:
    content: _Object = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
    yield {"type": "content_block_start", "index": index, "content_block": content}
    delta = {"type": "input_json_delta", "partial_json": call.as_json()["function"]["arguments"]}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    return content | {"input": call.arguments}
