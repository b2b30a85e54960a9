"""Answer one prompt."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from ovgenai.cli import flags
from ovgenai.media.images import open_picture
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.config import GenerationConfig
from ovgenai.runtime.results import DecodedResults, GenerationFinishReason


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    for add in (flags.add_pictures, flags.add_generation, flags.add_loading, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    options = flags.generation_options(arguments)
    GenerationConfig(**options).validate()  # a slip should not cost a download and an export
    for path in arguments.image:
        open_picture(path)
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    if arguments.json:
        print(json.dumps(_as_json(pipeline.generate(arguments.prompt, arguments.image, **options)), ensure_ascii=False))
        return
    printer = Printer()
    printer.end(pipeline.generate(arguments.prompt, arguments.image, streamer=printer, **options))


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


def _as_json(result: DecodedResults) -> dict[str, object]:
    metrics = result.perf_metrics
    timing = {
        "load_ms": metrics.get_load_time(),
        "ttft_ms": metrics.get_ttft().mean,
        "tpot_ms": metrics.get_tpot().mean,
    }
    return {
        "text": result.texts[0],
        "token_ids": result.token_ids[0],
        "finish_reason": result.finish_reasons[0].name.lower(),
        "usage": asdict(result.usage),
        "timing": {name: round(value, 2) for name, value in timing.items()},
    }
