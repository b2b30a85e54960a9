"""Voice cloning: a speaker embedding from a recording, or one that was saved."""

import os
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.speech.qwen3_tts.script import RATE
from ovgenai.media.audio import AudioSource, is_silent, open_audio
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.tts.model import SpeechModel

SHORTEST = 0.25
LONGEST = 300.0
"""The bounds of a voice sample's length, in seconds."""


def voice_sample(source: AudioSource) -> np.ndarray:
    recording = open_audio(source, RATE, "voice")
    samples = recording.samples(LONGEST)
    remedy = "Give three seconds or more of one person's speech."
    if len(samples) < SHORTEST * RATE:
        raise InputError(f"{recording.name} is too short for a voice: it lasts {len(samples) / RATE:.2f} s. {remedy}")
    if is_silent(samples):
        raise InputError(f"{recording.name} is silent. {remedy}")
    return samples


def is_saved_voice(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npy")


def encode_voice(model: SpeechModel, source: AudioSource, metrics: PerfMetrics) -> np.ndarray:
    _check_clones(model)
    return model.speaker_encoder.encode(voice_sample(source), metrics)[0]


def read_vector(model: SpeechModel, source: Any) -> np.ndarray:
    """Reads a speaker embedding from an array, a tensor or the path of a .npy file."""
    _check_clones(model)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "speaker_embedding"
    try:
        if isinstance(source, str | os.PathLike):
            source = np.lib.format.open_memmap(source, "r")
        vector = np.asarray(source.data if isinstance(source, ov.Tensor) else source)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read a speaker's vector from {name}: {error}. Save it again.") from error
    has_shape = vector.shape in ((model.width,), (1, model.width))
    if not (vector.dtype.kind == "f" and has_shape and np.isfinite(vector).all()):
        raise InputError(
            f"{name} has {vector.dtype} values of the shape {list(vector.shape)}, but this model's speakers have "
            f"{model.width} finite floats. Make it again with this model."
        )
    return np.array(vector, np.float32).ravel()


def _check_clones(model: SpeechModel) -> None:
    if not model.script.clones:
        speakers = model.script.speakers
        remedy = f"choose a speaker: {', '.join(speakers)}" if speakers else "give an instruction"
        raise InputError(f"This checkpoint cannot clone a voice. Use a Base checkpoint, or {remedy}.")
