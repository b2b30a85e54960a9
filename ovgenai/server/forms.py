"""The request bodies of /v1/chat/completions and /v1/completions."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ovgenai.errors import InputError
from ovgenai.runtime.request.config import OPTION_NAMES, with_implied_sampling
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.server.service import Body, Strict

_AS_THEY_ARE = set(OPTION_NAMES) - {"logprobs", "prediction"}
"""A body's field that has an option's name is that option, but for two that OpenAI gives another form."""
_Stop = Annotated[str, Field(max_length=256)]


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class Generating(Body):
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = ""
    n: int = Field(1, ge=1, le=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logit_bias: dict[str, float] = Field({}, max_length=0)

    top_k: int | None = None
    """This and the rest are ours."""
    min_p: float | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    include_stop_str_in_output: bool | None = None

    def options(self, most: int) -> dict[str, Any]:
        """Clients such as Docling ask for a whole context's worth of tokens, and get at most the server's limit."""
        tokens = min(self.max_tokens or most, most)
        options = self.model_dump(include=_AS_THEY_ARE, exclude_none=True) | {"max_new_tokens": tokens}
        options = with_implied_sampling(options | {"num_return_sequences": self.n})
        if self.stop:
            options["stop_strings"] = {self.stop} if isinstance(self.stop, str) else set(self.stop)
        return options | {"rng_seed": secrets.randbits(32) if self.seed is None else self.seed % 2**64}


class Completion(Generating):
    prompt: str | Annotated[list[str], Field(min_length=1, max_length=64)]
    max_tokens: int | None = Field(16, ge=1)
    echo: bool = False
    best_of: Literal[1] = 1


class Link(BaseModel):
    url: str
    detail: Literal["auto", "low", "high"] | None = None


class InputAudio(BaseModel):
    data: str


class Part(BaseModel):
    type: Literal["text", "image_url", "video_url", "audio_url", "input_audio"]
    text: str | None = None
    image_url: Link | str | None = None
    video_url: Link | str | None = None
    audio_url: Link | str | None = None
    input_audio: InputAudio | None = None


class Call(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str = ""
    function: Call


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Part] | str | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(Strict):
    type: Literal["function"] = "function"
    function: Function


class Schema(BaseModel):
    schema_: dict[str, Any] = Field({}, alias="schema")


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Schema | None = None

    def structure(self) -> StructuredOutputConfig | None:
        if self.type == "json_schema" and not self.json_schema:
            raise InputError("response_format has no json_schema. Give one, or use the type json_object.")
        schema = self.json_schema.schema_ if self.json_schema else {"type": "object"}
        return None if self.type == "text" else StructuredOutputConfig(json_schema=schema)


class PredictedOutput(BaseModel):
    type: Literal["content"] = "content"
    content: list[Part] | str

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text or "" for part in self.content)


class Chat(Generating):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    response_format: ResponseFormat = ResponseFormat()
    tools: list[Tool] = Field([], max_length=128)
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    prediction: PredictedOutput | None = None
    store: bool = False
    metadata: dict[str, Any] | None = None
    """This and `store` are ignored."""

    detail: str | None = None
    """This and the rest are ours."""
    pan_and_scan: bool | None = None
    max_visual_tokens: int | None = None
    pruning_ratio: float | None = None
