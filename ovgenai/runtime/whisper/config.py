"""The options of one transcription. Names are openvino.genai's where it has them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

from ovgenai.errors import InputError, check_choice, check_count
from ovgenai.runtime.config import GenerationConfig
from ovgenai.settings import Settings

_MOST_TEMPERATURES = 16
_FROM_CHECKPOINT = {
    "is_multilingual": bool,
    "lang_to_id": dict,
    "suppress_tokens": list,
    "begin_suppress_tokens": list,
    "alignment_heads": list,
    "max_initial_timestamp_index": int,
}


@dataclass(init=False)
class WhisperGenerationConfig(GenerationConfig):
    language: str | None = None
    """By default it is detected in the first window that has speech."""
    task: str | None = None
    initial_prompt: str | None = None
    """Goes before the first window, as if it had just been said."""
    hotwords: str | None = None
    """The same for every window."""
    condition_on_prev_tokens: bool = False
    return_timestamps: bool = False
    word_timestamps: bool = False

    fallback_temperatures: Sequence[float] = (0.2, 0.4, 0.6, 0.8, 1.0)
    """Tried in turn on a window whose text repeats itself or is unlikely."""
    compression_ratio_threshold: float | None = 2.4
    logprob_threshold: float | None = -1.0
    no_speech_threshold: float | None = 0.6

    max_initial_timestamp_index: int = 50
    is_multilingual: bool = True
    lang_to_id: dict[str, int] = field(default_factory=dict)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    alignment_heads: list[list[int]] = field(default_factory=list)

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        for name, kind in _FROM_CHECKPOINT.items():
            if name in settings:
                setattr(self, name, settings.get(name, kind))
        if "task" in settings:
            self.task = settings.get("task", str)
        if isinstance(language := settings.values.get("language"), str):  # a fine-tune's own
            self.language = language

    def validate(self) -> None:
        super().validate()
        check_choice("task", self.task or "transcribe", ("transcribe", "translate"))
        for name in ("condition_on_prev_tokens", "return_timestamps", "word_timestamps"):
            check_choice(name, getattr(self, name), (True, False))
        for name in ("language", "initial_prompt", "hotwords"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} is {value!r}; use a string.")
        check_count("max_initial_timestamp_index", self.max_initial_timestamp_index, least=0)
        for name, low, high in (("compression_ratio", 0, math.inf), ("logprob", -1e9, 0), ("no_speech", 0, 1)):
            if getattr(self, f"{name}_threshold") is not None:
                self._check_range(f"{name}_threshold", low, high)
        steps = self.fallback_temperatures
        is_list = isinstance(steps, list | tuple) and len(steps) <= _MOST_TEMPERATURES
        if not (is_list and all(isinstance(step, Real) and 0 < float(step) < math.inf for step in steps)):
            raise InputError(f"fallback_temperatures is {steps!r}; use up to {_MOST_TEMPERATURES} positive numbers.")
        self._refuse("Whisper", "stop_strings", "adapters")
        if self.num_return_sequences > 1:
            raise InputError("Whisper takes no num_return_sequences. Leave it out.")
