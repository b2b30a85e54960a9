"""The one request behind every dialect, and its one stream of events."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason, ToolCall
from ovgenai.runtime.tasks.generation import streaming
from ovgenai.server import forms
from ovgenai.server.call import Call
from ovgenai.server.messages import MessageReader, check_media


class Block(NamedTuple):
    """The reasoning or the content of a reply, as it comes."""

    kind: str
    pieces: Iterator[str]


class Answer:
    """Making one checks and plans the request, so that a refusal comes before any of the reply."""

    result: DecodedResults

    def __init__(self, call: Call, form: forms.Chat) -> None:
        pipeline, reader = call.pipeline(form.model, GENERATION), MessageReader(call.policy)
        options, messages = form.options(call.policy.max_tokens) | {"cancel": call.cancel}, reader.read(form.messages)
        if set(reader.details) == {"low"}:
            options.setdefault("detail", "low")
        self._call, self.request = call, internal.new_request(pipeline, messages, options)
        self.tokenizer, self.prompt_tokens = internal.chat_tokenizer(pipeline).text, len(self.request.planned)
        check_media(self.request, call.policy)

    def run(self) -> DecodedResults:
        return self._counted(streaming.run(self.request, None))

    def events(self) -> Iterator[Block | ToolCall]:
        """Of a single answer. `result` is set before the first call."""
        with streaming.Stream(self.request) as stream:
            for kind, deltas in groupby(stream.deltas(), lambda delta: delta.kind):
                yield Block(kind, (delta.text for delta in deltas))
        assert stream.result is not None
        yield from self._counted(stream.result).tool_calls[0]

    @property
    def is_cut(self) -> bool:
        return self.result.finish_reasons[0] is GenerationFinishReason.LENGTH

    @property
    def reasoning_tokens(self) -> int:
        return sum(map(len, self.tokenizer.encode_plain(self.result.reasoning_contents)))

    def _counted(self, result: DecodedResults) -> DecodedResults:
        self._call.count(result)
        self.result = result
        return result
