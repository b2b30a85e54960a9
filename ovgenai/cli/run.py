"""`ovgenai run`."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.media.open_video import open_video
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.reports import as_json
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--show-kept", type=Path, metavar="DIR", help="draw what pruning kept, as PNG files")
    for add in (flags.add_media, flags.add_generation, flags.add_answer_form, flags.add_loading, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    options = flags.generation_options(arguments)
    config = GenerationConfig(**options)
    arguments.video = [open_video(file) for file in arguments.video]  # indexing a file takes long, so it is done once
    flags.attachments(arguments, config)
    if arguments.show_kept and not (config.pruning_ratio or config.static_pruning_ratio):
        raise InputError("--show-kept has nothing to show. Add --prune or --prune-static.")
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    printer = None if arguments.json or config.schema or config.choices else Printer()
    options |= {"videos": arguments.video, "audios": arguments.audio}
    result = pipeline.generate(arguments.prompt, arguments.image, streamer=printer, **options)
    if printer:
        printer.end(result)
    else:
        print(json.dumps(as_json(result), ensure_ascii=False) if arguments.json else _whole(result))
    flags.print_profile(arguments, pipeline)
    if arguments.show_kept:
        _draw_kept(result, arguments.show_kept)


def _whole(result: DecodedResults) -> str:
    if result.parsed:
        return json.dumps(result.parsed[0], ensure_ascii=False)
    ranked = sorted(result.probabilities[0].items(), key=lambda pair: -pair[1])
    return "\n".join(f"{choice}\t{probability:.4f}" for choice, probability in ranked)


def _draw_kept(result: DecodedResults, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, regions in enumerate(result.kept_regions, 1):
            for frame in range(len(regions.times)):
                regions.draw(frame).save(folder / f"kept-{number}-{frame + 1:03}.png")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give --show-kept another folder.") from error


class Printer:
    """Prints an answer as it comes, without the space that many models begin with."""

    def __init__(self) -> None:
        self._begun = False

    def __call__(self, piece: str) -> None:
        piece = piece if self._begun else piece.lstrip(" ")
        self._begun |= bool(piece)
        print(piece, end="", flush=True)

    def end(self, result: DecodedResults) -> None:
        print(flush=True)
        if result.finish_reasons[0] is GenerationFinishReason.LENGTH:
            count = result.usage.completion_tokens
            warnings.warn(f"The answer was cut at {count} tokens by --max-new-tokens or the context.", stacklevel=1)
