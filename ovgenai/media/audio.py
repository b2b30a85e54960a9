"""Files, bytes and arrays to mono samples at a model's rate, a block at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, groupby, islice, zip_longest
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.media.tracks import Track, check_track, choose_tracks

AudioSource: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray | ov.Tensor | Sequence[float] | tuple[Any, int]
"""Samples are taken to be at the model's rate, unless they come as `(samples, rate)`."""

_RATES = range(1000, 768_001)
_MOST_CHANNELS = 8
_LOUDEST = 16.0
"""The loudest sample that is taken. Floats beyond this are on another scale than -1 to 1."""
_BLOCK = 1 << 13
_RELATED = 0.3
"""The correlation beyond which two channels carry the same signal."""
_LEVEL_RATE = 8000
_LEVEL_BLOCK = 800
_LEVEL_BLOCKS = 6000
"""Tracks are compared by their level in each 0.1 s of the first ten minutes."""


@dataclass(frozen=True)
class Recording:
    name: str
    seconds: float
    rate: int
    read: Callable[[int], Iterator[np.ndarray]]
    """Reads the recording's float32 samples at any rate, from the start."""
    source: AudioSource = field(repr=False, compare=False)
    track: int | None
    """The sound track of `source` that was asked for."""
    tracks: tuple[int, ...] = (1,)
    """The sound tracks that are heard."""

    def blocks(self) -> Iterator[np.ndarray]:
        return self.read(self.rate)

    def samples(self, longest: float) -> np.ndarray:
        """All the samples at once, for a recording of at most `longest` seconds."""
        if self.seconds > longest:
            raise InputError(f"{self.name} lasts {self.seconds:.0f} s, but the limit is {longest:.0f} s. Shorten it.")
        return np.concatenate([np.zeros(0, np.float32), *self.blocks()])


def is_silent(samples: np.ndarray) -> bool:
    """Whether it stays within one step of 16-bit audio."""
    return bool(np.abs(samples).max(initial=0) < 1.5 / 32768)


def pcm16(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples * 32767).astype("<i2")


def rechunked(blocks: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same samples in blocks of `size`. The last may be shorter."""
    parts: list[np.ndarray] = []
    length = 0
    for block in blocks:
        parts.append(block)
        length += len(block)
        if length >= size:
            *whole, rest = np.split(np.concatenate(parts), range(size, length + 1, size))
            yield from whole
            parts = [rest]
            length = len(rest)
    if length:
        yield np.concatenate(parts)


def open_audio(source: AudioSource | Recording, rate: int, name: str = "audio", track: int | None = None) -> Recording:
    """Checks the whole of it, and keeps no samples. `name` is for a source that has none. `track` counts from 1."""
    if isinstance(source, Recording):
        if track in (None, source.track):
            return replace(source, rate=rate)
        return open_audio(source.source, rate, source.name, track)
    if isinstance(source, str | os.PathLike):
        return _open_file(source, rate, os.fspath(source), track)
    if isinstance(source, bytes | bytearray | memoryview):
        return _open_file(bytes(source), rate, name, track)
    if track is not None:
        check_track(name, track, 1)
    given: Any = rate
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], Real):
        source, given = source
        if not isinstance(given, Integral) or int(given) not in _RATES:
            raise InputError(f"The rate of {name} is {given!r}; give (samples, rate) with a rate such as 44100.")
    samples = _by_time(source, name)
    read = partial(_array_blocks, samples, int(given), name)
    return Recording(name, len(samples) / given, rate, read, (samples, given), track)


def _open_file(file: str | os.PathLike[str] | bytes, rate: int, name: str, wanted: int | None) -> Recording:
    from ovgenai.media.audio_file import list_tracks, read_frames, survey

    tracks = list_tracks(file, name)

    def label(track: Track) -> str:
        return f"{name} (track {track.number})" if len(tracks) > 1 else name

    def blocks(track: Track, rate: int) -> Iterator[np.ndarray]:
        return _resampled(read_frames(file, label(track), track), label(track), rate)

    @cache
    def levels(track: Track) -> np.ndarray:
        opening = islice(rechunked(blocks(track, _LEVEL_RATE), _LEVEL_BLOCK), _LEVEL_BLOCKS)
        return np.array([block.std() for block in opening])

    def read(rate: int) -> Iterator[np.ndarray]:
        each = [blocks(track, rate) for track in chosen]
        return each[0] if len(each) == 1 else _mixed(_side_by_side(each))

    chosen = choose_tracks(name, tracks, wanted, levels)
    seconds = max(survey(file, label(track), track) for track in chosen)
    return Recording(name, seconds, rate, read, file, wanted, tuple(track.number for track in chosen))


def _side_by_side(tracks: list[Iterator[np.ndarray]]) -> Iterator[np.ndarray]:
    """Blocks of `[samples, tracks]`. A track that has ended is silent."""
    for blocks in zip_longest(*(rechunked(track, _BLOCK) for track in tracks), fillvalue=np.zeros(0, np.float32)):
        length = max(map(len, blocks))
        yield np.stack([np.pad(block, (0, length - len(block))) for block in blocks], axis=1)


def _by_time(source: Any, name: str) -> np.ndarray:
    """The samples as `[samples, channels]`."""
    expected = "Give a file, or samples as floats from -1 to 1 or as int16."
    try:
        samples = np.asarray(source.data if isinstance(source, ov.Tensor) else source)
    except ValueError:
        raise InputError(f"{name} is a ragged list. {expected}") from None
    kind = samples.dtype.kind
    if not (kind == "f" or samples.dtype == np.int16 or (kind == "i" and not samples.any())):
        raise InputError(f"{name} is a {type(source).__name__} of {samples.dtype}. {expected}")
    if samples.ndim == 2 and 0 < len(samples) <= _MOST_CHANNELS < samples.shape[1]:
        samples = samples.T
    samples = samples[:, None] if samples.ndim == 1 else samples
    if samples.ndim != 2 or not 0 < samples.shape[1] <= _MOST_CHANNELS:
        raise InputError(f"{name} has the shape {list(samples.shape)}; use [samples], or [samples, channels].")
    if samples.dtype.kind == "f" and not (peak := max(samples.max(initial=0), -samples.min(initial=0))) <= _LOUDEST:
        raise InputError(f"{name} has the value {peak:g}. {expected}")
    return samples


def _mixed(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The mean of each `[samples, channels]`. A channel of opposite polarity is turned over, or it would cancel."""
    signs = np.ones(1, np.float32)
    for block in blocks:
        if block.shape[1] > 1:
            centred = block - block.mean(0)
            products = centred.T @ centred
            levels = np.sqrt(products.diagonal())
            lead = np.argmax(levels >= levels.max() / 2)
            is_related = np.abs(products[lead]) > _RELATED * levels * levels[lead]
            signs = np.where(is_related, np.sign(products[lead]), signs)
        yield (block * signs).mean(1)


def _array_blocks(samples: np.ndarray, given: int, name: str, rate: int) -> Iterator[np.ndarray]:
    scale = np.float32(1 if samples.dtype.kind == "f" else 2**-15)
    spans = (samples[start : start + _BLOCK] for start in range(0, len(samples), _BLOCK))
    blocks = _mixed(span.astype(np.float32) * scale for span in spans)
    return blocks if given == rate else _resampled((_frame(block, given) for block in blocks), name, rate)


def _frame(block: np.ndarray, rate: int) -> Any:
    import av

    frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
    frame.sample_rate = rate
    return frame


def _resampled(frames: Iterator[Any], name: str, rate: int) -> Iterator[np.ndarray]:
    """Yields mono samples at `rate`.

    Channels are mixed here, since FFmpeg's mix is louder than its sources. A file may change its form midway.
    """
    for form, run in groupby(frames, _form):
        if form:
            yield from _mixed(_converted(run, name, rate))
        else:
            count = round(sum(run) * rate)
            silence = np.zeros(8 * _BLOCK, np.float32)
            yield from (silence[: count - start] for start in range(0, count, len(silence)))


def _form(frame: Any) -> tuple[str, str, int] | None:
    """A frame's sample format, layout and rate, or None for the seconds of a silence."""
    return None if isinstance(frame, float) else (frame.format.name, frame.layout.name, frame.sample_rate)


def _converted(frames: Iterator[Any], name: str, rate: int) -> Iterator[np.ndarray]:
    import av

    resampler = av.AudioResampler(format="flt", rate=rate, frame_size=_BLOCK)
    for frame in chain(frames, [None]):
        for out in resampler.resample(frame):
            block = out.to_ndarray().reshape(out.samples, -1)
            if not np.isfinite(block).all():
                raise InputError(f"{name} has samples that are not finite. Save it again as 16-bit PCM.")
            yield block
