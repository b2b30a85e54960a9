"""A request's results: texts, log-probabilities, finish reasons, usage, boxes and kept regions, and their JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw

from ovgenai.errors import InputError
from ovgenai.families.processing.plans import Plan
from ovgenai.media import markup
from ovgenai.media.images import Picture, Size, open_picture
from ovgenai.runtime.request.metrics import PerfMetrics

_COLOURS = ("#dc2626", "#1d4ed8", "#15803d", "#7e22ce", "#c2410c", "#0e7490")


class Box(NamedTuple):
    label: str
    left: float
    top: float
    right: float
    bottom: float


def placed(label: str, shares: Sequence[float], size: Size, picture: Picture | None) -> Box:
    """A box in the original picture's pixels.

    `shares` are of the sides of what the model saw, which is `picture` unless it came encoded.
    """
    corners = [(x * size.width, y * size.height) for x, y in (shares[:2], shares[2:])]
    if picture and picture.cut_from:
        corners = [picture.cut_from[1](*corner) for corner in corners]
    (left, right), (top, bottom) = (sorted(round(value, 1) for value in axis) for axis in zip(*corners, strict=True))
    return Box(label, left, top, right, bottom)


def draw(boxes: Iterable[Box], image: Image.Image) -> Image.Image:
    """Draws boxes on an image, in place. Each label has its own colour."""
    pen = ImageDraw.Draw(image)
    colours = dict[str, str]()
    height = max(10, max(image.size) // 50)
    for label, left, top, right, bottom in boxes:
        colour = colours.setdefault(label, _COLOURS[len(colours) % len(_COLOURS)])
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(1, height // 6))
        place = left, max(0, top - 1.2 * height)
        pen.rectangle(pen.textbbox(place, label, font_size=height), colour)
        pen.text(place, label, "white", font_size=height)
    return image


_DIMMED = 0.2
_SHOWN_FRAMES = 8


@dataclass(frozen=True, eq=False)
class KeptRegions:
    name: str
    size: Size
    """The size of the original picture, upright."""
    token_boxes: np.ndarray = field(repr=False)
    """`[tokens, 4]`: the left, top, right and bottom of each token of a frame, in the original's pixels."""
    kept: np.ndarray = field(repr=False)
    """bool `[frames, tokens]`. A picture is one frame, and frames that were encoded together count as their first."""
    times: list[float]
    """The time of each frame, in seconds."""
    _load: Callable[[int], np.ndarray] | None = field(repr=False)

    @property
    def boxes(self) -> np.ndarray:
        """The boxes of the kept tokens, frame after frame."""
        return self.token_boxes[np.nonzero(self.kept)[1]]

    def draw(self, frame: int = 0, *, on: Image.Image | None = None) -> Image.Image:
        """The picture, dark where tokens were dropped; half dark where only the tile's or the overview's was."""
        if frame not in range(len(self.kept)):
            raise InputError(f"frame is {frame}, but {self.name} has {len(self.kept)}.")
        if on is not None:
            pixels = np.asarray(on.convert("RGB").resize(self.size[::-1]))
        elif self._load is None:
            raise InputError("An encoded image no longer has its pixels. Pass the picture as `on`.")
        else:
            pixels = self._load(frame)
        covered, lit = np.zeros((2, *self.size), np.uint8)
        boxes = np.rint(self.token_boxes).astype(int)
        for (left, top, right, bottom), is_kept in zip(boxes, self.kept[frame], strict=True):
            covered[top:bottom, left:right] += 1
            lit[top:bottom, left:right] += is_kept
        brightness = _DIMMED + (1 - _DIMMED) * lit.astype(np.float32) / np.maximum(covered, 1)
        return Image.fromarray(np.rint(pixels * brightness[..., None]).astype(np.uint8))

    def _repr_html_(self) -> str:
        """The regions, drawn for Jupyter. Nothing is drawn if the pixels are no longer there."""
        drawn = []
        with suppress(InputError):
            count = min(len(self.kept), _SHOWN_FRAMES)
            drawn = [markup.picture(self.draw(frame), 420 if count == 1 else 240) for frame in range(count)]
        return "".join([*drawn, markup.note(f"{self.name}: {self.kept.sum()} of {self.kept.size} tokens kept")])


def token_boxes(plan: Plan, size: Size) -> np.ndarray:
    """The boxes of a plan's tokens, without its marks. A token on padding has an empty box at the picture's edge."""
    boxes = []
    for tile in plan.tiles:
        left, top, right, bottom = tile.box
        xs = np.linspace(left, right, tile.grid.width + 1)
        ys = np.linspace(top, bottom, tile.grid.height + 1)
        row, column = np.indices(tile.grid).reshape(2, -1)
        cells = np.stack([xs[column], ys[row], xs[column + 1], ys[row + 1]], 1)
        boxes.append(np.broadcast_to(tile.box, cells.shape) if tile.is_pooled else cells)
    shown = [token for token in plan.order if token >= 0] or slice(None)
    return np.concatenate(boxes)[shown].clip(0, 1) * (size.width, size.height, size.width, size.height)


_BY_ANSWER = (
    *("texts", "token_ids", "scores", "logprobs", "finish_reasons", "parsed", "confidence", "probabilities"),
    *("instances", "contents", "reasoning_contents", "tool_calls", "boxes"),
)
REASONING = "reasoning_content"
CONTENT = "content"


class GenerationFinishReason(Enum):
    NONE = 0
    """The request was cancelled."""
    STOP = 1
    LENGTH = 2
    TOOL_CALL = 3


class TokenLogprob(NamedTuple):
    """A token's log-probability in the model's own distribution, before penalties, temperature and grammar."""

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
        """The call in OpenAI's form."""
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
    """The kept regions for each picture and video of the prompt, if any was pruned."""
    parsed: list[Any] = field(default_factory=list)
    """With a `schema`, each answer's value; None if it was cancelled."""
    confidence: list[dict[str, float]] = field(default_factory=list)
    """With a `schema`, the lowest probability of each field's tokens, by a path such as `items[0].price`."""
    probabilities: list[dict[str, float]] = field(default_factory=list)
    """With `choices`, the probability of each. They add up to 1."""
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
        picture = self._picture if on is None else open_picture(on)
        if not picture:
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
        speed = metrics.get_throughput().mean
        notes += [f"{speed:.1f} tokens/s"] if speed else []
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


def timing(metrics: PerfMetrics, **more: float) -> dict[str, float]:
    times = {"load_ms": metrics.load_time, "ttft_ms": metrics.get_ttft().mean, "tpot_ms": metrics.get_tpot().mean}
    return {name: round(value, 2) for name, value in (times | more).items()}


def as_json(result: DecodedResults) -> dict[str, Any]:
    metrics = result.perf_metrics
    report: dict[str, Any] = {
        "text": result.texts[0],
        "token_ids": result.token_ids[0],
        "finish_reason": result.finish_reasons[0].name.lower(),
        "usage": asdict(result.usage),
        "timing": timing(metrics) | {"runner": metrics.runner},
    }
    if result.reasoning_contents[0] or result.tool_calls[0]:
        report |= {key: value for key, value in result.message().items() if key != "role"}
    if any(result.boxes[:1]):
        report["boxes"] = [box._asdict() for box in result.boxes[0]]
    if result.logprobs[0]:
        report["logprobs"] = [round(token.logprob, 5) for token in result.logprobs[0]]
    if result.parsed:
        report["parsed"] = result.parsed[0]
        report["confidence"] = {path: round(value, 4) for path, value in result.confidence[0].items()}
    if result.probabilities:
        report["probabilities"] = result.probabilities[0]
    if metrics.cached_tiles:
        report["tiles"] = {"total": metrics.tiles, "cached": metrics.cached_tiles}
    if result.kept_regions:
        report["kept_regions"] = [
            {
                "name": regions.name,
                "time": time,
                "size": regions.size[::-1],
                "boxes": regions.token_boxes[kept].round(1).tolist(),
            }
            for regions in result.kept_regions
            for time, kept in zip(regions.times, regions.kept, strict=True)
        ]
    return report
