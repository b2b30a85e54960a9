"""/v1/chat/completions and /v1/completions."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fastapi.responses import JSONResponse

from ovgenai.errors import InputError
from ovgenai.pipelines import internal
from ovgenai.pipelines.base import Pipeline
from ovgenai.runtime.multimodal.budget import PlannedVisual
from ovgenai.runtime.request.reports import as_json
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason, joined
from ovgenai.runtime.tasks.generation import streaming
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.server import forms
from ovgenai.server.policy import Policy
from ovgenai.server.service import Service
from ovgenai.server.sources import Sources
from ovgenai.server.tools import Tools
from ovgenai.server.work import EVENTS, Reply, Streamed, event

Choice = dict[str, Any]


@dataclass
class _Run:
    service: Service
    model: str
    form: forms.Generating
    requests: list[Request]
    head: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        is_chat = isinstance(self.form, forms.Chat)
        kind = "chat.completion" + ".chunk" * self.form.stream if is_chat else "text_completion"
        name = f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        self.head = {"id": name, "object": kind, "created": int(time.time()), "model": self.model}
        if self.form.stream and (self.form.n > 1 or len(self.requests) > 1):
            raise InputError("Only a single answer can be streamed. Give one prompt, and leave n out.")

    def whole(self, choice: Callable[[DecodedResults, int], Choice]) -> Reply:
        result = joined([streaming.run(request, None) for request in self.requests])
        self.service.count(self.model, result)
        choices = [{"index": index} | choice(result, index) for index in range(len(result.texts))]
        return JSONResponse(self.head | {"choices": choices} | _accounts(result))

    def streamed(self, piece: Callable[[str], Choice | None], last: Callable[[DecodedResults], Choice]) -> Reply:
        def events() -> Iterator[bytes]:
            with streaming.Stream(self.requests[0]) as stream:
                for choice in filter(None, map(piece, stream)):
                    yield event(self.head | {"choices": [{"index": 0, "finish_reason": None} | choice]})
            assert stream.result is not None
            self.service.count(self.model, stream.result)
            yield event(self.head | {"choices": [{"index": 0} | last(stream.result)]})
            if self.form.stream_options.include_usage:
                yield event(self.head | {"choices": []} | _accounts(stream.result))
            yield b"data: [DONE]\n\n"

        return Streamed(EVENTS, events())


def completions(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    form = service.read(forms.Completion, body)
    name, pipeline = service.model(form.model, Pipeline)
    options = form.options(service.policy.max_tokens) | {"cancel": cancel, "apply_chat_template": False}
    prompts = [form.prompt] if isinstance(form.prompt, str) else form.prompt
    run = _Run(service, name, form, [internal.new_request(pipeline, prompt, options) for prompt in prompts])
    if form.stream:
        return run.streamed(
            lambda text: {"text": text}, lambda result: {"text": "", "finish_reason": _reason(result, 0)}
        )
    return run.whole(
        lambda result, index: {"text": result.texts[index], "logprobs": None, "finish_reason": _reason(result, index)}
    )


def chat(service: Service, body: bytes, cancel: threading.Event) -> Reply:
    form = service.read(forms.Chat, body)
    form.max_tokens = form.max_completion_tokens or form.max_tokens
    name, pipeline = service.model(form.model, Pipeline)
    tokenizer = internal.chat_tokenizer(pipeline)
    tools = Tools(form, template_knows=any("tools" in template for template in tokenizer.templates.values()))
    options = form.options(service.policy.max_tokens) | {"cancel": cancel}
    options["structured_output_config"] = form.response_format.structure()
    options |= tools.options() | {"logprobs": max(1, form.top_logprobs) if form.logprobs else 0}
    options["prediction"] = form.prediction and form.prediction.text
    messages, details = _messages(form, tools, service.policy)
    if details == {"low"}:
        options.setdefault("detail", "low")
    _check_media(request := internal.new_request(pipeline, messages, options), service.policy)

    def token(index: int, logprob: float) -> dict[str, Any]:
        text = tokenizer.text.decode([index], skip_special_tokens=False)
        return {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}

    def choice(result: DecodedResults, index: int, key: str = "message") -> Choice:
        text, calls = tools.read(result.texts[index])
        message: dict[str, Any] = {"role": "assistant", "content": text} if tools or not form.stream else {}
        if calls:
            message["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)] if form.stream else calls
        tokens = [
            token(each.token, each.logprob)
            | {"top_logprobs": [token(*pair) for pair in each.top.items()][: form.top_logprobs]}
            for each in result.logprobs[index]
        ]
        return {
            key: message,
            "logprobs": {"content": tokens} if form.logprobs else None,
            "finish_reason": "tool_calls" if calls else _reason(result, index),
        }

    run, opening = _Run(service, name, form, [request]), [{"role": "assistant"}]
    if not form.stream:
        return run.whole(choice)
    return run.streamed(  # text that may turn out to be a call is held back
        lambda text: None if tools else {"delta": (opening.pop() if opening else {}) | {"content": text}},
        lambda result: choice(result, 0, "delta"),
    )


def _messages(form: forms.Chat, tools: Tools, policy: Policy) -> tuple[list[dict[str, Any]], set[str | None]]:
    """Made anew, with bytes for all media. Also the details that pictures ask for."""
    sources, messages, details, preface, count = Sources(policy), [], set(), tools.preface(), 0
    for number, message in enumerate(form.messages):
        if message.content is None and not message.tool_calls:
            raise InputError(f"messages[{number}] has no content. Give a string or a list of parts.")
        parts = message.content or ""
        parts = [forms.Part(type="text", text=parts)] if isinstance(parts, str) else parts
        content: list[dict[str, Any]] = []
        if preface and message.role == "user":
            content, preface = [{"type": "text", "text": preface}], ""
        for index, part in enumerate(parts):
            where, value = f"messages[{number}].content[{index}]", getattr(part, part.type)
            if value is None:
                raise InputError(f"{where} has no {part.type}. Add it.")
            if part.type == "text":
                content.append({"type": "text", "text": value})
                continue
            _check_count(count := count + 1, policy)
            kind = part.type.removesuffix("_url").removeprefix("input_")
            url = f"data:;base64,{value.data}" if isinstance(value, forms.InputAudio) else getattr(value, "url", value)
            content.append({"type": kind, kind: sources.read(url, where)})
            details.add(getattr(value, "detail", None))
        messages.append(tools.message(message, content))
    return messages, details


def _check_media(request: Request, policy: Policy) -> None:
    """A planned prompt knows the media's sizes, and has decoded no picture."""
    planned = [item for item, _ in request.planned.media if isinstance(item, PlannedVisual)]
    for visual in (item.visual for item in planned):
        if visual.size.height * visual.size.width > policy.max_megapixels * 10**6:
            raise InputError(
                f"{visual.name} is {visual.size}; the limit is {policy.max_megapixels} megapixels. Shrink it."
            )
    _check_count(sum(item.frame_count for item in planned), policy)


def _check_count(count: int, policy: Policy) -> None:
    if count > policy.max_frames:
        raise InputError(f"The request has more than {policy.max_frames} pictures, pages and frames. Split it.")


def _reason(result: DecodedResults, index: int) -> str:
    return "length" if result.finish_reasons[index] is GenerationFinishReason.LENGTH else "stop"


def _accounts(result: DecodedResults) -> dict[str, Any]:
    usage, ours = result.usage, as_json(result)
    counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    details = {"cached_tokens": usage.cached_tokens, "image_tokens": usage.visual_tokens}
    return {
        "usage": counts | {"total_tokens": sum(counts.values()), "prompt_tokens_details": details},
        "ovgenai": {key: ours[key] for key in ("timing", "tiles", "kept_regions") if key in ours},
    }
