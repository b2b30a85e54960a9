"""A request's options for its media: detail, budget, frames, pruning and track. GenerationConfig inherits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ovgenai.errors import InputError
from ovgenai.families.base import DETAILS
from ovgenai.media.pages import Pages
from ovgenai.media.video import MAX_FRAMES
from ovgenai.package.manifest import GENERATION, TRANSCRIPTION
from ovgenai.runtime.request.config_fields import FLAG, count, number, one_of, option

_CHAT = {GENERATION}


def _percentage(name: str, value: Any) -> None:
    if isinstance(value, Real) and 0 < float(value) < 1:
        raise InputError(f"{name} is {value}, but it is a percentage. For half, use 50.")
    number(0, 99)(name, value)


@dataclass
class MediaOptions:
    detail: str = option("auto", one_of(*DETAILS), _CHAT)
    rotate: int = option(0, tasks=_CHAT)
    crop: Sequence[float] | None = option(None, tasks=_CHAT)
    pan_and_scan: bool = option(False, FLAG, _CHAT)
    max_visual_tokens: int | None = option(None, count(), _CHAT)
    pages: Pages | None = option(None, tasks=_CHAT)
    fps: float | None = option(None, number(0, 10_000, low_excluded=True), _CHAT)
    max_frames: int | None = option(None, count(1, MAX_FRAMES), _CHAT)
    min_frame_change: float = option(0, number(0, 255), _CHAT)
    static_pruning_ratio: float = option(0, _percentage, _CHAT)
    pruning_ratio: float = option(0, _percentage, _CHAT)
    relevance_weight: float = option(0.5, number(0, 1), _CHAT)
    track: int | None = option(None, count(1), {GENERATION, TRANSCRIPTION})
    """Which sound track of a file, from 1. By default all are mixed, or of alternatives the default one is taken."""
