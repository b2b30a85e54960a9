"""The body of Anthropic's /v1/messages, and its translation."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ovgenai.server import constraints, forms
from ovgenai.server.bodies import Items, refused

_ACCOUNTING = ("metadata", "service_tier", "user_profile_id", "workspace_id")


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
        if (source := self.source).type == "text":
            return {"type": "text", "text": source.data}
        return {"type": "image_url", "image_url": source.url if source.type == "url" else f"data:;base64,{source.data}"}


class _ToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]

    def translated(self) -> dict[str, Any]:
        return {"id": self.id, "function": {"name": self.name, "arguments": json.dumps(self.input)}}


class _ToolResult(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Items[Annotated[_Text | _Media, Field(discriminator="type")]] | str = ""

    def translated(self) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": self.tool_use_id, "content": _content(self.content)}


class _Thought(BaseModel):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


def _content(given: list[Any] | str) -> list[dict[str, Any]] | str:
    return (
        given if isinstance(given, str) else [each.translated() for each in given if isinstance(each, _Text | _Media)]
    )


class _Message(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: Items[Annotated[_Text | _Media | _ToolUse | _ToolResult | _Thought, Field(discriminator="type")]] | str

    def translated(self) -> Iterator[dict[str, Any]]:
        """Tool results are blocks of the user's turn there, and messages of their own here."""
        blocks = [] if isinstance(self.content, str) else self.content
        yield from (results := [each.translated() for each in blocks if isinstance(each, _ToolResult)])
        if (content := _content(self.content)) or not results:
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
    format: constraints.Schema | None = None


class Messages(forms.Dialect):
    IGNORED = ("cache_control", "diagnostics", "inference_geo", "speed", *_ACCOUNTING)
    REFUSED = forms.Dialect.REFUSED | refused("container", "mcp_servers")

    messages: Items[_Message] = Field(min_length=1)
    system: Items[_Text] | str = ""
    max_tokens: int | None = Field(None, ge=1)
    stop_sequences: forms.Stops = Field([])
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stream: bool = False
    tools: Items[_Tool] = Field([])
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    """Off unless it is asked for, since programs take the first block for the text."""
    output_config: _Output = _Output()
    output_format: constraints.Schema | None = None
    """The earlier name of `output_config.format`."""

    def translated(self) -> forms.Chat:
        system = [{"role": "system", "content": _content(self.system)}] if self.system else []
        messages = [*system, *(each for message in self.messages for each in message.translated())]
        schema = self.output_config.format or self.output_format
        fields = self.model_dump(include={"model", "max_tokens", "temperature", "top_p", "top_k", "stream"}) | {
            "messages": messages,
            "stop": self.stop_sequences or None,
            "tools": [tool.translated() for tool in self.tools],
            "tool_choice": self.tool_choice.translated(),
            "parallel_tool_calls": False if self.tool_choice.disable_parallel_tool_use else None,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
            "thinking_token_budget": self.thinking.budget_tokens,
            "reasoning_effort": None if self.thinking.type == "disabled" else self.output_config.effort or "medium",
        }
        is_prefilled = messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls")
        return self.as_chat(fields, reasoning_effort="none", continue_final_message=is_prefilled)
