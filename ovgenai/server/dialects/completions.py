"""OpenAI's /v1/chat/completions and /v1/completions, which share one envelope of choices."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, count
from typing import Annotated, Any, TypeAlias

import numpy as np
from fastapi.responses import JSONResponse
from pydantic import Field

from ovgenai.errors import InputError
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.runtime.request.results import (
    DecodedResults,
    GenerationFinishReason,
    TokenLogprob,
    ToolCall,
    as_json,
    joined,
)
from ovgenai.runtime.tasks.generation import streaming
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.server import forms
from ovgenai.server.bodies import refused
from ovgenai.server.forms import Generating
from ovgenai.server.generation import Answer
from ovgenai.server.service import Call
from ovgenai.server.work import DONE, EVENTS, Reply, Streamed, event

Choice: TypeAlias = dict[str, Any]


class Envelope:
    def __init__(self, form: Generating, identity: dict[str, Any], prefix: str, kind: str, prompts: int = 1) -> None:
        if form.stream and form.n * prompts > 1:
            raise InputError("Only a single answer can be streamed. Give one prompt, and leave n out.")
        self._form = form
        name = f"{prefix}-{secrets.token_hex(12)}"
        self._head = {"id": name, "object": kind, "created": int(time.time())} | identity

    def whole(self, result: DecodedResults, choice: Callable[[DecodedResults, int], Choice]) -> Reply:
        choices = (choice(result, index) for index in range(len(result.texts)) for _ in range(self._form.copies))
        numbered = [{"index": index} | each for index, each in enumerate(choices)]
        return JSONResponse(self._head | {"choices": numbered} | _accounts(result))

    def streamed(self, choices: Iterable[Choice], result: Callable[[], Any]) -> Reply:
        def events() -> Iterator[bytes]:
            for choice in choices:
                yield event(self._head | {"choices": [{"index": 0, "finish_reason": None} | choice]})
            if self._form.stream_options.include_usage:
                yield event(self._head | {"choices": []} | _accounts(result()))
            yield DONE

        return Streamed(EVENTS, events())


def finish_reason(result: DecodedResults, index: int) -> str:
    if result.finish_reasons[index] is GenerationFinishReason.LENGTH:
        return "length"
    return "tool_calls" if result.tool_calls[index] else "stop"


def _accounts(result: DecodedResults) -> dict[str, Any]:
    usage = result.usage
    ours = as_json(result)
    counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    details = {"cached_tokens": usage.cached_tokens, "image_tokens": usage.visual_tokens}
    return {
        "usage": counts | {"total_tokens": sum(counts.values()), "prompt_tokens_details": details},
        "ovgenai": {key: ours[key] for key in ("timing", "tiles", "kept_regions") if key in ours},
    }


def create_chat(call: Call) -> Reply:
    form = call.read(forms.Chat)
    answer = Answer(call, form)
    envelope = Envelope(form, call.identity, "chatcmpl", "chat.completion" + ".chunk" * form.stream)

    def token(index: int, logprob: float) -> dict[str, Any]:
        text = answer.tokenizer.decode([index], skip_special_tokens=False)
        return {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}

    def ending(result: DecodedResults, index: int) -> Choice:
        tokens = [
            token(each.token, each.logprob)
            | {"top_logprobs": [token(*pair) for pair in each.top.items()][: form.top_logprobs]}
            for each in result.logprobs[index]
        ]
        return {
            "logprobs": {"content": tokens} if form.logprobs else None,
            "finish_reason": finish_reason(result, index),
        }

    def choice(result: DecodedResults, index: int) -> Choice:
        message = result.message(index)
        if result.tool_calls[index]:
            message["content"] = message["content"] or None
        return {"message": message} | ending(result, index)

    def chunks() -> Iterator[Choice]:
        yield {"delta": {"role": "assistant", "content": ""}}
        numbers = count()
        for output in answer.events():
            if isinstance(output, ToolCall):
                yield {"delta": {"tool_calls": [{"index": next(numbers)} | output.as_json()]}}
            else:
                yield from ({"delta": {output.kind: piece}} for piece in output.pieces)
        yield {"delta": {}} | ending(answer.result, 0)

    return envelope.streamed(chunks(), lambda: answer.result) if form.stream else envelope.whole(answer.run(), choice)


_Tokens = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(min_length=1, fail_fast=True)]


class Completion(Generating):
    REFUSED = Generating.REFUSED | refused(suffix="", add_special_tokens=True)

    prompt: str | Annotated[list[str | _Tokens], Field(min_length=1, max_length=64, fail_fast=True)] | _Tokens
    max_tokens: int | None = Field(16, ge=1)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
    best_of: int = 1

    @property
    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)


def create_completion(call: Call) -> Reply:
    form = call.read(Completion)
    if form.best_of > form.n:
        raise InputError("best_of is above n, which this server does not implement. Leave it out.")
    if form.echo and form.logprobs is not None:
        raise InputError("echo with logprobs asks for the prompt's, which this server does not give. Leave one out.")
    pipeline = call.pipeline(form.model, GENERATION)
    tokenizer = internal.chat_tokenizer(pipeline).text
    options = form.options(call.policy.max_tokens) | {"cancel": call.cancel, "apply_chat_template": False}
    options["continue_final_message"] = True
    options["logprobs"] = 0 if form.logprobs is None else max(1, form.logprobs)
    envelope = Envelope(form, call.identity, "cmpl", "text_completion", len(form.prompts))
    requests = [internal.new_request(pipeline, _prompt(each, form, tokenizer), options) for each in form.prompts]

    def choice(result: DecodedResults, index: int) -> Choice:
        logprobs = None if form.logprobs is None else _logprobs(result.logprobs[index], tokenizer)
        return {"text": result.texts[index], "logprobs": logprobs, "finish_reason": finish_reason(result, index)}

    def chunks() -> Iterator[Choice]:
        with streaming.Stream(requests[0]) as stream:
            yield from ({"text": text} for text in stream)
        assert stream.result is not None
        call.count(stream.result)
        yield choice(stream.result, 0) | {"text": ""}

    if form.stream:
        return envelope.streamed(chunks(), lambda: requests[0].result)
    result = joined(streaming.run_together(requests))
    call.count(result)
    return envelope.whole(result, choice)


def _prompt(given: str | list[int], form: Completion, tokenizer: TextTokenizer) -> str | PlannedPrompt:
    if isinstance(given, str):
        return given
    return PlannedPrompt(np.array(given, np.int64), echo=tokenizer.decode(given) if form.echo else "")


def _logprobs(entries: list[TokenLogprob], tokenizer: TextTokenizer) -> dict[str, Any]:
    def text(token: int) -> str:
        return tokenizer.decode([token], skip_special_tokens=False)

    tokens = [text(each.token) for each in entries]
    tops = (each.top | {each.token: each.logprob} for each in entries)
    return {
        "tokens": tokens,
        "token_logprobs": [each.logprob for each in entries],
        "top_logprobs": [{text(token): logprob for token, logprob in top.items()} for top in tops],
        "text_offset": [0, *accumulate(map(len, tokens))][:-1],
    }
