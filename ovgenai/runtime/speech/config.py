"""The options of one request for speech. Names and defaults are the makers'."""

import math
from dataclasses import dataclass

from ovgenai.errors import InputError, check_choice, check_count
from ovgenai.runtime.config import GenerationConfig
from ovgenai.settings import Settings

_MOST_CHUNK_FRAMES = 512


@dataclass(init=False)
class SpeechGenerationConfig(GenerationConfig):
    do_sample: bool = True
    temperature: float = 0.9
    top_k: int = 50
    repetition_penalty: float = 1.05
    min_new_tokens: int = 2

    subtalker_dosample: bool = True
    """This and the next three are for the predictor, which chooses all codes of a frame but the first."""
    subtalker_temperature: float = 0.9
    subtalker_top_k: int = 50
    subtalker_top_p: float = 1.0

    language: str | None = None
    speaker: str | None = None
    instruct: str | None = None
    non_streaming_mode: bool | None = None
    """Whether the talker reads all of the text first. By default it does, unless the model clones voices."""
    chunk_frames: int | None = None
    """In each chunk of sound. By default the first chunks are short and later ones longer."""

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        for name in ("subtalker_dosample", "subtalker_temperature", "subtalker_top_k", "subtalker_top_p"):
            setattr(self, name, settings.get(name, type(default := getattr(self, name)), default))

    def validate(self) -> None:
        super().validate()
        check_choice("subtalker_dosample", self.subtalker_dosample, (True, False))
        check_choice("non_streaming_mode", self.non_streaming_mode, (None, True, False))
        check_count("subtalker_top_k", self.subtalker_top_k, least=0)
        self._check_range("subtalker_temperature", 0, math.inf)
        self._check_range("subtalker_top_p", 0, 1, low_excluded=True)
        if self.chunk_frames is not None:
            check_count("chunk_frames", self.chunk_frames)
            self._check_range("chunk_frames", 1, _MOST_CHUNK_FRAMES)
        for name in ("language", "speaker", "instruct"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} is {value!r}; use a string.")
        self._refuse("Speech", "stop_strings", "adapters")
        if not self.has_one_sequence():
            raise InputError("Speech takes no beams or num_return_sequences. Leave them out.")
