"""OpenAI's /v1/responses. A whole reply is what the last of its events holds. No response can be fetched again."""

import json
import secrets
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Discriminator, Field, Tag

from ovgenai.errors import InputError
from ovgenai.runtime.byte_cache import ByteCache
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
_HOSTED_ITEMS = ("web_search_call", "tool_search_call", "tool_search_output", "mcp_list_tools")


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
    namespace: str | None = None
    input: str | None = None
    """What a custom tool was given."""

    def translated(self) -> dict[str, Any]:
        arguments = self.arguments if self.input is None else json.dumps({"input": self.input})
        function = {"name": _full_name(self.namespace, self.name), "arguments": arguments}
        return {"role": "assistant", "content": [], "tool_calls": [{"id": self.call_id, "function": function}]}


def _full_name(namespace: str | None, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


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


class _Hosted(BaseModel):
    """A tool that OpenAI runs or defines, such as web search, or a record of its use. It is left out."""

    type: str


def _item_kind(item: Any) -> str:
    kind = str(item.get("type") or "message") if isinstance(item, dict) else "message"
    kind = kind.replace("custom_tool_call", "function_call")
    return "hosted" if kind in _HOSTED_ITEMS else kind


_Item = Annotated[
    Annotated[_Message, Tag("message")]
    | Annotated[_Call, Tag("function_call")]
    | Annotated[_Output, Tag("function_call_output")]
    | Annotated[_Reasoning, Tag("reasoning")]
    | Annotated[_Hosted, Tag("hosted")],
    Discriminator(_item_kind),
]


class _Grammar(BaseModel):
    definition: str = ""


class _Tool(forms.Function):
    """A custom tool takes free text, and is offered as a function of one string."""

    type: Literal["function", "custom"]
    format: _Grammar | None = None

    def translated(self, namespace: str | None = None) -> dict[str, Any]:
        function = self.model_dump(exclude={"type", "format"}) | {"name": _full_name(namespace, self.name)}
        if self.type == "custom":
            grammar = self.format and self.format.definition
            text = {"type": "string", "description": f"It follows this grammar:\n{grammar}" if grammar else "The text."}
            function["parameters"] = {"type": "object", "properties": {"input": text}, "required": ["input"]}
        return {"function": function}


class _Namespace(BaseModel):
    name: str
    tools: Items[_Tool]


def _tool_kind(tool: Any) -> str:
    kind = tool.get("type", "function") if isinstance(tool, dict) else "function"
    return "tool" if kind in ("function", "custom") else "namespace" if kind == "namespace" else "hosted"


_AnyTool = Annotated[
    Annotated[_Tool, Tag("tool")] | Annotated[_Namespace, Tag("namespace")] | Annotated[_Hosted, Tag("hosted")],
    Discriminator(_tool_kind),
]


class _Offer(NamedTuple):
    namespace: str | None
    tool: _Tool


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


class _Effort(BaseModel):
    effort: str | None = None


class Responding(forms.Dialect):
    IGNORED = (*forms.ACCOUNTING, "stream_options", "truncation", "max_tool_calls", "client_metadata", *_OF_HOSTING)
    REFUSED = forms.Dialect.REFUSED | refused(*_OF_STORING, "image", "moderation", background=False)

    input: Annotated[Items[_Item], Field(min_length=1)] | str
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    stream: bool = False
    tools: Items[_AnyTool] = Field([])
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
            "tools": [tool.translated(namespace) for namespace, tool in self.offers().values()],
            "tool_choice": self.tool_choice if isinstance(self.tool_choice, str) else self.tool_choice.translated(),
            "response_format": self.text.format and self.text.format.model_dump(by_alias=True),
            "reasoning_effort": self.reasoning.effort,
        }
        return self.as_chat(fields)

    def offers(self) -> dict[str, _Offer]:
        """The tools that the model gets, by the names that it knows them by."""
        offers = []
        for tool in self.tools:
            if isinstance(tool, _Namespace):
                offers += [_Offer(tool.name, each) for each in tool.tools]
            elif isinstance(tool, _Tool):
                offers.append(_Offer(None, tool))
        return {_full_name(namespace, tool.name): _Offer(namespace, tool) for namespace, tool in offers}

    def _messages(self) -> Iterator[dict[str, Any]]:
        """The reasoning, the text and the calls of one turn are items of their own, and become one message."""
        if self.instructions:
            yield {"role": "system", "content": self.instructions}
        items = [_Message(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        messages = [item.translated() for item in items if not isinstance(item, _Hosted)]
        if not messages:
            return
        last, *others = messages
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
_ECHOED = {"instructions", "max_output_tokens", "temperature", "top_p", "parallel_tool_calls"}


def create(call: Call) -> Reply:
    given = call.json.expect(dict, "an object")
    if isinstance(given.get("input"), list):
        given["input"] = [_resolved(item, call.service.items) for item in given["input"]]
    form = call.read(Responding)
    answer = Answer(call, form.translated())
    response = {"id": _id("resp"), "object": "response", "created_at": int(time.time()), **call.identity}
    response |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "store": False}
    response |= form.model_dump(include=_ECHOED)
    response |= {"tools": given.get("tools") or [], "tool_choice": given.get("tool_choice") or "auto"}
    events = _events(answer, response, form.offers(), None if given.get("store") is False else call.service.items)
    if not form.stream:
        deque(events, 0)
        return JSONResponse(response)
    numbered = enumerate(_or_failure(events, response, call))
    return Streamed(
        EVENTS, (event({"type": f"response.{name}", "sequence_number": at} | rest) for at, (name, rest) in numbered)
    )


def _resolved(item: Any, items: ByteCache[np.ndarray]) -> Any:
    """An item, or the one that it refers to. Only its id, which cannot be guessed, keeps it from other clients."""
    if not (isinstance(item, dict) and item.get("type") == "item_reference"):
        return item
    kept = items.get(ascii(item.get("id")).encode())
    if kept is None:
        raise InputError("input refers to an item that this server no longer has. Send items whole, with store false.")
    return json.loads(kept.tobytes())


def _or_failure(events: Iterator[_Event], response: dict[str, Any], call: Call) -> Iterator[_Event]:
    try:
        yield from events
    except Exception as error:
        failure = {"code": "server_error", "message": describe(error, call.path)[1]["error"]["message"]}
        yield "failed", {"response": response | {"status": "failed", "error": failure}}


def _events(
    answer: Answer, response: dict[str, Any], offers: dict[str, _Offer], items: ByteCache[np.ndarray] | None
) -> Iterator[_Event]:
    yield "created", {"response": response}
    yield "in_progress", {"response": response}
    for index, each in enumerate(answer.events()):
        item = yield from _call(each, offers[each.name], index) if isinstance(each, ToolCall) else _text(each, index)
        item = item | {"status": "completed"}
        response["output"].append(item)
        if items is not None:
            items.put(ascii(item["id"]).encode(), np.frombuffer(json.dumps(item).encode(), np.uint8))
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


def _call(call: ToolCall, offer: _Offer, index: int) -> Generator[_Event, None, dict[str, Any]]:
    if offer.tool.type == "custom":
        kind, field, given = "custom_tool_call", "input", call.arguments.get("input", "")
        text = given if isinstance(given, str) else json.dumps(given)
    else:
        kind, field, text = "function_call", "arguments", call.as_json()["function"]["arguments"]
    item = {"id": _id("fc"), "type": kind, "call_id": call.id, "name": offer.tool.name, field: text}
    item |= {"namespace": offer.namespace} if offer.namespace else {}
    place = {"item_id": item["id"], "output_index": index}
    yield "output_item.added", {"output_index": index, "item": item | {"status": "in_progress", field: ""}}
    yield f"{kind}_{field}.delta", place | {"delta": text}
    yield f"{kind}_{field}.done", place | {"name": offer.tool.name, field: text}
    return item


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
