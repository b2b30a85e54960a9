"""`WhisperPipeline`: speech recognition."""

from typing import Any

from ovgenai.errors import InputError
from ovgenai.media.audio import AudioSource, Recording, open_audio
from ovgenai.package.manifest import TRANSCRIPTION, Package
from ovgenai.pipelines.base import TaskPipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.request.config import pop_cancel, resolve_config
from ovgenai.runtime.tasks.generation.streaming import StreamingStatus, TextCallback, status_of
from ovgenai.runtime.tasks.transcription.interface import WhisperDecodedResults, WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.model import WhisperModel
from ovgenai.runtime.tasks.transcription.transcription import Transcription
from ovgenai.runtime.text.tokenizer import Tokenizer


class WhisperPipeline(TaskPipeline[WhisperModel, WhisperGenerationConfig]):
    """Speech recognition: `WhisperPipeline(model, device)`. Safe to call from many threads."""

    _task = TRANSCRIPTION

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        options = keywords(arguments, options)
        defaults = options.pop("generation_config", None)
        options.pop("word_timestamps", None)  # openvino.genai must know at load; here any call may ask
        self._model = WhisperModel(*open_model(models_path, self._task, options))
        self._defaults = self._model.defaults
        self.set_generation_config(defaults)

    def generate(
        self,
        raw_speech_input: AudioSource,
        generation_config: WhisperGenerationConfig | None = None,
        streamer: TextCallback | None = None,
        **options: Any,
    ) -> WhisperDecodedResults:
        """Takes a file, its bytes, samples at 16 kHz or `(samples, rate)`. `streamer` gets each chunk's text."""
        if not (streamer is None or callable(streamer)):
            raise InputError(f"streamer is a {type(streamer).__name__}; use a function that takes text.")
        transcription = self.stream(raw_speech_input, generation_config, **options)
        for chunk in transcription:
            if streamer and status_of(streamer(chunk.text)) is not StreamingStatus.RUNNING:
                transcription.close()
        assert transcription.result is not None
        return transcription.result

    __call__ = generate

    def stream(
        self, audio: AudioSource | Recording, generation_config: WhisperGenerationConfig | None = None, **options: Any
    ) -> Transcription:
        """The chunks of the transcript, in order, as each batch of windows is done."""
        cancel = pop_cancel(options)
        config = self._resolved(generation_config, options)
        recording = open_audio(audio, self._model.family.rate, track=config.track)
        return Transcription(self._model, recording, config, cancel)

    def get_tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model.tokenizer)

    def _resolved(self, given: WhisperGenerationConfig | None, options: dict[str, Any]) -> WhisperGenerationConfig:
        """A config that was not made from the checkpoint's still gets what that says of the model itself."""
        config = resolve_config(self._defaults, given, options)
        own = self._model.defaults
        if given is not None and not given.lang_to_id:
            config.is_multilingual = own.is_multilingual
            for name in {"lang_to_id", "suppress_tokens", "begin_suppress_tokens", "alignment_heads"} - options.keys():
                setattr(config, name, getattr(given, name) or getattr(own, name))
        return config
