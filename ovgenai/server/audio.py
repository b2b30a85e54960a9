"""/v1/audio/transcriptions, /v1/audio/translations and /v1/audio/speech."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from fastapi import Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import Field

from ovgenai.errors import InputError
from ovgenai.media.audio import pcm16
from ovgenai.package.manifest import SPEECH, TRANSCRIPTION
from ovgenai.runtime.tasks.transcription.interface import WhisperDecodedResultChunk, subtitles
from ovgenai.server.bodies import Body, refused
from ovgenai.server.service import Call
from ovgenai.server.sources import Sources
from ovgenai.server.work import EVENTS, Reply, Streamed, event

_FORMATS = {
    "mp3": ("mp3", "libmp3lame", "audio/mpeg"),
    "opus": ("ogg", "libopus", "audio/ogg"),
    "aac": ("adts", "aac", "audio/aac"),
    "flac": ("flac", "flac", "audio/flac"),
    "wav": ("wav", "pcm_s16le", "audio/wav"),
}
_DEFAULT_VOICES = {"default", "alloy", "ash", "ballad", "coral", "echo", "fable", "nova", "onyx", "sage", "shimmer"}
_DEFAULT_VOICES |= {"verse", "marin", "cedar"}
"""Clients must name a voice, and most name one of OpenAI's."""


class _Transcribing(Body):
    REFUSED = refused(
        "include", "languages", "known_speaker_names", "known_speaker_references", chunking_strategy="auto"
    )

    file: bytes = Field(strict=True)
    language: str | None = None
    prompt: str | None = None
    keywords: list[str] = Field(default_factory=list)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float = 0
    timestamp_granularities: list[Literal["word", "segment"]] = Field(default_factory=list)
    stream: bool = False
    vad_filter: bool = True
    """This field and the next are ovgenai's own."""
    track: int | None = Field(None, ge=1)


class _Speaking(Body):
    input: str = Field(max_length=4096)
    voice: str = "default"
    instructions: str | None = Field(None, max_length=4096)
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    speed: float = Field(1, ge=1, le=1)
    stream_format: Literal["audio"] = "audio"
    language: str | None = None
    """This field and the rest are ovgenai's own."""
    seed: int = Field(0, ge=0)
    max_tokens: int | None = None


def transcriptions(call: Call, task: str | None = None) -> Reply:
    form = call.read(_Transcribing)
    pipeline = call.pipeline(form.model, TRANSCRIPTION)
    options = {
        "task": task,
        "language": form.language,
        "initial_prompt": form.prompt,
        "hotwords": ", ".join(form.keywords),
    }
    transcription = pipeline.stream(
        form.file,
        return_timestamps=form.response_format not in ("json", "text"),
        word_timestamps="word" in form.timestamp_granularities,
        do_sample=form.temperature != 0,
        temperature=form.temperature,
        vad_filter=form.vad_filter,
        track=form.track,
        cancel=call.cancel,
        **{name: value for name, value in options.items() if value},
    )
    most = call.policy.max_audio_seconds
    if transcription.seconds > most:
        raise InputError(
            f"The file lasts {transcription.seconds:.0f} s, but this server's limit is {most} s. Split it."
        )
    if form.stream:
        if form.response_format not in ("json", "text"):
            raise InputError(f"A stream has only text, and no {form.response_format}. Leave one of them out.")
        return Streamed(EVENTS, map(event, _text_events(transcription)))
    chunks = list(transcription)
    text = "".join(chunk.text for chunk in chunks).strip()
    headers = {"X-Sound-Tracks": ", ".join(map(str, transcription.tracks))}
    if form.response_format in ("text", "srt", "vtt"):
        body = f"{text}\n" if form.response_format == "text" else "".join(subtitles(chunks, form.response_format))
        return PlainTextResponse(body, headers=headers)
    if form.response_format == "json":
        return JSONResponse({"text": text}, headers=headers)
    segments = [{"id": index} | _segment(each) for index, each in enumerate(chunks)]
    timed = (word for each in chunks for word in each.words)
    words = [{"word": word.word.strip(), "start": word.start_ts, "end": word.end_ts} for word in timed]
    summary = {"task": task or "transcribe", "language": transcription.language, "duration": transcription.position}
    return JSONResponse(summary | {"text": text, "segments": segments, "words": words}, headers=headers)


def _text_events(chunks: Iterable[WhisperDecodedResultChunk]) -> Iterator[dict[str, Any]]:
    text = ""
    for chunk in chunks:
        delta = chunk.text if text else chunk.text.lstrip()
        text += delta
        yield {"type": "transcript.text.delta", "delta": delta}
    yield {"type": "transcript.text.done", "text": text}


def _segment(chunk: WhisperDecodedResultChunk) -> dict[str, Any]:
    """A chunk as OpenAI's segment. `seek` is where its window starts, in hundredths of a second."""
    scores = asdict(chunk.window)
    place = {"seek": round(100 * scores.pop("start_ts")), "start": chunk.start_ts, "end": chunk.end_ts}
    return place | {"text": chunk.text, "tokens": chunk.token_ids, "language": chunk.language} | scores


def translations(call: Call) -> Reply:
    return transcriptions(call, "translate")


def speech(call: Call) -> Reply:
    form = call.read(_Speaking)
    pipeline = call.pipeline(form.model, SPEECH)
    options: dict[str, Any] = {"language": form.language, "instruct": form.instructions, "rng_seed": form.seed}
    if form.max_tokens is not None:
        options["max_new_tokens"] = min(form.max_tokens, call.policy.max_tokens)
    if form.voice in _DEFAULT_VOICES:
        options["speaker"] = next(iter(pipeline.get_supported_speakers()), None)
    elif form.voice.isidentifier():
        options["speaker"] = form.voice
    else:
        options["voice"] = Sources(call.service).read(form.voice, "voice")
    chunks = pipeline.stream(form.input, cancel=call.cancel, **options)
    if form.response_format == "pcm":
        return Streamed("audio/pcm", (pcm16(chunk).tobytes() for chunk in chunks))
    container, codec, media_type = _FORMATS[form.response_format]
    return Response(_encoded(list(chunks), chunks.rate, container, codec), media_type=media_type)


def _encoded(chunks: list[np.ndarray], rate: int, kind: str, codec: str) -> bytes:
    import av  # a bundle without audio lacks it

    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        stream: Any = container.add_stream(codec, rate=rate, layout="mono")
        container.start_encoding()
        for chunk in chunks:
            frame = av.AudioFrame.from_ndarray(pcm16(chunk)[None], format="s16", layout="mono")
            frame.sample_rate = rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
