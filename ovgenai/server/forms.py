"""The form of a request to generate. `Chat` is OpenAI's, and the other dialects translate theirs to it."""

import json
import secrets
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ovgenai.errors import InputError
from ovgenai.runtime.request.config import OPTION_NAMES, GenerationConfig, with_implied_sampling
from ovgenai.runtime.request.config_fields import default_of
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.server import bodies
from ovgenai.server.bodies import Body, Items, refused

_Choices = Annotated[Items[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
_JsonSchema = dict[str, Any] | str
_ANY_OBJECT = {"type": "object"}
_ALWAYS_SO = ("disable_any_whitespace", "disable_fallback")


class Schema(BaseModel):
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")


class ResponseFormat(Schema):
    """OpenAI has the schema within `json_schema`, and llama.cpp also takes it beside the type."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Schema = Schema()

    def asked_schema(self) -> dict[str, Any] | None:
        schema = self.schema_ if self.json_schema.schema_ is None else self.json_schema.schema_
        if schema is None and self.type == "json_schema":
            raise InputError("response_format has no json_schema.schema. Give one, or use the type json_object.")
        if schema is not None and self.type == "text":
            raise InputError("response_format has a schema, but its type is text. Use the type json_schema.")
        return _ANY_OBJECT if schema is None and self.type == "json_object" else schema


class StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="allow")

    json_: _JsonSchema | None = Field(default=None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: _Choices | None = None
    grammar: str | None = None

    def constraints(self) -> Iterator[tuple[str, str, Any]]:
        for name, value in (self.model_extra or {}).items():
            if value and name not in _ALWAYS_SO:
                raise InputError(f"This server does not implement structured_outputs.{name:.40}. Leave it out.")
        yield "structured_outputs.json", "json_schema", self.json_
        yield "structured_outputs.json_object", "json_schema", _ANY_OBJECT if self.json_object else None
        yield "structured_outputs.regex", "regex", self.regex
        yield "structured_outputs.choice", "grammar", _one_of(self.choice)
        yield "structured_outputs.grammar", "grammar", self.grammar


class Constrained(Body):
    response_format: ResponseFormat = ResponseFormat()
    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: _JsonSchema | None = None
    guided_regex: str | None = None
    guided_choice: _Choices | None = None
    guided_grammar: str | None = None
    json_schema: _JsonSchema | None = None
    grammar: str | None = None
    regex: str | None = None
    ebnf: str | None = None

    def structure(self) -> StructuredOutputConfig | None:
        """The one constraint that the fields ask for. Clients may state it twice, to suit several servers."""
        given = [(name, kind, source) for name, kind, source in self._constraints() if source not in (None, "")]
        if not given:
            return None
        name, kind, source = given[0]
        for other, *constraint in given[1:]:
            if constraint != [kind, source]:
                raise InputError(f"{name} and {other} each say what the answer is like. Give one of them.")
        return StructuredOutputConfig(**{kind: source})

    def _constraints(self) -> Iterator[tuple[str, str, Any]]:
        """Each field's name, its kind of constraint, and its source if it is given."""
        yield "response_format", "json_schema", self.response_format.asked_schema()
        yield from self.structured_outputs.constraints()
        yield "guided_json", "json_schema", self.guided_json
        yield "guided_regex", "regex", self.guided_regex
        yield "guided_choice", "grammar", _one_of(self.guided_choice)
        yield "guided_grammar", "grammar", self.guided_grammar
        yield "json_schema", "json_schema", self.json_schema
        yield "grammar", "grammar", self.grammar
        yield "regex", "regex", self.regex
        yield "ebnf", "grammar", self.ebnf


def _one_of(choices: list[str] | None) -> str | None:
    """A Lark grammar of exactly these texts."""
    return "start: " + " | ".join(json.dumps(each, ensure_ascii=False) for each in choices) if choices else None


ACCOUNTING: tuple[str, ...] = ("user", "metadata", "store", "service_tier", "safety_identifier")
ACCOUNTING += ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
_AS_THEY_ARE = set(OPTION_NAMES) - {"logprobs", "prediction", "tools", "tool_choice", "stop_token_ids"}
"""A body's field that has an option's name is that option, but for those that have another form here."""
_Stop = Annotated[str, Field(max_length=256)]
Stops = Annotated[list[_Stop], Field(max_length=16)]

_OF_VLLM = refused(
    *("allowed_token_ids", "bad_words", "logits_processors", "structural_tag", "guided_whitespace_pattern"),
    *("truncate_prompt_tokens", "repetition_detection", "prompt_embeds", "prompt_logprobs"),
    *("logprob_token_ids", "chat_template", "documents"),
    use_beam_search=False,
    best_of=1,
    add_special_tokens=False,
    include_reasoning=True,
    mm_processor_kwargs={},
    media_io_kwargs={},
)
_OF_LLAMA_CPP = refused(
    *("grammar_triggers", "samplers", "lora", "image_data"),
    grammar_lazy=False,
    typical_p=1,
    tfs_z=1,
    top_n_sigma=-1,
    **dict.fromkeys(("mirostat", "dynatemp_range", "dry_multiplier", "xtc_probability"), 0),
    **dict.fromkeys(("n_indent", "n_probs", "t_max_predict_ms"), 0),
)
_OF_SGLANG = refused("stop_regex", "custom_logit_processor", "lora_path", no_stop_trim=False)
_OF_OTHER_APIS = refused(
    *("format", "text", "output_config", "output_format", "stop_sequences", "max_output_tokens"),
    *("reasoning", "think", "enable_thinking", "thinking_token_budget"),
    reasoning_budget=-1,
)
_OF_PYTHON = {name: default_of(GenerationConfig, name) for name in OPTION_NAMES}


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class Generating(Constrained):
    REFUSED = _OF_PYTHON | _OF_VLLM | _OF_LLAMA_CPP | _OF_SGLANG | _OF_OTHER_APIS

    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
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
    """This field and the rest are ovgenai's own."""
    min_p: float | None = None
    repetition_penalty: float | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    include_stop_str_in_output: bool | None = None
    stop_token_ids: Items[int] = Field([])
    min_tokens: int | None = Field(None, ge=0)
    n_predict: int = Field(-1, ge=-1)
    """This field and the next are llama.cpp's names for `max_tokens` and `repetition_penalty`."""
    repeat_penalty: float | None = None

    def options(self, most: int) -> dict[str, Any]:
        """The request's options for `generate`.

        Clients such as Docling ask for a whole context's worth of tokens, and get at most the server's limit.
        """
        tokens = min(self.max_completion_tokens or max(self.n_predict, 0) or self.max_tokens or most, most)
        options = self.model_dump(include=_AS_THEY_ARE, exclude_none=True) | {"max_new_tokens": tokens}
        options["structured_output_config"] = self.structure()
        if self.repeat_penalty is not None:
            options.setdefault("repetition_penalty", self.repeat_penalty)
        if self.min_tokens is not None:
            options["min_new_tokens"] = self.min_tokens
        if self.stop_token_ids:
            options["stop_token_ids"] = set(self.stop_token_ids)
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
        """The number of copies of each answer. Greedy decoding has one answer, which serves for all `n`."""
        return self.n if self.temperature == 0 else 1


class Link(BaseModel):
    url: str
    detail: Literal["auto", "low", "high", "original"] | None = None


class InputAudio(BaseModel):
    data: str


class File(BaseModel):
    file_data: str | None = None


class ContentPart(BaseModel):
    type: Literal["text", "refusal", "image_url", "video_url", "audio_url", "input_audio", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: Link | str | None = None
    video_url: Link | str | None = None
    audio_url: Link | str | None = None
    input_audio: InputAudio | None = None
    file: File | None = None


class FunctionCall(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str = ""
    function: FunctionCall


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Items[ContentPart] | str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: Items[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


class _Allowed(BaseModel):
    mode: Literal["auto", "required"]
    tools: Items[Tool]


class AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class PredictedOutput(BaseModel):
    type: Literal["content"] = "content"
    content: Items[ContentPart] | str

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text or "" for part in self.content)


class Chat(Generating):
    IGNORED = (*ACCOUNTING, "verbosity")
    REFUSED = Generating.REFUSED | refused(
        "audio",
        "functions",
        "moderation",
        "web_search_options",
        modalities=["text"],
        function_call="none",
    )

    messages: Items[Message] = Field(min_length=1)
    tools: list[Tool] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | Tool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    prediction: PredictedOutput | None = None

    chat_template_kwargs: dict[str, Any] | None = None
    """This field and the rest are ovgenai's own."""
    thinking_token_budget: int | None = Field(None, ge=-1)
    reasoning_budget: int = Field(-1, ge=-1)
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    detail: str | None = None
    pan_and_scan: bool | None = None
    max_visual_tokens: int | None = None
    pruning_ratio: float | None = None

    def options(self, most: int) -> dict[str, Any]:
        if self.add_generation_prompt == self.continue_final_message:
            raise InputError("add_generation_prompt must be the opposite of continue_final_message. Leave it out.")
        budget = self.reasoning_budget if self.thinking_token_budget is None else self.thinking_token_budget
        return (
            super().options(most)
            | self._tool_options()
            | {
                "logprobs": max(1, self.top_logprobs) if self.logprobs else 0,
                "max_reasoning_tokens": None if budget == -1 else budget,
                "prediction": self.prediction and self.prediction.text,
            }
        )

    def _tool_options(self) -> dict[str, Any]:
        choice = self.tool_choice
        if isinstance(choice, str):
            mode = choice
            allowed = self.tools
        elif isinstance(choice, Tool):
            mode = "required"
            allowed = [choice]
        else:
            mode = choice.allowed_tools.mode
            allowed = choice.allowed_tools.tools
        names = {tool.function.name for tool in allowed}
        offered = (tool for tool in self.tools if tool.function.name in names)
        tools = [tool.model_dump(exclude_none=True, exclude={"function": {"strict"}}) for tool in offered]
        is_parallel = self.parallel_tool_calls and not isinstance(choice, Tool)
        return {"tools": tools, "tool_choice": mode, "parallel_tool_calls": is_parallel}


class Dialect(Body):
    """A form that is translated to `Chat`. Those of that form's fields which it lacks mean the same here."""

    model_config = ConfigDict(extra="allow")
    REFUSED = refused(n=1, logprobs=False, top_logprobs=0)
    PASSED = frozenset({*Chat.model_fields, *Chat.REFUSED})

    def as_chat(self, translated: dict[str, Any], **defaults: Any) -> Chat:
        """The request as OpenAI's `Chat`. In `translated`, None stands for what the client did not ask for."""
        fields = {name: value for name, value in translated.items() if value is not None}
        for name, value in (self.model_extra or {}).items():
            if name in self.PASSED and name not in self.IGNORED and fields.setdefault(name, value) != value:
                raise InputError(f"{name} contradicts this API's own field for it. Leave it out.")
        return bodies.read(Chat, defaults | fields)
