"""Asks a model about a camera's picture whenever that has changed, and reports when the answer does."""

import json
import math
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np

from ovgenai.errors import InputError, UnusableAnswer, check_choice
from ovgenai.media import markup
from ovgenai.media.change import Scene
from ovgenai.media.feeds import Frame
from ovgenai.media.framing import Framing
from ovgenai.media.images import open_picture
from ovgenai.runtime.request.results import DecodedResults

ANSWER_TOKENS = 64
JSON_TOKENS = 256


@dataclass(frozen=True)
class WatchEvent:
    time: float
    """Seconds since the recording or the watch began."""
    answer: str
    probability: float
    """The probability of the choice; for a free answer, that of its least likely token."""
    frame: int
    clock: str | None
    """For a live source, the date and time of the frame in ISO 8601."""
    picture: np.ndarray = field(repr=False, compare=False)
    """What the model saw, as RGB."""
    is_event: bool = True
    """False for a look that is reported only because of `every_look`."""
    parsed: Any = None
    """With a `schema`, the answer's value."""

    def _repr_html_(self) -> str:
        return markup.picture(self.picture) + markup.text(f"{self.time:.1f} s: {self.answer} ({self.probability:.2f})")


@dataclass(frozen=True)
class WatchOptions:
    """When the model looks, and what it reports."""

    on: str | None = None
    threshold: float | None = None
    debounce: float = 0
    interval: float = 0.25
    min_change: float = 12
    every_look: bool = False

    def __post_init__(self) -> None:
        for name, most in (("threshold", 1), ("debounce", math.inf), ("interval", math.inf), ("min_change", 255)):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= most) and (name, value) != ("threshold", None):
                raise InputError(f"{name} is {value!r}; use a number from 0{f' to {most}' * (most < math.inf)}.")

    @property
    def has_alert(self) -> bool:
        return self.on is not None or self.threshold is not None

    def completed(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options of each request. Words in view must not make a frame cost many times as much."""
        if options.get("choices") is None and self.has_alert:
            options = options | {"choices": ["yes", "no"]}
        if self.on is not None:
            check_choice("on", self.on, options["choices"])
        tokens = ANSWER_TOKENS if options.get("schema") is None else JSON_TOKENS
        return {"max_new_tokens": tokens, "do_sample": False, "logprobs": 1, "detail": "native"} | options

    def verdict(self, result: DecodedResults) -> tuple[str, float, bool]:
        """The answer, how likely it is, and whether it is to be reported. An alert's answer is always its choice."""
        if result.parsed:
            return json.dumps(result.parsed[0], ensure_ascii=False), min(result.confidence[0].values(), default=1), True
        if not result.probabilities:
            return result.texts[0].strip(), math.exp(min(token.logprob for token in result.logprobs[0])), True
        shares = result.probabilities[0]
        if not self.has_alert:
            return result.texts[0], max(shares.values()), True
        choice = self.on or next(iter(shares))
        return choice, shares[choice], shares[choice] >= (0.5 if self.threshold is None else self.threshold)


def events(
    feed: Generator[Frame, None, None],
    ask: Callable[[np.ndarray], DecodedResults],
    watch_options: WatchOptions,
    framing: Framing,
    is_cancelled: Callable[[], bool],
) -> Generator[WatchEvent, None, None]:
    """Each frame is held against the last one that the model saw, so that a slow change adds up."""
    last_scene: Scene | None = None
    state: str | None = None
    due = quiet_until = 0.0

    def looked_at() -> Iterator[Frame]:
        """A source's last frame is not left out for coming too soon."""
        passed = None
        for frame in feed:
            if is_cancelled():
                return
            passed = frame
            if frame.time >= due:
                passed = None
                yield frame
        if passed and passed.time >= quiet_until:
            yield passed

    with closing(feed):
        for frame in looked_at():
            clock = datetime.now().astimezone().isoformat(timespec="milliseconds") if frame.is_live else None
            pixels = framing.picture(open_picture(frame.load(), f"frame {frame.number}")).load()
            scene = Scene(pixels)
            due = frame.time + watch_options.interval
            if last_scene and not last_scene.differs(scene, watch_options.min_change):
                continue
            try:
                result = ask(pixels)
            except UnusableAnswer as error:
                warnings.warn(f"Frame {frame.number} is left out. {error}", stacklevel=1)
                last_scene = scene
                continue
            if is_cancelled():
                return
            answer, probability, counts = watch_options.verdict(result)
            last_scene = scene
            earlier = state
            state = answer.casefold().rstrip(".") if counts else None
            is_event = counts and state != earlier
            if is_event:
                quiet_until = frame.time + watch_options.debounce
                due = max(due, quiet_until)
            if is_event or watch_options.every_look:
                parsed = result.parsed[0] if result.parsed else None
                yield WatchEvent(
                    round(frame.time, 3), answer, probability, frame.number, clock, pixels, is_event, parsed
                )
