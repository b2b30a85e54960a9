"""`ovgenai batch`."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.batch.job import run_batch
from ovgenai.cli import flags
from ovgenai.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("source", metavar="IN", help="a JSONL file of requests, or a folder of pictures")
    parser.add_argument("prompt", nargs="?", metavar="PROMPT", help="for a folder, or for rows that have none")
    parser.add_argument("--prompt", dest="prompt_flag", metavar="TEXT", help="the same as PROMPT")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="a .jsonl or a .csv file")
    parser.add_argument("--ray", nargs="?", const="local", metavar="ADDRESS", help="on Ray (default: a local cluster)")
    parser.add_argument("--workers", type=flags.positive, metavar="N", help="Ray actors (default: one for each node)")
    for add in (flags.add_media_options, flags.add_generation, flags.add_answer_form):
        add(parser)
    flags.add_loading(parser, profiles=False)
    parser.set_defaults(seed=0)  # so that a second run is the same job


def main(arguments: Namespace) -> None:
    summary = run_batch(
        arguments.model,
        arguments.source,
        arguments.output,
        arguments.prompt_flag or arguments.prompt,
        load={"device": arguments.device} | flags.load_options(arguments),
        ray=arguments.ray,
        workers=arguments.workers,
        **flags.generation_options(arguments),
    )
    total = summary.answered + summary.failed + summary.skipped
    if summary.cut:
        warnings.warn(
            f"{summary.cut} of {total} answers were cut at the token limit. See their finish_reason.", stacklevel=1
        )
    if summary.failed:
        raise InputError(
            f'{summary.failed} of {total} rows have an "error", and a second run tries them again. '
            f"{summary.first_error}"
        )
