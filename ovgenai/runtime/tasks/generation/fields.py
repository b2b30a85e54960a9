"""Reads a picture into a schema with one question for each field, over one encoding and a shared prefix.

Asked for a whole object, a small model runs one field into the next. Held to a grammar, it also misreads more. So a
field is first answered freely, and only an answer that does not suit its part of the schema is made again under it.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import closing, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ovgenai.errors import UnusableAnswer
from ovgenai.runtime.decoding.schema.parts import step, walk
from ovgenai.runtime.decoding.schema.reading import Schema
from ovgenai.runtime.decoding.schema.relaxing import SchemaChecker, normalised
from ovgenai.runtime.engine.scheduler import Compute, Encode, Work
from ovgenai.runtime.request.cancellation import Cancelled
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.results import CONTENT, DecodedResults, Delta, GenerationFinishReason, Usage
from ovgenai.runtime.tasks.generation.messages import Conversation, Message
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.tasks.generation.request import Request, Step

_DEFINITIONS = ("$defs", "definitions")
_PLAIN_KEYS = {"type", "properties", "required", "title", "description", "$schema", "$id", "$comment", *_DEFINITIONS}
_FREE_TOKENS = 128
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_value_at = json.JSONDecoder(strict=False).raw_decode

Planner = Callable[[Conversation, GenerationConfig], PlannedPrompt]


def goes_by_field(conversation: Conversation, schema: Schema, config: GenerationConfig) -> bool:
    """Whether the request is about a picture, and its schema is an object whose fields do not depend on each other."""
    value = schema.value
    keys = {key for key in value if (key, value[key]) != ("additionalProperties", False)}
    references = [str(part["$ref"]) for _, part in walk(value) if "$ref" in part]
    fields: Any = value.get("properties")
    is_plain = keys <= _PLAIN_KEYS and value.get("type", "object") == "object" and isinstance(fields, dict) and fields
    if not (config.by_field and is_plain and set(value.get("required", ())) <= fields.keys()):
        return False
    if not all(isinstance(part, dict) for part in fields.values()):
        return False
    if not all(each.startswith(tuple(f"#/{key}/" for key in _DEFINITIONS)) for each in references):
        return False
    has_picture = any(each.kind != "audio" for message in conversation.messages for each in message.attachments)
    is_question = conversation.messages[-1].role == "user" and not conversation.is_raw
    is_special = config.tools or conversation.tools or config.thinking or config.reasoning_effort or config.echo
    is_pruned = config.pruning_ratio  # what is kept depends on the question, so fields could not share it
    return has_picture and is_question and config.has_one_sequence() and not (is_special or is_pruned)


@dataclass(frozen=True)
class _Field:
    name: str
    root: dict[str, Any]

    @property
    def part(self) -> dict[str, Any]:
        return self.root["properties"][self.name]

    @property
    def words(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", self.name)

    @property
    def is_required(self) -> bool:
        return self.name in self.root.get("required", ())

    @property
    def types(self) -> set[str]:
        """Empty where a branch does not state its own."""
        branches = self.part.get("anyOf", [self.part])
        stated: list[Any] = [each.get("type") if isinstance(each, dict) else None for each in branches]
        if not all(stated):
            return set()
        return {name for each in stated for name in (each if isinstance(each, list) else [each])}

    @property
    def may_be_absent(self) -> bool:
        return "null" in self.types or not self.is_required

    @property
    def alone(self) -> dict[str, Any]:
        """The schema of an object with only this field. One that may be left out may be null."""
        part = self.part if self.is_required else {"anyOf": [self.part, {"type": "null"}]}
        definitions = {key: self.root[key] for key in _DEFINITIONS if key in self.root}
        return {"type": "object", "properties": {self.name: part}, "required": [self.name]} | definitions

    @property
    def question(self) -> str:
        notes = [self.part.get("description"), "null if there is none" * ("null" in self.types)]
        if isinstance(self.part.get("enum"), list):
            notes.append(f"one of {json.dumps(self.part['enum'], ensure_ascii=False)}")
        note = "; ".join(str(each).rstrip(".") for each in notes if each)
        return f" What is the {self.words}{f' ({note})' * bool(note)}? Answer in JSON."

    def suited(self, value: Any) -> Any:
        """A free answer as the field's own type. Raises UnusableAnswer if it does not suit."""
        if isinstance(value, str):
            value = " ".join(value.split())
            if not value:
                raise UnusableAnswer("The answer is empty.")
            value = json.loads(value) if "string" not in self.types and _NUMBER.fullmatch(value) else value
        SchemaChecker(normalised(deepcopy(self.alone))).check(json.dumps({self.name: value}))
        return value


class _Answer(NamedTuple):
    value: Any
    confidence: dict[str, float]
    result: DecodedResults


@dataclass(kw_only=True)
class FieldsRequest(Request):
    """Its result is as one answer's would be. Its tokens are those of the fields' answers, end to end."""

    conversation: Conversation
    plan: Planner
    _spent: list[DecodedResults] = field(default_factory=list)

    def work(self, wants_deltas: bool = False) -> Work[DecodedResults]:
        assert self.schema is not None
        answers = {}
        for each in (_Field(name, self.schema.value) for name in self.schema.value["properties"]):
            is_scalar = each.types and each.types <= {"string", "number", "integer", "null"}
            answer = (yield from self._freely(each)) if is_scalar else None
            if not (answer or self._is_over):
                answer = yield from self._under_schema(each)
            if not answer or self._is_over:
                break
            if each.is_required or answer.value is not None or "null" in each.types:
                answers[each.name] = answer
        self.result = result = self._joined(answers)
        if self._is_over:
            return result
        with suppress(Cancelled):
            yield Compute([], Step(result.token_ids[0], result.texts[0], [Delta(CONTENT, result.texts[0])]))
            if self.on_answer:
                self.on_answer(result)
        return result

    @property
    def _is_over(self) -> bool:
        return self.is_stopped or (
            bool(self._spent) and self._spent[-1].finish_reasons[0] is GenerationFinishReason.NONE
        )

    def _freely(self, each: _Field) -> Work[_Answer | None]:
        """The model goes on from the field's key. It reads a number best as a string, too."""
        quote = "" if each.may_be_absent else ' "'
        opening = Message("assistant", [f"{{{json.dumps(each.words, ensure_ascii=False)}:{quote}"])
        asked = self.conversation.with_text(each.question)
        config = copy(self.config)
        config.schema = None
        config.continue_final_message = True
        config.max_new_tokens = min(config.max_new_tokens, _FREE_TOKENS)
        request = yield from self._part(replace(asked, messages=[*asked.messages, opening]), config, None)
        result = yield from self._run(request, lambda text: _first_value(quote + text) is not None)
        found = _first_value(quote + result.texts[0])
        with suppress(UnusableAnswer):
            if found:
                tokens = result.logprobs[0]
                lowest = min(token.logprob for token in tokens[:-1] or tokens)  # the last one closes the value
                return _Answer(each.suited(found[0]), {step("", each.name): math.exp(lowest)}, result)
        return None

    def _under_schema(self, each: _Field) -> Work[_Answer | None]:
        schema = Schema.read(each.alone)
        asked = self.conversation.with_text(schema.instruction)
        request = yield from self._part(asked, copy(self.config), schema)
        result = yield from self._run(request, lambda _: False)
        return None if self._is_over else _Answer(result.parsed[0][each.name], result.confidence[0], result)

    def _part(self, conversation: Conversation, config: GenerationConfig, schema: Schema | None) -> Work[Request]:
        with suppress(Cancelled):  # the part learns of it too, and gives the result
            yield Encode()  # planning may read the picture
        planned = self.plan(conversation, config)
        return Request(self.model, planned, config, self.metrics, self.cancel, schema, encoded=self.encoded)

    def _run(self, request: Request, is_whole: Callable[[str], bool]) -> Work[DecodedResults]:
        """Runs a part without its outputs, which are no part of the whole answer's text."""
        text = ""
        with closing(request.work()) as work:
            error: Exception | None = None
            while True:
                try:
                    need = work.throw(error) if error else next(work)
                except StopIteration as end:
                    if isinstance(error, Cancelled):  # also at its last token, since nothing was parsed
                        end.value.finish_reasons[0] = GenerationFinishReason.NONE
                    self._spent.append(end.value)
                    return end.value
                if isinstance(need, Compute) and need.output is not None:
                    text += need.output.text
                    need.output = None
                    request.is_stopped = is_whole(text)
                try:
                    error = None
                    yield need
                except Exception as thrown:
                    error = thrown

    def _joined(self, answers: dict[str, _Answer]) -> DecodedResults:
        assert self.schema is not None
        first = self._spent[0]
        value = {name: answer.value for name, answer in answers.items()}
        text = json.dumps(value, ensure_ascii=False)
        is_whole = not self._is_over
        usage = sum((each.usage for each in self._spent), Usage())
        self.metrics.input_tokens = usage.prompt_tokens
        self.metrics.generated_tokens = usage.completion_tokens
        durations = self.metrics.durations  # each part has recorded these, from the start of the whole
        durations["generate"] = durations["generate"][-1:]
        durations["first_token"] = durations["first_token"][:1]
        return DecodedResults(
            texts=[text],
            token_ids=[[token for answer in answers.values() for token in answer.result.token_ids[0]]],
            scores=[sum(answer.result.scores[0] for answer in answers.values())],
            logprobs=[[token for answer in answers.values() for token in answer.result.logprobs[0]]],
            finish_reasons=[GenerationFinishReason.STOP if is_whole else self._spent[-1].finish_reasons[0]],
            usage=replace(usage, visual_tokens=first.usage.visual_tokens),
            perf_metrics=self.metrics,
            kept_regions=first.kept_regions,
            parsed=[value if is_whole else None],
            confidence=[{path: share for answer in answers.values() for path, share in answer.confidence.items()}],
            instances=[self.schema.instance(text) if is_whole else None] if self.schema.model else [],
            contents=[text],
            reasoning_contents=[""],
            tool_calls=[[]],
            boxes=[[]],
        )


def _first_value(text: str) -> tuple[Any] | None:
    """The JSON value that starts the text, once something shows that it has ended."""
    text = text.lstrip()
    with suppress(ValueError, RecursionError):
        value, end = _value_at(text)
        if isinstance(value, str) or re.match(r"\s*}|,?\s", text[end:]):
            return (value,)
    return None
