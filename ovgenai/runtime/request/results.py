"""A request's results: texts, log-probabilities, finish reasons and token usage."""

import json
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from ovgenai.errors import InputError
from ovgenai.media import markup
from ovgenai.media.images import Picture, open_picture
from ovgenai.runtime.request.boxes import Box, draw
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.regions import KeptRegions

_BY_ANSWER = (
    *("texts", "token_ids", "scores", "logprobs", "finish_reasons", "parsed", "confidence", "probabilities"),
    *("instances", "contents", "reasoning_contents", "tool_calls", "boxes"),
)
REASONING, CONTENT = "reasoning_content", "content"


class GenerationFinishReason(Enum):
    NONE = 0
    """The request was cancelled."""
    STOP = 1
    LENGTH = 2
    TOOL_CALL = 3


class TokenLogprob(NamedTuple):
    """Of the model's own distribution, before penalties, temperature and grammar."""

    token: int
    logprob: float
    top: dict[int, float]
    """The likeliest tokens at this step, likeliest first."""


class Delta(NamedTuple):
    """A piece of a streamed reply."""

    kind: str
    """ "reasoning_content" or "content"."""
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str

    def as_json(self) -> dict[str, Any]:
        """In OpenAI's form."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    visual_tokens: int = 0
    cached_tokens: int = 0
    """Prompt tokens that an earlier request had already computed."""
    completion_tokens: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass
class DecodedResults:
    """Each list has one entry for each answer."""

    texts: list[str]
    token_ids: list[list[int]]
    scores: list[float]
    """The sum of the tokens' log-probabilities: under the length penalty for beams, and 0 for plain greedy decoding."""
    logprobs: list[list[TokenLogprob]]
    finish_reasons: list[GenerationFinishReason]
    usage: Usage
    perf_metrics: PerfMetrics
    extra_outputs: dict[str, np.ndarray] = field(default_factory=dict)
    kept_regions: list[KeptRegions] = field(default_factory=list)
    """One for each picture and video of the prompt, if any was pruned."""
    parsed: list[Any] = field(default_factory=list)
    """With a `schema`, each answer's value; None if it was cancelled."""
    confidence: list[dict[str, float]] = field(default_factory=list)
    """With a `schema`: by a field's path, such as `items[0].price`, the lowest probability of its tokens."""
    probabilities: list[dict[str, float]] = field(default_factory=list)
    """With `choices`, that of each. They add up to 1."""
    instances: list[Any] = field(default_factory=list)
    """With a pydantic model as the `schema`, each answer as an instance of it."""
    contents: list[str] = field(default_factory=list)
    """Each text without its reasoning and its tool calls."""
    reasoning_contents: list[str] = field(default_factory=list)
    tool_calls: list[list[ToolCall]] = field(default_factory=list)
    boxes: list[list[Box]] = field(default_factory=list)
    """What each answer locates in the prompt's last picture, in that picture's own pixels."""
    _picture: Picture | None = field(default=None, repr=False, compare=False)

    def draw_boxes(self, index: int = 0, *, on: Image.Image | None = None) -> Image.Image:
        """The picture with the boxes of an answer."""
        if not (picture := self._picture if on is None else open_picture(on)):
            raise InputError("The result has no boxes, or its picture came encoded. Pass the picture as `on`.")
        return draw(self.boxes[index], Image.fromarray(picture.load().copy()))

    def message(self, index: int = 0) -> dict[str, Any]:
        """An answer in OpenAI's form, to add to the messages of the next turn."""
        calls = [call.as_json() for call in self.tool_calls[index]]
        optional = {REASONING: self.reasoning_contents[index], "tool_calls": calls}
        return {"role": "assistant", CONTENT: self.contents[index]} | {
            key: each for key, each in optional.items() if each
        }

    @property
    def tokens(self) -> list[list[int]]:
        """openvino.genai's name for `token_ids`."""
        return self.token_ids

    def __str__(self) -> str:
        if len(self.texts) == 1:
            return self.texts[0]
        return "\n".join(f"{score:f}: {text}" for score, text in zip(self.scores, self.texts, strict=True))

    def _repr_html_(self) -> str:
        parts = [
            *(regions._repr_html_() for regions in self.kept_regions),
            *map(markup.text, self.texts),
        ]
        with suppress(InputError):
            parts.insert(0, markup.picture(self.draw_boxes(), 720))
        tables = {("Field", "Confidence"): self.confidence, ("Choice", "Probability"): self.probabilities}
        for header, groups in tables.items():
            parts += [markup.table(header, ((key, markup.share(each[key])) for key in each)) for each in groups]
        metrics = self.perf_metrics
        notes = [f"First token {metrics.get_ttft().mean / 1000:.2f} s"]
        notes += [f"{speed:.1f} tokens/s"] if (speed := metrics.get_throughput().mean) else []
        notes.append("{} prompt tokens ({} visual, {} cached)".format(*astuple(self.usage)))
        notes += ["cut by the token limit"] * (GenerationFinishReason.LENGTH in self.finish_reasons)
        return "".join([*parts, markup.note(" · ".join(notes))])


def joined(results: list[DecodedResults]) -> DecodedResults:
    """The results of several prompts as one. Extra outputs of later prompts are named `name:1` and so on."""
    first, *others = results
    for index, other in enumerate(others, 1):
        for name in _BY_ANSWER:
            getattr(first, name).extend(getattr(other, name))
        first.usage += other.usage
        first.perf_metrics += other.perf_metrics
        first.extra_outputs |= {f"{name}:{index}": values for name, values in other.extra_outputs.items()}
    return first


EncodedResults = VLMDecodedResults = DecodedResults  # openvino.genai has three classes where one serves
