"""OpenAI's /v1/completions."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ovgenai.errors import InputError
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.runtime.request.results import DecodedResults, TokenLogprob, joined
from ovgenai.runtime.tasks.generation import streaming
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.server.bodies import refused
from ovgenai.server.call import Call
from ovgenai.server.dialects.choices import Choice, Envelope, finish_reason
from ovgenai.server.forms import Generating
from ovgenai.server.work import Reply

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


def create(call: Call) -> Reply:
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
    envelope = Envelope(form, call.model_name, "cmpl", "text_completion", len(form.prompts))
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
    call.count(result := joined(streaming.run_together(requests)))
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
