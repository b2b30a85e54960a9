"""`ovgenai run`."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ovgenai.batch.results import ResultFile
from ovgenai.cli import flags, piping
from ovgenai.cli.printing import print_answer, print_calls, warn_if_cut
from ovgenai.errors import InputError
from ovgenai.families.registry import read_modalities
from ovgenai.media.video import open_video
from ovgenai.package.files import make_folder
from ovgenai.package.manifest import GENERATION, Package
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.device import npu
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.multimodal.budget import plan_media
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.results import DecodedResults, as_json
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_TEMPLATE_TOKENS = 256
_MEDIA_TOKENS = 1280


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="follows any piped text; - is standard input alone")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument("--show-kept", type=Path, metavar="DIR", help="draw what pruning kept, as PNG files")
    for add in (flags.add_media, flags.add_generation, flags.add_answer_form, flags.add_loading, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    options = flags.generation_options(arguments)
    config = GenerationConfig(**options)
    arguments.video = [open_video(file) for file in arguments.video]  # indexing a file takes long, so it is done once
    pictures = [each for each in flags.attachments(arguments, config) if each.kind == "image"]
    if arguments.show_kept and not (config.pruning_ratio or config.static_pruning_ratio):
        raise InputError("--show-kept has nothing to show. Add --prune or --prune-static.")
    prompt = _prompt(arguments)
    load_options = flags.load_options(arguments)
    package = package_for(arguments.model, load_options | {"device": arguments.device})
    _check_budget(package, pictures, config)
    if npu.is_asked_for(arguments.device):
        load_options = _npu_lengths(package, f"{arguments.system or ''} {prompt}", arguments) | load_options
    pipeline = VLMPipeline(package, arguments.device, **load_options)
    if arguments.system:
        pipeline.start_chat(arguments.system)
    options |= {"images": arguments.image, "videos": arguments.video, "audios": arguments.audio}
    if arguments.json or config.schema or config.choices:
        result = pipeline.generate(prompt, **options)
        _print_whole(result, as_report=arguments.json)
        warn_if_cut(result)
    else:
        result = print_answer(pipeline.stream(prompt, **options))
    flags.print_profile(arguments, pipeline)
    if arguments.show_kept:
        _draw_kept(result, arguments.show_kept)


def _prompt(arguments: Namespace) -> str:
    """The prompt argument, after any piped text."""
    if arguments.prompt == "-":
        prompt = piping.standard_input().rstrip("\n")
        if not prompt:
            raise InputError("The prompt is -, but standard input is empty. Pipe some text in.")
        return prompt
    files = [*arguments.image, *arguments.audio, *(video.name for video in arguments.video)]
    piped = "" if "/dev/stdin" in files else piping.piped_text().rstrip()
    return "\n\n".join(filter(None, (piped, arguments.prompt)))


def _npu_lengths(package: Package, text: str, arguments: Namespace) -> dict[str, int]:
    """The NPU's static lengths for this one request. Pictures are shrunk to the room that the text leaves."""
    [tokens] = TextTokenizer(package.folder / "tokenizer.json").encode_plain([text])
    beside = _MEDIA_TOKENS if arguments.image or arguments.video or arguments.audio or arguments.tools_file else 0
    return npu.lengths_for(len(tokens) + _TEMPLATE_TOKENS + beside, arguments.max_new_tokens)


def _check_budget(package: Package, pictures: list[Attachment], config: GenerationConfig) -> None:
    """Refuse more pages than the budget of visual tokens can hold, before the model is loaded."""
    modalities = read_modalities(package.folder) if pictures and package.task == GENERATION else None
    if not modalities:
        return
    if config.detail == "auto" and not modalities.page_reader:  # as small at the least, and no pixels are read
        pictures = [replace(each, options=replace(each.options, detail="native")) for each in pictures]
    with warnings.catch_warnings(action="ignore"):  # the request itself tells what it shrinks
        plan_media(modalities, pictures, config.max_visual_tokens)


def _print_whole(result: DecodedResults, *, as_report: bool) -> None:
    if result.tool_calls[0] and not as_report:
        print_calls(result)
    elif as_report or result.parsed:
        print(json.dumps(as_json(result) if as_report else result.parsed[0], ensure_ascii=False))
    else:
        for choice, probability in sorted(result.probabilities[0].items(), key=lambda pair: -pair[1]):
            print(f"{choice}\t{probability:.4f}")


def _draw_kept(result: DecodedResults, folder: Path) -> None:
    make_folder(folder, "folder for --show-kept")
    for number, regions in enumerate(result.kept_regions, 1):
        for frame in range(len(regions.times)):
            with ResultFile(folder / f"kept-{number}-{frame + 1:03}.png").writing() as file:
                regions.draw(frame).save(file, "PNG")
