"""Speech synthesis: a text is split into pieces, and each becomes frames of codes and then audio, as a stream."""

import copy
import io
import os
import re
import shutil
import tempfile
import threading
import warnings
import wave
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.speech.languages import CODES
from ovgenai.families.speech.qwen3_tts.script import NONE, RATE, Tracks
from ovgenai.media import markup
from ovgenai.media.audio import is_silent, pcm16
from ovgenai.package.files import replacing
from ovgenai.package.manifest import Package
from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.overflow import again_after_overflow
from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.backend import Slot, Span
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.prompt import MediaChunk, Prompt
from ovgenai.runtime.request.cancellation import AsyncIterable, CancelEvent
from ovgenai.runtime.request.config import UNLIMITED, resolve_config
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.model import SpeechModel
from ovgenai.runtime.tasks.tts.voice import SHORTEST, encode_voice
from ovgenai.runtime.text.sentences import fitted, sentences

_SHORT = 300
"""The most characters that are spoken as one piece by default."""
_LONGEST_WHOLE = 2000
"""The most characters that can be spoken as one piece."""
_LONGEST = 1_000_000
"""The most characters that are taken at all."""


def pieces_of(text: object, *, is_whole: bool, language: str = "en") -> list[str]:
    """Splits a text into pieces, or with `is_whole` leaves it one.

    A line break alone ends no piece, since text is often wrapped.
    """
    if not isinstance(text, str):
        raise InputError(f"The text is a {type(text).__name__}; give a string, or a list of them.")
    text = text.removeprefix("\ufeff").strip()
    if not text:
        raise InputError("The text is empty. Give some words to say.")
    most = _LONGEST_WHOLE if is_whole else _LONGEST
    if len(text) > most:
        raise InputError(f"The text has {len(text)} characters, but this model takes {most}. Split it.")
    if is_whole or len(text) <= _SHORT:
        return [text]
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    found = (sentence for paragraph in paragraphs for sentence in sentences(paragraph, language))
    pieces = [piece.strip() for each in found for piece, _ in fitted(each, lambda part: [0] * len(part), _SHORT)]
    return [piece for piece in pieces if any(map(str.isalnum, piece))] or pieces[:1]


class _CodeLogitsProcessor:
    """Suppresses the talker's control codes. It is the decode loop's detokenizer too, since no code has a text."""

    complete = False

    def __init__(self, suppressed: list[int]) -> None:
        self._suppressed = np.array(suppressed)

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        scores[self._suppressed] = -np.inf

    def add(self, token: int) -> None:
        pass

    def fork(self) -> Self:
        return self

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return ""


def generate_frames(
    model: SpeechModel,
    tracks: Tracks,
    vector: np.ndarray | None,
    limit: int,
    config: SpeechGenerationConfig,
    metrics: PerfMetrics,
    keep: Callable[[np.ndarray], None],
) -> Generator[np.ndarray, None, GenerationFinishReason]:
    """The codes of each frame, which `keep` gets first. As in the reference, the last of `limit` tokens makes none."""
    embeddings = model.embed(tracks.text + tracks.later_text, tracks.codes + [NONE] * len(tracks.later_text))
    prompt, later = np.split(embeddings, [len(tracks.text)])
    if vector is not None:
        prompt[tracks.voice_row] += vector
    processor = _CodeLogitsProcessor(model.script.suppressed_codes)
    fed = [later[0]]  # each frame's input, which a talker that overflowed needs again
    rng = np.random.default_rng([config.rng_seed, 1])
    talker = model.decoders.talker()
    metrics.runner = talker.runner_name

    def embed(ids: np.ndarray) -> np.ndarray:
        first = sequence.num_computed_tokens - len(prompt) + 1
        return np.stack([fed[max(place, 0)] for place in range(first, first + len(ids))])

    engine = Engine(talker, embed, PrefixCache(0), len(prompt) + limit)
    with DecodeLoop(engine, config, processor, metrics) as loop:
        sequence = engine.open(Prompt([MediaChunk(prompt, np.arange(len(prompt))[None], len(prompt))]), {})
        completion = loop.add(sequence, limit, processor)
        while loop.step() and not completion.finished:
            hidden = model.decoders.last_hidden(talker, sequence.slot)
            with metrics.timing("code_prediction"):
                codes, embedding = model.complete_frame(hidden, sequence.tokens[-1], config, rng)
            fed.append(embedding.ravel() + later[min(len(sequence.tokens), len(later)) - 1])
            keep(codes)
            yield codes.copy()
    return completion.finish_reason


_MOST_SAMPLES = (2**32 - 44) // 2


@dataclass
class Text2SpeechDecodedResults:
    """Each list has one entry for each text."""

    speeches: list[ov.Tensor]
    """float32 `[1, samples]`, from -1 to 1."""
    codes: list[np.ndarray]
    """The codes of each speech, `[frames, groups]`."""
    finish_reasons: list[GenerationFinishReason]
    output_sample_rate: int
    perf_metrics: PerfMetrics

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all the speeches in turn, as one WAV file."""
        write_wav(Path(path), (speech.data[0] for speech in self.speeches), self.output_sample_rate)

    def _repr_html_(self) -> str:
        file = io.BytesIO()
        _encode(file, (speech.data[0] for speech in self.speeches), self.output_sample_rate)
        return markup.audio(file.getvalue())


def write_wav(target: Path, chunks: Iterable[np.ndarray], rate: int) -> None:
    """Writes a WAV file, in 16-bit mono. It appears only once it is whole."""
    with replacing(target) as file, tempfile.TemporaryFile() as whole:  # a header is mended last, which no pipe allows
        _encode(whole, chunks, rate)
        whole.seek(0)
        shutil.copyfileobj(whole, file)


def _encode(file: IO[bytes], chunks: Iterable[np.ndarray], rate: int) -> None:
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        for chunk in chunks:
            if wav.tell() + len(chunk) > _MOST_SAMPLES:
                raise InputError("The speech passes the 4 GB that a WAV file holds. Split the text.")
            wav.writeframesraw(pcm16(chunk).tobytes())


_LEAST_BOUND = 50
"""The frames to allow for any piece."""
_FRAMES_A_TOKEN = 12
"""The frames to allow for each of a piece's tokens. Ordinary speech takes about four."""
_FIRST_CHUNK = 2
_LONGEST_CHUNK = 16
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
        instruction = (config.instruct or "").strip()
        if instruction and not script.takes_instructions:
            raise InputError("This checkpoint follows no instructions. Use the 1.7B CustomVoice or VoiceDesign one.")
        self._speaker = script.speaker(config.speaker)
        self._language = script.language(config.language, self._speaker)
        self._model = model
        self._vector = vector
        self._config = config
        self._cancel = CancelEvent(cancel)
        spoken = (config.language or "en").lower()
        self._pieces = pieces_of(text, is_whole=script.designs, language=CODES.get(spoken, spoken))
        asked = f"<|im_start|>user\n{model.tokenizer.as_typed(instruction)}<|im_end|>\n" if instruction else ""
        self._opening = self._encode(f"{asked}<|im_start|>assistant\n")
        length = len(self._opening) + max(len(piece.encode()) for piece in self._pieces)
        if length >= model.context:
            raise InputError(f"The prompt may take {length} tokens, but the model holds {model.context}. Shorten it.")
        self.perf_metrics = metrics
        self.finish_reason = GenerationFinishReason.NONE
        self._waiting: list[np.ndarray] = []
        self._ready: list[np.ndarray] = []
        clones_itself = script.clones and vector is None and len(self._pieces) > 1
        self._voice_sample: list[np.ndarray] | None = [] if clones_itself else None
        """Without a given voice, the first piece's audio: it is cloned for the others."""
        self._slot: Slot = None
        self._spoken: list[np.ndarray] = []
        self._chunk = _FIRST_CHUNK
        self._frames = self._run()

    def step(self) -> np.ndarray | None:
        """The codes of one more frame, which is 80 ms; None at the end."""
        if self._cancel.is_set():
            self.close()
        return next(self._frames, None)

    def frames(self) -> Iterator[np.ndarray]:
        while (codes := self.step()) is not None:
            yield codes

    def sound(self) -> np.ndarray:
        """The samples of the frames since the last call."""
        self._decode()
        ready = self._ready
        self._ready = []
        return np.concatenate([_NO_SAMPLES, *ready])

    def __next__(self) -> np.ndarray:
        for _ in range(self._config.chunk_frames or self._chunk):
            if self.step() is None:
                break
        self._chunk = min(2 * self._chunk, _LONGEST_CHUNK)
        sound = self.sound()
        if not len(sound):
            raise StopIteration
        return sound

    def cancel(self) -> None:
        """End after the current frame. Any thread may call it."""
        self._cancel.set()

    def close(self) -> None:
        self._frames.close()
        self._waiting = []
        self._ready = []

    def _encode(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text, add_special_tokens=False).tolist()

    def _run(self) -> Generator[np.ndarray, None, None]:
        reasons = []
        metrics = self.perf_metrics
        for number, piece in enumerate(self._pieces):
            self._slot = self._model.vocoder.create({})
            self._spoken = []
            try:
                reasons.append((yield from self._speak(piece, number)))
                self._decode()
            finally:
                self._model.vocoder.release(self._slot)
            sample = np.concatenate(self._voice_sample or [_NO_SAMPLES])
            if len(sample) >= SHORTEST * RATE and not is_silent(sample):
                self._vector = self._model.speaker_encoder.encode(sample, metrics)[0]
                self._voice_sample = None
        metrics.record("generate", metrics.called)
        self.finish_reason = max(reasons, key=lambda reason: reason is GenerationFinishReason.LENGTH)

    def _speak(self, piece: str, number: int) -> Generator[np.ndarray, None, GenerationFinishReason]:
        model = self._model
        config = copy.copy(self._config)
        ids = self._encode(self._model.tokenizer.as_typed(piece))
        config.rng_seed += number
        at_once = not model.script.clones if config.non_streaming_mode is None else config.non_streaming_mode
        tracks = model.script.tracks(
            self._opening, ids, self._language, self._speaker, has_vector=self._vector is not None, all_at_once=at_once
        )
        is_given = config.max_new_tokens != UNLIMITED
        limit = config.max_new_tokens if is_given else min(model.most_tokens, _LEAST_BOUND + _FRAMES_A_TOKEN * len(ids))
        limit = min(limit, model.context - len(tracks.text))
        self.perf_metrics.input_tokens += len(ids)
        frames = generate_frames(model, tracks, self._vector, limit, config, self.perf_metrics, self._waiting.append)
        reason = yield from frames
        if reason is GenerationFinishReason.LENGTH and not is_given:
            warnings.warn(
                f"The model did not end {piece[:40]!r} by itself, and was stopped after {limit - 1} frames. "
                "Try another seed, or set max_new_tokens.",
                stacklevel=2,
            )
        return reason

    def _vocode(self, codes: list[np.ndarray]) -> np.ndarray:
        """A vocoder that has lost its state first takes the earlier frames again."""
        vocoder = self._model.vocoder
        start = vocoder.truncate(self._slot, 0) if vocoder.is_lost(self._slot) else len(self._spoken)
        frames = np.array([*self._spoken[start:], *codes])
        return vocoder.extend([Span(self._slot, frames, start + np.arange(len(frames))[None], len(codes))]).ravel()

    def _decode(self) -> None:
        metrics = self.perf_metrics
        while codes := self._waiting[: max(self._config.chunk_frames or 0, _LONGEST_CHUNK)]:
            del self._waiting[: len(codes)]
            with metrics.timing("vocoder"):
                sound = again_after_overflow(partial(self._vocode, codes))
            self._spoken += codes
            check_finite(sound, "vocoder")
            if not metrics.generated_tokens:
                metrics.record("first_sound", metrics.called)
            metrics.generated_tokens = metrics.generated_tokens + len(codes)
            self._ready.append(sound)
            if self._voice_sample is not None:
                self._voice_sample.append(sound)


def smoke_run(package: Package) -> None:
    model = SpeechModel(package, LoadOptions(precision="f32"))
    metrics = PerfMetrics()
    noise = np.random.default_rng(0).normal(0, 0.1, RATE // 2)
    vector = encode_voice(model, noise, metrics) if model.script.clones else None
    options = {"max_new_tokens": 2, "speaker": next(iter(model.script.speakers), None)}
    list(Speech(model, "Hi.", vector, resolve_config(model.defaults, None, options), metrics, None))
