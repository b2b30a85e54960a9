"""Where a request's time went. The getters are openvino.genai's, and all times are in milliseconds."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class MeanStdPair(NamedTuple):
    mean: float
    std: float


@dataclass
class PerfMetrics:
    load_time: float = 0.0
    input_tokens: int = 0
    generated_tokens: int = 0
    durations: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Every measurement, by stage."""

    def record(self, stage: str, since: float) -> float:
        """Note the time since the clock read `since`, and return the clock."""
        now = time.perf_counter()
        self.durations[stage].append(1000 * (now - since))
        return now

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.record(stage, start)

    def _summary(self, stage: str) -> MeanStdPair:
        values = self.durations.get(stage) or [0.0]
        return MeanStdPair(float(np.mean(values)), float(np.std(values)))

    def get_load_time(self) -> float:
        return self.load_time

    def get_num_input_tokens(self) -> int:
        return self.input_tokens

    def get_num_generated_tokens(self) -> int:
        return self.generated_tokens

    def get_ttft(self) -> MeanStdPair:
        """From the call to the first token, reading and encoding the media included."""
        return self._summary("first_token")

    def get_tpot(self) -> MeanStdPair:
        return self._summary("next_token")
