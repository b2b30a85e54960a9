"""`Text2SpeechPipeline`: speech synthesis."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.media.audio import AudioSource
from ovgenai.package.manifest import SPEECH, Package
from ovgenai.pipelines.base import TaskPipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.request.config import pop_cancel, resolve_config
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.model import SpeechModel
from ovgenai.runtime.tasks.tts.synthesis import Speech, Text2SpeechDecodedResults
from ovgenai.runtime.tasks.tts.voice import encode_voice, is_saved_voice, read_vector


class Text2SpeechPipeline(TaskPipeline[SpeechModel, SpeechGenerationConfig]):
    """Speech synthesis: `Text2SpeechPipeline(model, device)`. Safe to call from many threads."""

    _task = SPEECH

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        options = keywords(arguments, options)
        defaults = options.pop("generation_config", None)
        self._model = SpeechModel(*open_model(models_path, self._task, options))
        self.set_generation_config(defaults)

    def generate(
        self, texts: str | Sequence[str], speaker_embedding: Any = None, **options: Any
    ) -> Text2SpeechDecodedResults:
        """Speaks the texts. `voice` is a recording to clone; `speaker_embedding` is what `encode_voice` made of one."""
        listed = list(texts) if isinstance(texts, list | tuple) and texts else [texts]
        speeches = self._start(listed, speaker_embedding, options)
        codes = []
        waveforms = []
        for speech in speeches:
            codes.append(np.array([*speech.frames()], np.int64).reshape(-1, self._model.script.groups))
            waveforms.append(ov.Tensor(speech.sound()[None]))
        metrics = reduce(add, (speech.perf_metrics for speech in speeches))
        reasons = [speech.finish_reason for speech in speeches]
        return Text2SpeechDecodedResults(waveforms, codes, reasons, Speech.rate, metrics)

    __call__ = generate

    def stream(self, text: str, speaker_embedding: Any = None, **options: Any) -> Speech:
        """Chunks of audio as they are made, or single frames."""
        return self._start([text], speaker_embedding, options)[0]

    def encode_voice(self, recording: AudioSource) -> np.ndarray:
        """A speaker's vector. `numpy.save` keeps it, and the path of that file serves as a `voice`."""
        return encode_voice(self._model, recording, PerfMetrics())

    def get_speaker_embedding_shape(self) -> ov.Shape:
        return ov.Shape([1, self._model.width])

    def get_supported_speakers(self) -> list[str]:
        return list(self._model.script.speakers)

    def get_supported_languages(self) -> list[str]:
        return ["auto", *sorted(self._model.script.languages.values())]

    def set_generation_config(self, config: SpeechGenerationConfig | None) -> None:
        self._defaults = resolve_config(self._model.defaults, config, {})

    def _start(self, texts: list[Any], saved: Any, options: dict[str, Any]) -> list[Speech]:
        model = self._model
        voice = options.pop("voice", None)
        cancel = pop_cancel(options)
        metrics = [PerfMetrics(model.load_time) for _ in texts]
        if options.get("do_sample") is False or options.get("temperature") == 0:
            options.setdefault("subtalker_dosample", False)
        config = resolve_config(self._defaults, options.pop("generation_config", None), options)
        if voice is not None and saved is not None:
            raise InputError("voice and speaker_embedding both set the voice. Give one.")
        vector = None
        if saved is not None or is_saved_voice(voice):
            vector = read_vector(model, voice if saved is None else saved)
        elif voice is not None:
            vector = encode_voice(model, voice, metrics[0])
        return [Speech(model, text, vector, config, own, cancel) for text, own in zip(texts, metrics, strict=True)]
