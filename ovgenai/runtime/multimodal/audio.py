"""Plans and encodes the recordings in a prompt, one stretch a call, and never twice the same stretch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import OVERLAP, RATE, Stretch
from ovgenai.families.registry import Sight
from ovgenai.media.audio import Recording
from ovgenai.runtime.byte_cache import ByteCache, content_key
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.placement import AUDIO_ENCODER
from ovgenai.runtime.multimodal.spectrogram_encoder import Listener
from ovgenai.runtime.request.metrics import PerfMetrics

MAX_SECONDS = 1800


@dataclass(frozen=True, eq=False)
class Sound:
    """A recording in a request. It is decoded once, when it is first needed."""

    recording: Recording

    @property
    def name(self) -> str:
        return self.recording.name

    @cached_property
    def samples(self) -> np.ndarray:
        return self.recording.samples(MAX_SECONDS)


@dataclass(frozen=True)
class PlannedSound:
    sound: Sound
    stretches: list[Stretch]

    @property
    def kept_tokens(self) -> int:
        """All of them: audio is never pruned."""
        return sum(stretch.tokens for stretch in self.stretches)


def plan_sound(sight: Sight | None, sound: Sound) -> PlannedSound:
    if not (hearing := sight.hearing if sight else None):
        raise InputError(
            f"This model takes no audio, so it cannot use {sound.name}. "
            "Use one that does, such as Phi-4-multimodal, or `ovgenai transcribe` first."
        )
    if (count := len(sound.samples)) < hearing.shortest:
        lasts, least = (1000 * samples / RATE for samples in (count, hearing.shortest))
        raise InputError(f"{sound.name} lasts {lasts:g} ms, but the model needs {least:g} ms. Give a longer recording.")
    return PlannedSound(sound, hearing.plan(count))


class AudioEncoder:
    def __init__(self, graph: ov.Model, modes: tuple[str, ...], compiler: Compiler, cache: ByteCache) -> None:
        self._modes, self._cache = modes, cache
        self._listener = Listener(graph, compiler, AUDIO_ENCODER)

    def encode(
        self, item: PlannedSound, mode: str | None, adapters: Mapping[str, np.ndarray], metrics: PerfMetrics
    ) -> Iterator[np.ndarray]:
        """The rows of each stretch. The cache holds those of every mode, since a later turn may change the mode."""
        settings = [values.tolist() for name, values in adapters.items() if name in self._listener.encoder.inputs]
        for stretch in item.stretches:
            samples = item.sound.samples[stretch.start : stretch.stop]
            rows = self._cache.get(key := content_key(samples, f"audio {stretch.overlap} {settings}"))
            if rows is None:
                further = {OVERLAP: np.array([stretch.overlap], np.int64), **adapters}
                self._cache.put(key, rows := self._listener.encode(samples, metrics, further))
            yield rows[self._modes.index(mode) if mode else 0]
