"""Streaming synthesis of one text: frame by frame, or in chunks of audio."""

import copy
import threading
import warnings
from collections.abc import Generator, Iterator

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.speech.languages import CODES
from ovgenai.families.speech.qwen3_tts.script import RATE
from ovgenai.media.audio import is_silent
from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.backend import Slot, Span
from ovgenai.runtime.request.asynchronous import AsyncIterable
from ovgenai.runtime.request.config import UNLIMITED
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.tts import talker
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.model import SpeechModel
from ovgenai.runtime.tasks.tts.pieces import pieces_of
from ovgenai.runtime.tasks.tts.voice import SHORTEST

_LEAST_BOUND, _FRAMES_A_TOKEN = 50, 12
"""Frames to allow for any piece, and for each of its tokens. Ordinary speech takes about four."""
_FIRST_CHUNK, _LONGEST_CHUNK = 2, 16
_NO_SAMPLES = np.zeros(0, np.float32)


class Speech(AsyncIterable[np.ndarray]):
    """An iterator of float32 chunks at `rate`. Or call `step` for each frame, and `sound` whenever it is wanted."""

    rate = RATE

    def __init__(
        self,
        model: SpeechModel,
        text: str,
        vector: np.ndarray | None,
        config: SpeechGenerationConfig,
        metrics: PerfMetrics,
        cancel: threading.Event | None,
    ) -> None:
        script = model.script
        if (instruction := (config.instruct or "").strip()) and not script.takes_instructions:
            raise InputError("This checkpoint follows no instructions. Use the 1.7B CustomVoice or VoiceDesign one.")
        self._speaker = script.speaker(config.speaker)
        self._language = script.language(config.language, self._speaker)
        self._model, self._vector, self._config, self._cancel = model, vector, config, cancel
        spoken = (config.language or "en").lower()
        self._pieces = pieces_of(text, is_whole=script.designs, language=CODES.get(spoken, spoken))
        asked = f"<|im_start|>user\n{model.tokenizer.as_typed(instruction)}<|im_end|>\n" if instruction else ""
        self._opening = self._encode(f"{asked}<|im_start|>assistant\n")
        if (length := len(self._opening) + max(len(piece.encode()) for piece in self._pieces)) >= model.context:
            raise InputError(f"The prompt may take {length} tokens, but the model holds {model.context}. Shorten it.")
        self.perf_metrics, self.finish_reason = metrics, GenerationFinishReason.NONE
        self._waiting: list[np.ndarray] = []
        self._ready: list[np.ndarray] = []
        clones_itself = script.clones and vector is None and len(self._pieces) > 1
        self._voice_sample: list[np.ndarray] | None = [] if clones_itself else None
        """Without a given voice, the first piece's audio: it is cloned for the others."""
        self._slot: Slot = None
        self._decoded, self._chunk, self._is_cancelled = 0, _FIRST_CHUNK, False
        self._frames = self._run()

    def step(self) -> np.ndarray | None:
        """The codes of one more frame, which is 80 ms; None at the end."""
        if self._is_cancelled or (self._cancel and self._cancel.is_set()):
            self.close()
        return next(self._frames, None)

    def frames(self) -> Iterator[np.ndarray]:
        while (codes := self.step()) is not None:
            yield codes

    def sound(self) -> np.ndarray:
        """The samples of the frames since the last call."""
        self._decode()
        ready, self._ready = self._ready, []
        return np.concatenate([_NO_SAMPLES, *ready])

    def __next__(self) -> np.ndarray:
        for _ in range(self._config.chunk_frames or self._chunk):
            if self.step() is None:
                break
        self._chunk = min(2 * self._chunk, _LONGEST_CHUNK)
        if not len(sound := self.sound()):
            raise StopIteration
        return sound

    def cancel(self) -> None:
        """End after the current frame. Any thread may call it."""
        self._is_cancelled = True

    def close(self) -> None:
        self._frames.close()
        self._waiting, self._ready = [], []

    def _encode(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text, add_special_tokens=False).tolist()

    def _run(self) -> Generator[np.ndarray, None, None]:
        reasons, metrics = [], self.perf_metrics
        for number, piece in enumerate(self._pieces):
            self._slot, self._decoded = self._model.vocoder.create({}), 0
            try:
                reasons.append((yield from self._speak(piece, number)))
                self._decode()
            finally:
                self._model.vocoder.release(self._slot)
            sample = np.concatenate(self._voice_sample or [_NO_SAMPLES])
            if len(sample) >= SHORTEST * RATE and not is_silent(sample):
                self._vector, self._voice_sample = self._model.speaker_encoder.encode(sample, metrics)[0], None
        metrics.record("generate", metrics.called)
        self.finish_reason = max(reasons, key=lambda reason: reason is GenerationFinishReason.LENGTH)

    def _speak(self, piece: str, number: int) -> Generator[np.ndarray, None, GenerationFinishReason]:
        model, config, ids = self._model, copy.copy(self._config), self._encode(self._model.tokenizer.as_typed(piece))
        config.rng_seed += number
        at_once = not model.script.clones if config.non_streaming_mode is None else config.non_streaming_mode
        tracks = model.script.tracks(
            self._opening, ids, self._language, self._speaker, has_vector=self._vector is not None, all_at_once=at_once
        )
        is_given = config.max_new_tokens != UNLIMITED
        limit = config.max_new_tokens if is_given else min(model.most_tokens, _LEAST_BOUND + _FRAMES_A_TOKEN * len(ids))
        limit = min(limit, model.context - len(tracks.text))
        self.perf_metrics.input_tokens += len(ids)
        frames = talker.frames(model, tracks, self._vector, limit, config, self.perf_metrics, self._waiting.append)
        if (reason := (yield from frames)) is GenerationFinishReason.LENGTH and not is_given:
            warnings.warn(
                f"The model did not end {piece[:40]!r} by itself, and was stopped after {limit - 1} frames. "
                "Try another seed, or set max_new_tokens.",
                stacklevel=2,
            )
        return reason

    def _decode(self) -> None:
        metrics = self.perf_metrics
        while codes := self._waiting[: max(self._config.chunk_frames or 0, _LONGEST_CHUNK)]:
            del self._waiting[: len(codes)]
            span = Span(self._slot, np.array(codes), self._decoded + np.arange(len(codes))[None], len(codes))
            with metrics.timing("vocoder"):
                sound = self._model.vocoder.extend([span])[0].flatten()
            check_finite(sound, "vocoder")
            if not metrics.generated_tokens:
                metrics.record("first_sound", metrics.called)
            self._decoded, metrics.generated_tokens = self._decoded + len(codes), metrics.generated_tokens + len(codes)
            self._ready.append(sound)
            if self._voice_sample is not None:
                self._voice_sample.append(sound)
