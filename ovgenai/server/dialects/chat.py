"""OpenAI's /v1/chat/completions."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from ovgenai.runtime.request.results import DecodedResults, ToolCall
from ovgenai.server import forms
from ovgenai.server.call import Call
from ovgenai.server.dialects.choices import Choice, Envelope, finish_reason
from ovgenai.server.generation import Answer
from ovgenai.server.work import Reply


def create(call: Call) -> Reply:
    answer = Answer(call, form := call.read(forms.Chat))
    envelope = Envelope(form, call.model_name, "chatcmpl", "chat.completion" + ".chunk" * form.stream)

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
        for event in answer.events():
            if isinstance(event, ToolCall):
                yield {"delta": {"tool_calls": [{"index": next(numbers)} | event.as_json()]}}
            else:
                yield from ({"delta": {event.kind: piece}} for piece in event.pieces)
        yield {"delta": {}} | ending(answer.result, 0)

    return envelope.streamed(chunks(), lambda: answer.result) if form.stream else envelope.whole(answer.run(), choice)
