"""Runs audio encoders, and plans and encodes the audio in a prompt, one segment a call, through the encoder cache."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import OVERLAP, RATE, AudioSegment
from ovgenai.families.registry import Modalities
from ovgenai.graphs.spectra import FEATURES, SAMPLES
from ovgenai.graphs.surgery import cut
from ovgenai.media.audio import Recording
from ovgenai.runtime.byte_cache import ByteCache, content_key
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.placement import AUDIO_ENCODER, TILER
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.request.metrics import PerfMetrics


class SpectrogramEncoder:
    def __init__(self, graph: ov.Model, compiler: Compiler, role: str) -> None:
        self.front_end = InferRequestPool(compiler.compile(cut(graph, outputs=[FEATURES]), TILER), "spectrogram")
        self.encoder = InferRequestPool(compiler.compile(cut(graph, inputs=[FEATURES]), role), "audio encoder")

    def encode(
        self, samples: np.ndarray, metrics: PerfMetrics, further: Mapping[str, np.ndarray] | None = None
    ) -> np.ndarray:
        with metrics.timing("features"):
            features = self.front_end.run({SAMPLES: samples[None]})
        with metrics.timing("audio_encoding"):
            embeddings = self.encoder.run({FEATURES: features, **(further or {})})
        check_finite(embeddings, self.encoder.stage)
        return embeddings


MAX_SECONDS = 1800


@dataclass(frozen=True, eq=False)
class AudioInput:
    """A recording in a request. It is decoded once, when it is first needed."""

    recording: Recording

    @property
    def name(self) -> str:
        return self.recording.name

    @cached_property
    def samples(self) -> np.ndarray:
        return self.recording.samples(MAX_SECONDS)


@dataclass(frozen=True)
class PlannedAudio:
    audio: AudioInput
    segments: list[AudioSegment]

    @property
    def kept_tokens(self) -> int:
        """All the recording's tokens: audio is never pruned."""
        return sum(segment.tokens for segment in self.segments)


def plan_audio(modalities: Modalities | None, audio: AudioInput) -> PlannedAudio:
    family = modalities.audio if modalities else None
    if not family:
        raise InputError(
            f"This model takes no audio, so it cannot use {audio.name}. "
            "Use one that does, such as Phi-4-multimodal, or `ovgenai transcribe` first."
        )
    count = len(audio.samples)
    if count < family.shortest:
        lasts, least = (1000 * samples / RATE for samples in (count, family.shortest))
        raise InputError(f"{audio.name} lasts {lasts:g} ms, but the model needs {least:g} ms. Give a longer recording.")
    return PlannedAudio(audio, family.plan(count))


class AudioEncoder:
    def __init__(self, graph: ov.Model, modes: tuple[str, ...], compiler: Compiler, cache: ByteCache) -> None:
        self._modes = modes
        self._cache = cache
        self._graphs = SpectrogramEncoder(graph, compiler, AUDIO_ENCODER)

    def encode(
        self, item: PlannedAudio, mode: str | None, adapters: Mapping[str, np.ndarray], metrics: PerfMetrics
    ) -> Iterator[np.ndarray]:
        """The rows of each segment. The cache holds those of every mode, since a later turn may change the mode."""
        settings = [values.tolist() for name, values in adapters.items() if name in self._graphs.encoder.inputs]
        for segment in item.segments:
            samples = item.audio.samples[segment.start : segment.stop]
            key = content_key(samples, f"audio {segment.overlap} {settings}")
            embeddings = self._cache.get(key)
            if embeddings is None:
                further = {OVERLAP: np.array([segment.overlap], np.int64), **adapters}
                embeddings = self._graphs.encode(samples, metrics, further)
                self._cache.put(key, embeddings)
            yield embeddings[self._modes.index(mode) if mode else 0]
