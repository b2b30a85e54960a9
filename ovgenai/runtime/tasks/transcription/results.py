"""What a transcription returns. Times are in seconds from the start of the recording."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ovgenai.media import markup
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason


@dataclass(frozen=True)
class WhisperWordTiming:
    word: str
    start_ts: float
    end_ts: float
    token_ids: list[int]


@dataclass(frozen=True)
class WindowScores:
    """How the window of a chunk was decoded, under the names that Whisper gives them."""

    start_ts: float = 0.0
    temperature: float = 0.0
    avg_logprob: float = 0.0
    compression_ratio: float = 0.0
    no_speech_prob: float = 0.0


@dataclass(frozen=True)
class WhisperDecodedResultChunk:
    text: str
    start_ts: float
    end_ts: float
    words: list[WhisperWordTiming] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list, compare=False)
    window: WindowScores = field(default=WindowScores(), compare=False, repr=False)
    language: str | None = field(default=None, compare=False)
    """The one that it was spoken in."""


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
    """The first that was spoken; each chunk has its own. None where it was to be detected, and nothing was said."""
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
    """An "srt" or "vtt" file, cue by cue. Timed words get timestamp tags in vtt; srt has none, so each is a cue."""
    if form == "vtt":
        yield "WEBVTT\n\n"
        yield from map(_vtt_cue, chunks)
    else:
        for number, (text, start, end) in enumerate((cue for chunk in chunks for cue in _srt_cues(chunk)), 1):
            times = f"{_clock(start)} --> {_clock(end)}".replace(".", ",")
            yield f"{number}\n{times}\n{_one_line(text).replace('-->', '->')}\n\n"


def _srt_cues(chunk: WhisperDecodedResultChunk) -> Iterator[tuple[str, float, float]]:
    """A word that takes no time joins its neighbour, since a player would never show it."""
    cues: list[tuple[str, float, float]] = []
    for word in chunk.words:
        if cues and (word.start_ts == word.end_ts or cues[-1][1] == cues[-1][2] or not word.word.strip()):
            cues[-1] = cues[-1][0] + word.word, cues[-1][1], word.end_ts
        else:
            cues.append((word.word, word.start_ts, word.end_ts))
    yield from cues or [(chunk.text, chunk.start_ts, chunk.end_ts)]


def _vtt_cue(chunk: WhisperDecodedResultChunk) -> str:
    words = chunk.words or [WhisperWordTiming(chunk.text, chunk.start_ts, chunk.end_ts, [])]
    text, last, end = "", words[0].start_ts, words[-1].end_ts
    for word in words:
        said, tag = html.escape(word.word, quote=False), ""
        if last < word.start_ts < end:  # tags must rise, and lie inside the cue
            tag, last = f"<{_clock(word.start_ts)}>", word.start_ts
        text += " " * said[:1].isspace() + tag + said.lstrip()
    return f"{_clock(words[0].start_ts)} --> {_clock(end)}\n{_one_line(text)}\n\n"


def _one_line(text: str) -> str:
    """A blank line would end the cue."""
    return " ".join(text.split())


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
