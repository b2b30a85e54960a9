"""A request's performance metrics. The getters are openvino.genai's, and all times are in milliseconds."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

_RAW = {
    "generate_durations": "generate",
    "tokenization_durations": "tokenization",
    "token_infer_durations": "decode",
    "m_times_to_first_token": "first_token",
    "m_durations": "next_token",
    "grammar_compile_times": "grammar",
}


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
    tiles: int = 0
    encoded_tiles: int = 0
    decoder_passes: int = field(default=0, kw_only=True)
    """The decoder passes that gave the first answer's tokens: one for each, or fewer with speculative decoding."""
    runner: str = field(default="openvino", kw_only=True)
    """What computed the last decoding step: "fused" or "openvino"."""
    called: float = field(default_factory=time.perf_counter, repr=False, compare=False)

    def __add__(self, other: Self) -> Self:
        durations = defaultdict(list, {stage: list(times) for stage, times in self.durations.items()})
        for stage, times in other.durations.items():
            durations[stage] += times
        counts = ("input_tokens", "generated_tokens", "tiles", "encoded_tiles", "decoder_passes")
        sums = {name: getattr(self, name) + getattr(other, name) for name in counts}
        return replace(self, durations=durations, **sums)

    @property
    def cached_tiles(self) -> int:
        """The number of `tiles` that did not need the encoder."""
        return self.tiles - self.encoded_tiles

    @staticmethod
    def now() -> float:
        return time.perf_counter()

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

    def _per_request(self, stage: str) -> MeanStdPair:
        """The mean time a request, for a stage that a request passes many times."""
        return MeanStdPair(sum(self.durations.get(stage, [])) / len(self.durations.get("generate") or [0]), 0.0)

    @property
    def raw_metrics(self) -> SimpleNamespace:
        """The raw durations in microseconds, as in openvino.genai."""
        raw = {name: [1000 * ms for ms in self.durations.get(stage, [])] for name, stage in _RAW.items()}
        return SimpleNamespace(**raw)

    def get_load_time(self) -> float:
        return self.load_time

    def get_num_input_tokens(self) -> int:
        return self.input_tokens

    def get_num_generated_tokens(self) -> int:
        return self.generated_tokens

    def get_ttft(self) -> MeanStdPair:
        """The time from the call to the first token, reading and encoding the media included."""
        return self._summary("first_token")

    def get_tpot(self) -> MeanStdPair:
        return self._summary("next_token")

    def get_ipot(self) -> MeanStdPair:
        """The decoder's time for a token after the first."""
        return self._summary("decode")

    def get_throughput(self) -> MeanStdPair:
        """Tokens a second."""
        mean, std = self.get_tpot()
        return MeanStdPair(1000 / mean, 1000 * std / mean**2) if mean else MeanStdPair(0.0, 0.0)

    def get_total_image_slice_count(self) -> int:
        return self.tiles

    def get_generate_duration(self) -> MeanStdPair:
        return self._summary("generate")

    def get_tokenization_duration(self) -> MeanStdPair:
        return self._summary("tokenization")

    def get_chat_template_duration(self) -> MeanStdPair:
        return self._summary("chat_template")

    def get_grammar_compile_time(self) -> MeanStdPair:
        return self._summary("grammar")

    def get_inference_duration(self) -> MeanStdPair:
        return MeanStdPair(self._per_request("prefill").mean + self._per_request("decode").mean, 0.0)

    def get_sampling_duration(self) -> MeanStdPair:
        return self._per_request("sampling")

    def get_detokenization_duration(self) -> MeanStdPair:
        return self._per_request("detokenization")

    def get_vision_encoding_duration(self) -> MeanStdPair:
        return self._per_request("vision_encoding")

    def get_prepare_embeddings_duration(self) -> MeanStdPair:
        return self._summary("prepare_embeddings")

    def get_audio_encoding_duration(self) -> MeanStdPair:
        return self._per_request("audio_encoding")

    get_encode_inference_duration = get_audio_encoding_duration
    get_decode_inference_duration = get_inference_duration

    def get_features_extraction_duration(self) -> MeanStdPair:
        return self._per_request("features")

    def get_word_level_timestamps_processing_duration(self) -> MeanStdPair:
        return self._per_request("alignment")
