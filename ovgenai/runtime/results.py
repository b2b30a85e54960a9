"""What a request returns."""

from dataclasses import dataclass
from enum import Enum

from ovgenai.runtime.metrics import PerfMetrics


class GenerationFinishReason(Enum):
    NONE = 0
    STOP = 1
    LENGTH = 2
    TOOL_CALL = 3


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    visual_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


@dataclass
class DecodedResults:
    """Each list has one entry for each answer."""

    texts: list[str]
    token_ids: list[list[int]]
    finish_reasons: list[GenerationFinishReason]
    usage: Usage
    perf_metrics: PerfMetrics

    def __str__(self) -> str:
        return "\n".join(self.texts)
