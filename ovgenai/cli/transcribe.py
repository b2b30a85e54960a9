"""`ovgenai transcribe`."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.families.speech.languages import NAMES, language_code
from ovgenai.media.audio import open_audio
from ovgenai.pipelines.whisper import WhisperPipeline
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResultChunk, subtitles
from ovgenai.runtime.tasks.transcription.transcription import Transcription

_FORMATS = ("text", "srt", "vtt", "json")
_OPTIONS = ("language", "task", "initial_prompt", "hotwords", "word_timestamps", "num_beams", "max_new_tokens")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("file", metavar="FILE", help="audio or video")
    add = parser.add_argument_group("transcribing").add_argument
    add("--language", help="a code or a name, such as de or German (default: detected)")
    add("--translate", action="store_const", const="translate", dest="task", help="into English")
    add("--prompt", dest="initial_prompt", metavar="TEXT", help="taken to be said just before the recording")
    add("--hotwords", metavar="TEXT", help="names and terms to expect throughout")
    add("--timestamps", action="store_true", help="time each chunk of --json; subtitles always are")
    add("--word-timestamps", action="store_true", help="time each word of --json or of subtitles")
    add("--no-vad", action="store_true", help="decode all sound, also where no voice is detected")
    add("--beams", type=flags.positive, dest="num_beams", metavar="N", help="(default: 1)")
    add("--no-fallback", action="store_true", help="never decode a window again at a higher temperature")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="for each window")
    add("--format", choices=_FORMATS, help="(default: by the ending of --output, or text)")
    add("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    flags.add_output(parser)
    flags.add_loading(parser)


def main(arguments: Namespace) -> None:
    ending = arguments.output.suffix.lower()[1:] if arguments.output else ""
    form = arguments.format or (ending if ending in _FORMATS else "text")
    if form == "text" and (arguments.word_timestamps or arguments.timestamps):
        raise InputError("The format text has no place for timestamps. Add --json, or --format srt or vtt.")
    if arguments.language not in (None, "auto"):  # a slip should not cost a download and an export
        language_code(arguments.language, NAMES)
    recording = open_audio(arguments.file, 16000)
    options: dict[str, Any] = flags.given(arguments, _OPTIONS)
    options |= {"fallback_temperatures": ()} if arguments.no_fallback else {}
    with flags.output(arguments, Path(arguments.file)) as write:
        pipeline = WhisperPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
        is_timed = form in ("srt", "vtt") or arguments.timestamps
        transcription = pipeline.stream(
            recording, return_timestamps=is_timed, vad_filter=not arguments.no_vad, **options
        )
        chunks = _with_progress(transcription, is_shown=bool(arguments.output) or form == "json")
        if form == "json":
            write(_as_json(list(chunks), transcription))
        else:
            lines = (f"{chunk.text.strip()}\n" for chunk in chunks)
            for piece in lines if form == "text" else subtitles(chunks, form):
                write(piece)
    assert transcription.result is not None
    if transcription.result.finish_reasons[0] is GenerationFinishReason.LENGTH:
        warnings.warn("The token limit cut the text of a window, so some speech may be missing.", stacklevel=1)
    flags.print_profile(arguments, pipeline)


def _with_progress(transcription: Transcription, *, is_shown: bool) -> Iterator[WhisperDecodedResultChunk]:
    total = round(transcription.seconds)
    with tqdm(desc="Transcribing", total=total, unit="s", disable=None if is_shown else True, leave=False) as bar:
        for chunk in transcription:
            bar.update(min(round(transcription.position), total) - bar.n)
            yield chunk


def _as_json(chunks: list[WhisperDecodedResultChunk], transcription: Transcription) -> str:
    result = transcription.result
    assert result is not None
    metrics = result.perf_metrics
    report = {
        "text": result.texts[0],
        "language": result.language,
        "duration": round(transcription.position, 3),
        "token_ids": result.token_ids[0],
        "chunks": [{"text": chunk.text, "start_ts": chunk.start_ts, "end_ts": chunk.end_ts} for chunk in chunks],
        **({} if result.words is None else {"words": [asdict(word) for word in result.words]}),
        "timing": {"load_ms": round(metrics.load_time, 2), "total_ms": round(metrics.get_generate_duration().mean, 2)},
    }
    return json.dumps(report, ensure_ascii=False) + "\n"
