"""The one request behind every dialect, and its one stream of events."""

import copy
import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from ovgenai.errors import InputError
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.runtime.decoding.schema.relaxing import SchemaChecker, normalised
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason, ToolCall
from ovgenai.runtime.tasks.generation import streaming
from ovgenai.server import forms
from ovgenai.server.messages import MessageReader, check_media
from ovgenai.server.service import Call


class Block(NamedTuple):
    """The reasoning or the content of a reply, as it comes."""

    kind: str
    pieces: Iterator[str]


class Answer:
    """Making one checks and plans the request, so that a refusal comes before any of the reply."""

    result: DecodedResults

    def __init__(self, call: Call, form: forms.Chat) -> None:
        pipeline, reader = call.pipeline(form.model, GENERATION), MessageReader(call.service)
        options, messages = form.options(call.policy.max_tokens) | {"cancel": call.cancel}, reader.read(form.messages)
        if set(reader.details) == {"low"}:
            options.setdefault("detail", "low")
        self._call, self.request = call, internal.new_request(pipeline, messages, options)
        self.tokenizer, self.prompt_tokens = internal.chat_tokenizer(pipeline).text, len(self.request.planned)
        check_media(self.request, call.policy)
        self._pipeline = pipeline
        self._messages = messages
        self._options: dict[str, Any] = options
        self._checkers = {tool.function.name: _checker(tool.function) for tool in form.tools if tool.function.strict}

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
        self.result = replace(result, tool_calls=[self._strict(calls) for calls in result.tool_calls])
        return self.result

    def _strict(self, calls: list[ToolCall]) -> list[ToolCall]:
        """No grammar holds a model's own syntax, so calls that break a strict schema are made again as forced ones."""
        try:
            for call in calls:
                if checker := self._checkers.get(call.name):
                    checker.check(json.dumps(call.arguments))
        except InputError:
            names = {call.name for call in calls}
            options = self._options | {
                "tools": [tool for tool in self._options["tools"] if tool["function"]["name"] in names],
                "tool_choice": "required",
                "parallel_tool_calls": len(calls) > 1,
                "num_return_sequences": 1,
            }
            forced = streaming.run(internal.new_request(self._pipeline, self._messages, options), None)
            self._call.service.count(self._call.model_name, forced)
            if not forced.tool_calls[0]:
                raise
            return forced.tool_calls[0]
        return calls


def _checker(function: forms.Function) -> SchemaChecker:
    try:
        return SchemaChecker(normalised(copy.deepcopy(function.parameters or {})))
    except ValueError as error:
        raise InputError(f"Cannot use the parameters of the strict tool {function.name:.64}: {error}") from None
