"""`ovgenai transcribe`."""

import json
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ovgenai.batch.files import RECORDINGS, find_files, result_names
from ovgenai.batch.results import ResultFile, input_digest, job_settings, result_key
from ovgenai.cli import flags
from ovgenai.cli.several import for_each
from ovgenai.errors import InputError
from ovgenai.families.speech.languages import NAMES, language_code
from ovgenai.media.audio import open_audio
from ovgenai.package.files import locked, make_folder
from ovgenai.package.manifest import Package
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.whisper import WhisperPipeline
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.transcription.interface import WhisperDecodedResultChunk, subtitles
from ovgenai.runtime.tasks.transcription.transcription import Transcription

_FOLDER = "transcripts"
_FORMATS = ("text", "srt", "vtt", "json")
_OPTIONS = (
    "language",
    "task",
    "initial_prompt",
    "hotwords",
    "word_timestamps",
    "num_beams",
    "max_new_tokens",
    "track",
    "batch_size",
)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="audio, video or a folder")
    add = parser.add_argument_group("transcribing").add_argument
    add("--language", help="a code or a name, such as de or German (default: detected)")
    add("--translate", action="store_const", const="translate", dest="task", help="into English")
    add("--prompt", dest="initial_prompt", metavar="TEXT", help="taken to be said just before the recording")
    add("--hotwords", metavar="TEXT", help="names and terms to expect throughout")
    add("--track", type=flags.positive, metavar="N", help="one sound track of each file, counted from 1")
    add("--timestamps", action="store_true", help="time each chunk of --json; subtitles always are")
    add("--word-timestamps", action="store_true", help="time each word of --json or of subtitles")
    add("--no-vad", action="store_true", help="decode all sound, also where no voice is detected")
    add("--beams", type=flags.positive, dest="num_beams", metavar="N", help="(default: 1)")
    add("--batch-size", type=flags.positive, metavar="N", help="windows decoded together; 1 is sequential (default: 8)")
    add("--no-fallback", action="store_true", help="never decode a window again at a higher temperature")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="for each window")
    add("--format", choices=_FORMATS, help="(default: by the ending of --output, or text)")
    add("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    add("-o", "--output", type=Path, metavar="OUT", help=f"(default: standard output; for several, {_FOLDER}/)")
    flags.add_device(parser)


def main(arguments: Namespace) -> None:
    files = arguments.files
    output = arguments.output
    to_folder = len(files) > 1 or files[0].is_dir() or (output and output.is_dir())
    ending = output.suffix.lower()[1:] if output else ""
    if to_folder and output:
        flags.check_output_folder(output, (*_FORMATS, "txt"), "recordings")
    form = arguments.format or (ending if ending in _FORMATS and not to_folder else "text")
    if form == "text" and (arguments.word_timestamps or arguments.timestamps):
        raise InputError("The format text has no place for timestamps. Add --json, or --format srt or vtt.")
    if arguments.language not in (None, "auto"):  # a slip should not cost a download and an export
        language_code(arguments.language, NAMES)
    job = _Transcriber(arguments, form)
    if to_folder:
        job.into_folder(files, output or Path(_FOLDER))
    else:
        job.transcribe(files[0], flags.named_result(output, ("txt", "srt", "vtt", "json"), files[0]))
    if job.pipeline:
        flags.print_profile(arguments, job.pipeline)


class _Transcriber:
    def __init__(self, arguments: Namespace, form: str) -> None:
        self._arguments = arguments
        self._form = form
        self._load_options = {"device": arguments.device} | flags.load_options(arguments)
        self._options: dict[str, Any] = flags.given(arguments, _OPTIONS)
        self._options["vad_filter"] = not arguments.no_vad
        self._options["return_timestamps"] = form in ("srt", "vtt") or arguments.timestamps
        if arguments.no_fallback:
            self._options["fallback_temperatures"] = ()
        self._cut = 0
        self.pipeline: WhisperPipeline | None = None

    def into_folder(self, sources: list[Path], folder: Path) -> None:
        ending = "txt" if self._form == "text" else self._form
        names = result_names(find_files(sources, None, RECORDINGS), ending)
        settings = job_settings(self._package, self._load_options | self._options)
        digests = {file: input_digest(file) for file in names}
        results = {file: ResultFile(folder / name) for file, name in names.items()}
        for file, result in results.items():
            result.key = result_key(settings, digests[file])
        left = [file for file, result in results.items() if not result.is_done()]
        if len(left) < len(names):
            print(f"Skipping {len(names) - len(left)} of {len(names)} files, which are done.", file=sys.stderr)
        if left:
            self._load()

        def work(file: Path) -> None:
            result = results[file]
            make_folder(result.path.parent)
            with locked(result.path):
                result.claim(file, digests[file])
                self.transcribe(file, result)
            print(result.path, flush=True)

        try:
            for_each(left, work, "files could not be transcribed")
        finally:
            if self._cut and len(left) > 1:
                warnings.warn(f"{self._cut} of {len(left)} transcripts were cut at the token limit.", stacklevel=1)

    def transcribe(self, file: Path, target: ResultFile | None) -> None:
        form = self._form
        recording = open_audio(file, 16000, track=self._arguments.track)
        with flags.output(target) as write:
            transcription = self._load().stream(recording, **self._options)
            chunks = _with_progress(transcription, file.name, is_shown=bool(target) or form == "json")
            if form == "json":
                write(_as_json(list(chunks), transcription))
            else:
                lines = (f"{chunk.text.strip()}\n" for chunk in chunks)
                for piece in lines if form == "text" else subtitles(chunks, form):
                    write(piece)
        assert transcription.result is not None
        if transcription.result.finish_reasons[0] is GenerationFinishReason.LENGTH:
            self._cut += 1
            warnings.warn(
                f"The token limit cut the text of a window of {file}, so some speech may be missing.", stacklevel=1
            )

    @cached_property
    def _package(self) -> Package:
        return package_for(self._arguments.model, self._load_options)

    def _load(self) -> WhisperPipeline:
        self.pipeline = self.pipeline or WhisperPipeline(self._package, **self._load_options)
        return self.pipeline


def _with_progress(transcription: Transcription, name: str, *, is_shown: bool) -> Iterator[WhisperDecodedResultChunk]:
    total = round(transcription.seconds)
    with tqdm(desc=name, total=total, unit="s", disable=None if is_shown else True, leave=False) as bar:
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
        "chunks": [
            {"text": chunk.text, "start_ts": chunk.start_ts, "end_ts": chunk.end_ts, "language": chunk.language}
            for chunk in chunks
        ],
        **({} if result.words is None else {"words": [asdict(word) for word in result.words]}),
        "timing": {"load_ms": round(metrics.load_time, 2), "total_ms": round(metrics.get_generate_duration().mean, 2)},
    }
    return json.dumps(report, ensure_ascii=False) + "\n"
