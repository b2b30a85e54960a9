"""The options of a request that decide how one picture or video is seen."""

from dataclasses import dataclass, fields
from typing import Self

from ovgenai.runtime.config import GenerationConfig


@dataclass(frozen=True)
class Viewing:
    detail: str
    pan_and_scan: bool
    fps: float | None
    max_frames: int | None
    min_frame_change: float
    static_pruning_ratio: float
    pruning_ratio: float
    relevance_weight: float

    @classmethod
    def of(cls, config: GenerationConfig) -> Self:
        return cls(*(getattr(config, option.name) for option in fields(cls)))
