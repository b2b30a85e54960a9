"""`ovgenai watch`."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import fields

from ovgenai.cli import flags
from ovgenai.media.feeds import open_feed
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.pipelines.watching import ANSWER_TOKENS, WatchOptions
from ovgenai.runtime.request.config import GenerationConfig


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("source", metavar="SOURCE", help="a video file, a camera's number, or a stream's URL")
    parser.add_argument("prompt", metavar="PROMPT")
    add = parser.add_argument_group("watching").add_argument
    flags.add_choices(add)
    add("--on", metavar="CHOICE", help="report only when this choice passes the threshold (default: the first)")
    add("--threshold", type=float, metavar="P", help="(default with --on: 0.5). Without --choices, they are yes,no")
    add("--debounce", type=float, metavar="SECONDS", help="stay quiet this long after an event")
    interval = WatchOptions.interval
    change = WatchOptions.min_change
    add("--interval", type=float, metavar="SECONDS", help=f"between looks at the source (default: {interval})")
    add("--min-change", type=float, metavar="LEVELS", help=f"of 255, that wake the model (default: {change})")
    for add_group in (flags.add_media_options, flags.add_generation, flags.add_loading):
        add_group(parser)
    parser.set_defaults(max_new_tokens=ANSWER_TOKENS)


def main(arguments: Namespace) -> None:
    watch_options = flags.given(arguments, (each.name for each in fields(WatchOptions)))
    options = flags.generation_options(arguments)
    GenerationConfig(**WatchOptions(**watch_options).completed(options)).validate()
    with closing(open_feed(arguments.source)) as feed:
        next(feed, None)  # so that a slip in its name does not cost a download and an export
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    for event in pipeline.watch(arguments.source, arguments.prompt, **watch_options, **options):
        line = {"time": event.time, "answer": event.answer, "probability": round(event.probability, 4)}
        line |= {"frame": event.frame, "clock": event.clock} if event.clock else {"frame": event.frame}
        print(json.dumps(line, ensure_ascii=False), flush=True)
