"""The options of one transcription. Names are openvino.genai's where it has them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

from ovgenai.errors import InputError, check_choice
from ovgenai.package.manifest import TRANSCRIPTION
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.config_fields import FLAG, TEXT, count, number, option, or_none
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
    _task = TRANSCRIPTION

    language: str | None = option(None, TEXT)
    """By default it is detected in each window, so it may change within a recording."""
    task: str | None = None
    initial_prompt: str | None = option(None, TEXT)
    """Goes before the first window, as if it had just been said."""
    hotwords: str | None = option(None, TEXT)
    """The same for every window."""
    condition_on_prev_tokens: bool = option(False, FLAG)
    return_timestamps: bool = option(False, FLAG)
    word_timestamps: bool = option(False, FLAG)
    vad_filter: bool = option(True, FLAG)
    """Decode only where a voice activity detector finds speech, and fit the times to it."""

    fallback_temperatures: Sequence[float] = (0.2, 0.4, 0.6, 0.8, 1.0)
    """Tried in turn on a window whose text repeats itself or is unlikely."""
    compression_ratio_threshold: float | None = option(2.4, or_none(number(0)))
    logprob_threshold: float | None = option(-1.0, or_none(number(-1e9, 0)))
    no_speech_threshold: float | None = option(0.6, or_none(number(0, 1)))

    max_initial_timestamp_index: int = option(50, count(0))
    is_multilingual: bool = True
    lang_to_id: dict[str, int] = field(default_factory=dict)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    alignment_heads: list[list[int]] = field(default_factory=list)

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        self._take(settings, _FROM_CHECKPOINT | {"task": str})
        if isinstance(language := settings.values.get("language"), str):  # a fine-tune's own
            self.language = language

    def validate(self) -> None:
        super().validate()
        check_choice("task", self.task or "transcribe", ("transcribe", "translate"))
        steps = self.fallback_temperatures
        is_list = isinstance(steps, list | tuple) and len(steps) <= _MOST_TEMPERATURES
        if not (is_list and all(isinstance(step, Real) and 0 < float(step) < math.inf for step in steps)):
            raise InputError(f"fallback_temperatures is {steps!r}; use up to {_MOST_TEMPERATURES} positive numbers.")
