"""The form of a request to generate. `Chat` is OpenAI's, and the other dialects translate theirs to it."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ovgenai.errors import InputError
from ovgenai.runtime.request.config import OPTION_NAMES, with_implied_sampling
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.server.bodies import Body, Items, refused

ACCOUNTING: tuple[str, ...] = ("user", "metadata", "store", "service_tier", "safety_identifier")
ACCOUNTING += ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
_AS_THEY_ARE = set(OPTION_NAMES) - {"logprobs", "prediction", "tools", "tool_choice"}
"""A body's field that has an option's name is that option, but for those that OpenAI gives another form."""
_Stop = Annotated[str, Field(max_length=256)]
Stops = Annotated[list[_Stop], Field(max_length=16)]


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class Generating(Body):
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: _Stop | Stops = ""
    n: int = Field(1, ge=1, le=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logit_bias: dict[str, Any] | None = Field(None, max_length=4096)

    top_k: int | None = Field(None, ge=-1)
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
        if self.top_k == -1:
            options["top_k"] = 0
        if self.top_p == 0:
            options |= {"top_p": 1, "top_k": 1}
        options = with_implied_sampling(options | {"num_return_sequences": self.n // self.copies})
        if stops := {self.stop} - {""} if isinstance(self.stop, str) else set(self.stop) - {""}:
            options["stop_strings"] = stops
        return options | {"rng_seed": secrets.randbits(32) if self.seed is None else self.seed % 2**64}

    @property
    def copies(self) -> int:
        """Greedy decoding has one answer, which serves for all `n`."""
        return self.n if self.temperature == 0 else 1


class Link(BaseModel):
    url: str
    detail: Literal["auto", "low", "high", "original"] | None = None


class InputAudio(BaseModel):
    data: str


class File(BaseModel):
    file_data: str | None = None


class Part(BaseModel):
    type: Literal["text", "refusal", "image_url", "video_url", "audio_url", "input_audio", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: Link | str | None = None
    video_url: Link | str | None = None
    audio_url: Link | str | None = None
    input_audio: InputAudio | None = None
    file: File | None = None


class Call(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str = ""
    function: Call


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Items[Part] | str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: Items[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class _Allowed(BaseModel):
    mode: Literal["auto", "required"]
    tools: Items[Tool]


class AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class Schema(BaseModel):
    schema_: dict[str, Any] = Field(default={}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Schema | None = None

    def structure(self) -> StructuredOutputConfig | None:
        if self.type == "json_schema" and not self.json_schema:
            raise InputError("response_format has no json_schema. Give one, or use the type json_object.")
        schema = self.json_schema.schema_ if self.json_schema else {"type": "object"}
        return None if self.type == "text" else StructuredOutputConfig(json_schema=schema)


class PredictedOutput(BaseModel):
    type: Literal["content"] = "content"
    content: Items[Part] | str

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text or "" for part in self.content)


class Chat(Generating):
    IGNORED = ACCOUNTING
    REFUSED = refused(
        "audio",
        "functions",
        "moderation",
        "web_search_options",
        modalities=["text"],
        verbosity="medium",
        function_call="none",
    )

    messages: Items[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    response_format: ResponseFormat = ResponseFormat()
    tools: list[Tool] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | Tool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    prediction: PredictedOutput | None = None

    chat_template_kwargs: dict[str, Any] | None = None
    """This and the rest are ours."""
    detail: str | None = None
    pan_and_scan: bool | None = None
    max_visual_tokens: int | None = None
    pruning_ratio: float | None = None

    def options(self, most: int) -> dict[str, Any]:
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return (
            super().options(most)
            | self._tool_options()
            | {
                "structured_output_config": self.response_format.structure(),
                "logprobs": max(1, self.top_logprobs) if self.logprobs else 0,
                "prediction": self.prediction and self.prediction.text,
            }
        )

    def _tool_options(self) -> dict[str, Any]:
        if isinstance(choice := self.tool_choice, str):
            mode, allowed = choice, self.tools
        elif isinstance(choice, Tool):
            mode, allowed = "required", [choice]
        else:
            mode, allowed = choice.allowed_tools.mode, choice.allowed_tools.tools
        names = {tool.function.name for tool in allowed}
        tools = [tool.model_dump(exclude_none=True) for tool in self.tools if tool.function.name in names]
        return {"tools": tools, "tool_choice": mode}
