"""What a transcription takes and returns, under openvino.genai's names. Times are seconds into the recording."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real

from ovgenai.errors import InputError, check_choice
from ovgenai.media import markup
from ovgenai.package.manifest import TRANSCRIPTION
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.config_fields import FLAG, TEXT, count, number, option, or_none
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.settings import Settings

_MOST_TEMPERATURES = 16
_FROM_CHECKPOINT = {
    "is_multilingual": bool,
    "lang_to_id": dict,
    "suppress_tokens": list,
    "begin_suppress_tokens": list,
    "alignment_heads": list,
    "max_initial_timestamp_index": int,
}


@dataclass(init=False)
class WhisperGenerationConfig(GenerationConfig):
    _task = TRANSCRIPTION

    language: str | None = option(None, TEXT)
    """By default the language is detected in each window, so it may change within a recording."""
    task: str | None = None
    initial_prompt: str | None = option(None, TEXT)
    """Text that goes before the first window, as if it had just been said."""
    hotwords: str | None = option(None, TEXT)
    """Text that goes before every window."""
    condition_on_prev_tokens: bool = option(False, FLAG)
    return_timestamps: bool = option(False, FLAG)
    word_timestamps: bool = option(False, FLAG)
    vad_filter: bool = option(True, FLAG)
    """Decode only where a voice activity detector finds speech, and fit the times to it."""
    batch_size: int = option(8, count(1))
    """The most windows that are decoded together. With 1, each window starts where the last one's text ended."""

    fallback_temperatures: Sequence[float] = (0.2, 0.4, 0.6, 0.8, 1.0)
    """Tried in turn on a window whose text repeats itself or is unlikely."""
    compression_ratio_threshold: float | None = option(2.4, or_none(number(0)))
    logprob_threshold: float | None = option(-1.0, or_none(number(-1e9, 0)))
    no_speech_threshold: float | None = option(0.6, or_none(number(0, 1)))

    max_initial_timestamp_index: int = option(50, count(0))
    is_multilingual: bool = True
    lang_to_id: dict[str, int] = field(default_factory=dict)
    suppress_tokens: list[int] = field(default_factory=list)
    begin_suppress_tokens: list[int] = field(default_factory=list)
    alignment_heads: list[list[int]] = field(default_factory=list)

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        self._take(settings, _FROM_CHECKPOINT | {"task": str})
        if isinstance(language := settings.values.get("language"), str):  # a fine-tune's own
            self.language = language

    def validate(self) -> None:
        super().validate()
        check_choice("task", self.task or "transcribe", ("transcribe", "translate"))
        steps = self.fallback_temperatures
        is_list = isinstance(steps, list | tuple) and len(steps) <= _MOST_TEMPERATURES
        if not (is_list and all(isinstance(step, Real) and 0 < float(step) < math.inf for step in steps)):
            raise InputError(f"fallback_temperatures is {steps!r}; use up to {_MOST_TEMPERATURES} positive numbers.")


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
    """The language that the chunk was spoken in."""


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
    """The first language spoken; each chunk has its own. None where it was to be detected, and nothing was said."""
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
        for index, (text, start, end) in enumerate((cue for chunk in chunks for cue in _srt_cues(chunk)), 1):
            times = f"{_clock(start)} --> {_clock(end)}".replace(".", ",")
            yield f"{index}\n{times}\n{_one_line(text).replace('-->', '->')}\n\n"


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
    text = ""
    last = words[0].start_ts
    end = words[-1].end_ts
    for word in words:
        said = html.escape(word.word, quote=False)
        tag = ""
        if last < word.start_ts < end:  # tags must rise, and lie inside the cue
            tag = f"<{_clock(word.start_ts)}>"
            last = word.start_ts
        text += " " * said[:1].isspace() + tag + said.lstrip()
    return f"{_clock(words[0].start_ts)} --> {_clock(end)}\n{_one_line(text)}\n\n"


def _one_line(text: str) -> str:
    """A blank line would end the cue."""
    return " ".join(text.split())


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
