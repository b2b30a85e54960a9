"""The body of OpenAI's /v1/responses, and its translation. No response is stored, so `input` has the whole history."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Discriminator, Field, Tag

from ovgenai.errors import InputError
from ovgenai.server import constraints, forms
from ovgenai.server.bodies import Items, refused

_OF_HOSTING = ("access_programs", "background_options", "storage_routing")
_OF_STORING = ("previous_response_id", "conversation", "prompt", "context_management")


class _Part(BaseModel):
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


def _content(given: list[_Part] | str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": given}] if isinstance(given, str) else [part.translated() for part in given]


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Items[_Part] | str

    def translated(self) -> dict[str, Any]:
        return {"role": self.role, "content": _content(self.content)}


class _Call(forms.Call):
    call_id: str

    def translated(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"role": "assistant", "content": [], "tool_calls": [{"id": self.call_id, "function": function}]}


class _Output(BaseModel):
    call_id: str
    output: Items[_Part] | str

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


class _Format(constraints.Schema):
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
