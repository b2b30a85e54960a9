"""Files, bytes and arrays to mono samples at a model's rate, a block at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError

AudioSource: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray | ov.Tensor | Sequence[float] | tuple[Any, int]
"""Samples are taken to be at the model's rate, unless they come as `(samples, rate)`."""

_RATES = range(1000, 768_001)
_MOST_CHANNELS = 8
_LOUDEST = 16.0
"""Floats beyond this are on another scale than -1 to 1."""
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Recording:
    name: str
    seconds: float
    """For a file, to within a packet."""
    blocks: Callable[[], Iterator[np.ndarray]]
    """Its float32 samples, from the start."""

    def samples(self, longest: float) -> np.ndarray:
        """All at once, for a recording of at most `longest` seconds."""
        if self.seconds > longest:
            raise InputError(f"{self.name} lasts {self.seconds:.0f} s, but the limit is {longest:.0f} s. Shorten it.")
        return np.concatenate([np.zeros(0, np.float32), *self.blocks()])


def is_silent(samples: np.ndarray) -> bool:
    """Whether it stays within one step of 16-bit sound."""
    return bool(np.abs(samples).max(initial=0) < 1.5 / 32768)


def pcm16(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples * 32767).astype("<i2")


def open_audio(source: AudioSource, rate: int, name: str = "audio") -> Recording:
    """Checks all that can be checked without decoding. `name` is for a source that has none."""
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        from ovgenai.media.audio_file import read_frames, seconds_of

        file = source if isinstance(source, str | os.PathLike) else bytes(source)
        name = name if isinstance(file, bytes) else os.fspath(file)
        return Recording(name, seconds_of(file, name), lambda: _resampled(read_frames(file, name), rate, name))
    given: Any = rate
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], Real):
        source, given = source
        if not isinstance(given, Integral) or int(given) not in _RATES:
            raise InputError(f"The rate of {name} is {given!r}; give (samples, rate) with a rate such as 44100.")
    samples = _by_time(source, name)
    return Recording(name, len(samples) / given, lambda: _array_blocks(samples, int(given), rate, name))


def _by_time(source: Any, name: str) -> np.ndarray:
    """`[samples, channels]`"""
    expected = "Give a file, or samples as floats from -1 to 1 or as int16."
    try:
        samples = np.asarray(source.data if isinstance(source, ov.Tensor) else source)
    except ValueError:
        raise InputError(f"{name} is a ragged list. {expected}") from None
    if (
        samples.dtype.kind != "f"
        and samples.dtype != np.int16
        and not (samples.dtype.kind == "i" and not samples.any())
    ):
        raise InputError(f"{name} is a {type(source).__name__} of {samples.dtype}. {expected}")
    if samples.ndim == 2 and 0 < len(samples) <= _MOST_CHANNELS < samples.shape[1]:
        samples = samples.T
    samples = samples[:, None] if samples.ndim == 1 else samples
    if samples.ndim != 2 or not 0 < samples.shape[1] <= _MOST_CHANNELS:
        raise InputError(f"{name} has the shape {list(samples.shape)}; use [samples], or [samples, channels].")
    if samples.dtype.kind == "f" and not (peak := max(samples.max(initial=0), -samples.min(initial=0))) <= _LOUDEST:
        raise InputError(f"{name} has the value {peak:g}. {expected}")
    return samples


def _array_blocks(samples: np.ndarray, given: int, rate: int, name: str) -> Iterator[np.ndarray]:
    scale = np.float32(1 if samples.dtype.kind == "f" else 2**-15)
    spans = (samples[start : start + _BLOCK] for start in range(0, len(samples), _BLOCK))
    blocks = (span.mean(1, dtype=np.float32) * scale for span in spans)
    return blocks if given == rate else _resampled((_frame(block, given) for block in blocks), rate, name)


def _frame(block: np.ndarray, rate: int) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
    frame.sample_rate = rate
    return frame


def _resampled(frames: Iterator[Any], rate: int, name: str) -> Iterator[np.ndarray]:
    """Channels are averaged here, since FFmpeg's mix is louder than its sources. A file may change its form midway."""
    import av

    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler(format="flt", rate=rate)
        for frame in chain(run, [None]):
            for out in resampler.resample(frame):
                block = out.to_ndarray().reshape(out.samples, -1).mean(1)
                if not np.isfinite(block).all():
                    raise InputError(f"{name} has samples that are not finite. Save it again as 16-bit PCM.")
                yield block
