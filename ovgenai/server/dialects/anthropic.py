"""Anthropic's /v1/messages and /v1/messages/count_tokens. A whole reply is what its events add up to."""

import json
import re
import secrets
from collections import deque
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Literal, TypeAlias

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Discriminator, Field, Tag

from ovgenai.runtime.request.results import REASONING, ToolCall
from ovgenai.server import forms
from ovgenai.server.bodies import Items, refused
from ovgenai.server.forms import Schema
from ovgenai.server.generation import Answer, Block
from ovgenai.server.service import Call
from ovgenai.server.work import EVENTS, Reply, Streamed, event

_ACCOUNTING = ("metadata", "service_tier", "user_profile_id", "workspace_id")
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
"""Claude Code starts its system prompt with this line, which changes with each request and is not for the model."""


class _Text(BaseModel):
    type: Literal["text"]
    text: str

    def translated(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text}


class _Source(BaseModel):
    type: Literal["base64", "url", "text"]
    data: str = ""
    url: str = ""


class _Media(BaseModel):
    type: Literal["image", "document"]
    source: _Source

    def translated(self) -> dict[str, Any]:
        source = self.source
        if source.type == "text":
            return {"type": "text", "text": source.data}
        return {"type": "image_url", "image_url": source.url if source.type == "url" else f"data:;base64,{source.data}"}


class _ToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]

    def translated(self) -> dict[str, Any]:
        return {"id": self.id, "function": {"name": self.name, "arguments": json.dumps(self.input)}}


class _ToolReference(BaseModel):
    """What a client's search for tools has found. All the tools are offered from the start."""

    type: Literal["tool_reference"]
    tool_name: str

    def translated(self) -> dict[str, Any]:
        return {"type": "text", "text": self.tool_name}


_Content: TypeAlias = _Text | _Media | _ToolReference


class _ToolResult(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Items[Annotated[_Content, Field(discriminator="type")]] | str = ""

    def translated(self) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self.tool_use_id, "content": _content(self.content)}


class _Thought(BaseModel):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


def _content(given: list[Any] | str) -> list[dict[str, Any]] | str:
    return given if isinstance(given, str) else [each.translated() for each in given if isinstance(each, _Content)]


class _Message(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: Items[Annotated[_Content | _ToolUse | _ToolResult | _Thought, Field(discriminator="type")]] | str

    def translated(self) -> Iterator[dict[str, Any]]:
        """The message in OpenAI's form.

        Tool results are blocks of the user's turn in Anthropic's, and messages of their own in OpenAI's.
        """
        blocks = [] if isinstance(self.content, str) else self.content
        results = [each.translated() for each in blocks if isinstance(each, _ToolResult)]
        yield from results
        content = _content(self.content)
        if content or not results:
            calls = [each.translated() for each in blocks if isinstance(each, _ToolUse)]
            thought = "".join(each.thinking for each in blocks if isinstance(each, _Thought))
            yield {
                "role": self.role,
                "content": content,
                "tool_calls": calls or None,
                "reasoning_content": thought or None,
            }


class _Tool(BaseModel):
    type: Literal["custom"] | None = None
    name: str = Field(min_length=1)
    description: str | None = None
    input_schema: dict[str, Any]
    strict: bool | None = None

    def translated(self) -> dict[str, Any]:
        return {
            "function": self.model_dump(include={"name", "description", "strict"}) | {"parameters": self.input_schema}
        }


class _OwnTool(BaseModel):
    """One that Anthropic runs or defines, such as web search. It has no schema, and is left out."""

    type: str


_AnyTool = Annotated[
    Annotated[_Tool, Tag("custom")] | Annotated[_OwnTool, Tag("own")],
    Discriminator(
        lambda tool: "own" if isinstance(tool, dict) and tool.get("type") not in (None, "custom") else "custom"
    ),
]


class _ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def translated(self) -> Any:
        return {"any": "required", "tool": {"function": {"name": self.name}}}.get(self.type, self.type)


class _Thinking(BaseModel):
    type: Literal["enabled", "disabled", "adaptive"] = "disabled"
    budget_tokens: int | None = Field(default=None, ge=0)


class _Output(BaseModel):
    effort: str | None = None
    format: Schema | None = None


class Messages(forms.Dialect):
    IGNORED = ("cache_control", "context_management", "diagnostics", "inference_geo", "speed", *_ACCOUNTING)
    REFUSED = forms.Dialect.REFUSED | refused("container", "mcp_servers")

    messages: Items[_Message] = Field(min_length=1)
    system: Items[_Text] | str = ""
    max_tokens: int | None = Field(None, ge=1)
    stop_sequences: forms.Stops = Field([])
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stream: bool = False
    tools: Items[_AnyTool] = Field([])
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    """Off unless it is asked for, since programs take the first block for the text."""
    output_config: _Output = _Output()
    output_format: Schema | None = None
    """The earlier name of `output_config.format`."""

    def translated(self) -> forms.Chat:
        texts = [self.system] if isinstance(self.system, str) else [block.text for block in self.system]
        texts = [text for text in (_BILLING_HEADER.sub("", text) for text in texts) if text]
        system = [{"role": "system", "content": text} for text in texts]
        messages = [*system, *(each for message in self.messages for each in message.translated())]
        schema = self.output_config.format or self.output_format
        fields = self.model_dump(include={"model", "max_tokens", "temperature", "top_p", "top_k", "stream"}) | {
            "messages": messages,
            "stop": self.stop_sequences or None,
            "tools": [tool.translated() for tool in self.tools if isinstance(tool, _Tool)],
            "tool_choice": self.tool_choice.translated(),
            "parallel_tool_calls": False if self.tool_choice.disable_parallel_tool_use else None,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
            "thinking_token_budget": self.thinking.budget_tokens,
            "reasoning_effort": None if self.thinking.type == "disabled" else self.output_config.effort or "medium",
        }
        is_prefilled = messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls")
        return self.as_chat(fields, reasoning_effort="none", continue_final_message=is_prefilled)


_Object: TypeAlias = dict[str, Any]


def count_tokens(call: Call) -> Reply:
    return JSONResponse({"input_tokens": Answer(call, call.read(Messages).translated()).prompt_tokens})


def create(call: Call) -> Reply:
    form = call.read(Messages)
    answer = Answer(call, form.translated())
    message: _Object = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
    message |= {**call.identity, "content": [], "stop_reason": None, "stop_sequence": None}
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
