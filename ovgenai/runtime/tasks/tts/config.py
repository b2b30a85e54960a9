"""The options of one request for speech. Names and defaults are the makers'."""

from dataclasses import dataclass

from ovgenai.errors import InputError
from ovgenai.package.manifest import SPEECH
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.config_fields import FLAG, TEXT, count, number, option
from ovgenai.settings import Settings

_MOST_CHUNK_FRAMES = 512


@dataclass(init=False)
class SpeechGenerationConfig(GenerationConfig):
    _task = SPEECH

    do_sample: bool = True
    temperature: float = 0.9
    top_k: int = 50
    repetition_penalty: float = 1.05
    min_new_tokens: int = 2

    subtalker_dosample: bool = option(True, FLAG)
    """Whether the predictor samples. It chooses all codes of a frame but the first, by the `subtalker_` options."""
    subtalker_temperature: float = option(0.9, number(0))
    subtalker_top_k: int = option(50, count(0))
    subtalker_top_p: float = option(1.0, number(0, 1, low_excluded=True))

    language: str | None = option(None, TEXT)
    speaker: str | None = option(None, TEXT)
    instruct: str | None = option(None, TEXT)
    non_streaming_mode: bool | None = option(None, FLAG)
    """Whether the talker reads all of the text first. By default it does, unless the model clones voices."""
    chunk_frames: int | None = option(None, count(1, _MOST_CHUNK_FRAMES))
    """The frames in each chunk of audio. By default the first chunks are short and later ones longer."""

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        for name in ("subtalker_dosample", "subtalker_temperature", "subtalker_top_k", "subtalker_top_p"):
            default = getattr(self, name)
            setattr(self, name, settings.get(name, type(default), default))

    def validate(self) -> None:
        super().validate()
        if self.is_beam_search():
            raise InputError("Speech takes no num_beams. Leave it out.")
