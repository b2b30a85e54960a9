"""What a transcription returns. Times are in seconds from the start of the recording."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ovgenai.media import markup
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.results import GenerationFinishReason


@dataclass(frozen=True)
class WhisperWordTiming:
    word: str
    start_ts: float
    end_ts: float
    token_ids: list[int]


@dataclass(frozen=True)
class WhisperDecodedResultChunk:
    text: str
    start_ts: float
    end_ts: float
    words: list[WhisperWordTiming] = field(default_factory=list)


@dataclass
class WhisperDecodedResults:
    """Each list of the first four has one entry, as in openvino.genai."""

    texts: list[str]
    token_ids: list[list[int]]
    """Timestamps included; prompts and end tokens not."""
    scores: list[float]
    """The tokens' mean log-probability."""
    finish_reasons: list[GenerationFinishReason]
    """LENGTH where the token limit cut any window's text."""
    language: str | None
    """None where it was to be detected, and nothing was said."""
    chunks: list[WhisperDecodedResultChunk] | None
    """With `return_timestamps`."""
    words: list[WhisperWordTiming] | None
    """With `word_timestamps`."""
    perf_metrics: PerfMetrics

    def __str__(self) -> str:
        return self.texts[0]

    def _repr_html_(self) -> str:
        rows = [(_clock(chunk.start_ts), _clock(chunk.end_ts), chunk.text) for chunk in self.chunks or ()]
        said = markup.table(("From", "To", "Text"), rows) if rows else markup.text(self)
        return said + markup.note(f"Language: {self.language or 'none heard'}")


def subtitles(chunks: Iterable[WhisperDecodedResultChunk], form: str) -> Iterator[str]:
    """An "srt" or "vtt" file, cue by cue."""
    if form == "vtt":
        yield "WEBVTT\n\n"
    for number, chunk in enumerate(chunks, 1):
        text = " ".join(chunk.text.split())  # a blank line would end the cue
        text = html.escape(text, quote=False) if form == "vtt" else text.replace("-->", "->")
        times = f"{_clock(chunk.start_ts)} --> {_clock(chunk.end_ts)}"
        yield f"{times}\n{text}\n\n" if form == "vtt" else f"{number}\n{times.replace('.', ',')}\n{text}\n\n"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
