"""OpenAI's /v1/responses. A whole reply is what the last of its events holds. No response is stored."""

import secrets
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Literal, TypeAlias

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Discriminator, Field, Tag

from ovgenai.errors import InputError
from ovgenai.runtime.request.results import REASONING, ToolCall
from ovgenai.server import forms
from ovgenai.server.bodies import Items, refused
from ovgenai.server.errors import describe
from ovgenai.server.forms import Schema
from ovgenai.server.generation import Answer, Block
from ovgenai.server.service import Call
from ovgenai.server.work import EVENTS, Reply, Streamed, event

_OF_HOSTING = ("access_programs", "background_options", "storage_routing")
_OF_STORING = ("previous_response_id", "conversation", "prompt", "context_management")


class _Content(BaseModel):
    type: Literal["input_text", "output_text", "refusal", "input_image", "input_file", "input_audio"]
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    input_audio: forms.InputAudio | None = None

    def translated(self) -> dict[str, Any]:
        if self.type == "input_image":
            return {"type": "image_url", "image_url": self.image_url and {"url": self.image_url, "detail": self.detail}}
        if self.type == "input_file":
            return {"type": "file", "file": {"file_data": self.file_data or self.file_url}}
        return self.model_dump(exclude_none=True) | {"type": "text" if self.type.endswith("text") else self.type}


def _content(given: list[_Content] | str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": given}] if isinstance(given, str) else [part.translated() for part in given]


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Items[_Content] | str

    def translated(self) -> dict[str, Any]:
        return {"role": self.role, "content": _content(self.content)}


class _Call(forms.FunctionCall):
    call_id: str

    def translated(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"role": "assistant", "content": [], "tool_calls": [{"id": self.call_id, "function": function}]}


class _Output(BaseModel):
    call_id: str
    output: Items[_Content] | str

    def translated(self) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self.call_id, "content": _content(self.output)}


class _Text(BaseModel):
    text: str


class _Reasoning(BaseModel):
    content: Items[_Text] | None = None

    def translated(self) -> dict[str, Any]:
        text = "".join(part.text for part in self.content or ())
        return {"role": "assistant", "content": [], "reasoning_content": text or None}


_Item = Annotated[
    Annotated[_Message, Tag("message")]
    | Annotated[_Call, Tag("function_call")]
    | Annotated[_Output, Tag("function_call_output")]
    | Annotated[_Reasoning, Tag("reasoning")],
    Discriminator(lambda item: str(item.get("type") or "message") if isinstance(item, dict) else "message"),
]


class _Kind(BaseModel):
    type: Literal["function"]


class _Tool(forms.Function, _Kind):
    def translated(self) -> dict[str, Any]:
        return {"function": self.model_dump(exclude={"type"})}


class _Allowed(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Items[_Tool]

    def translated(self) -> dict[str, Any]:
        allowed = {"mode": self.mode, "tools": [tool.translated() for tool in self.tools]}
        return {"type": self.type, "allowed_tools": allowed}


class _Format(Schema):
    type: Literal["text", "json_object", "json_schema"] = "text"


class _TextOptions(BaseModel):
    format: _Format | None = None
    verbosity: str | None = None


class _Effort(BaseModel):
    effort: str | None = None


class Responding(forms.Dialect):
    IGNORED = (*forms.ACCOUNTING, "stream_options", "truncation", "max_tool_calls", *_OF_HOSTING)
    REFUSED = forms.Dialect.REFUSED | refused(*_OF_STORING, "image", "moderation", background=False)

    input: Annotated[Items[_Item], Field(min_length=1)] | str
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    stream: bool = False
    tools: Items[_Tool] = Field([])
    tool_choice: Literal["auto", "none", "required"] | _Tool | _Allowed = "auto"
    parallel_tool_calls: bool = True
    text: _TextOptions = _TextOptions()
    reasoning: _Effort = _Effort()
    include: Items[str] = Field([])

    def translated(self) -> forms.Chat:
        if "message.output_text.logprobs" in self.include:
            raise InputError("include asks for logprobs, which only /v1/chat/completions gives. Leave them out.")
        same = type(self).model_fields.keys() & forms.Chat.model_fields.keys()
        fields = self.model_dump(include=same - {"tools", "tool_choice"}) | {
            "messages": list(self._messages()),
            "max_tokens": self.max_output_tokens,
            "tools": [tool.translated() for tool in self.tools],
            "tool_choice": self.tool_choice if isinstance(self.tool_choice, str) else self.tool_choice.translated(),
            "response_format": self.text.format and self.text.format.model_dump(by_alias=True),
            "reasoning_effort": self.reasoning.effort,
            "verbosity": self.text.verbosity,
        }
        return self.as_chat(fields)

    def _messages(self) -> Iterator[dict[str, Any]]:
        """The reasoning, the text and the calls of one turn are items of their own, and become one message."""
        if self.instructions:
            yield {"role": "system", "content": self.instructions}
        items = [_Message(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        last, *others = (item.translated() for item in items)
        for message in others:
            if last["role"] == message["role"] == "assistant":
                last["content"] += message.pop("content")
                last.setdefault("tool_calls", []).extend(message.pop("tool_calls", ()))
                last |= message
            else:
                yield last
                last = message
        yield last


_Event: TypeAlias = tuple[str, dict[str, Any]]
_ECHOED = {"instructions", "max_output_tokens", "temperature", "top_p", "tools", "tool_choice", "parallel_tool_calls"}


def create(call: Call) -> Reply:
    form = call.read(Responding)
    answer = Answer(call, form.translated())
    response = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": call.model_name}
    response |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "store": False}
    response = response | form.model_dump(include=_ECHOED)
    events = _events(answer, response)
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
        item = item | {"status": "completed"}
        response["output"].append(item)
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
        item = {"id": _id("rs"), "type": "reasoning", "summary": []}
        part = {"type": "reasoning_text", "text": ""}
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
