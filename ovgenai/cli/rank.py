"""`ovgenai rank`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.cli import decide, flags
from ovgenai.errors import InputError
from ovgenai.package.manifest import EMBEDDING, RANKING, RERANKING
from ovgenai.pipelines import internal
from ovgenai.pipelines.auto import pipeline_for
from ovgenai.pipelines.sessions import RankingSession


def add_arguments(parser: ArgumentParser) -> None:
    decide.add_request(parser)
    add = flags.add_device(parser)
    flags.add_caches(add)  # these two are for Qwen3-Reranker, which is a decoder
    flags.add_fused_decode(add)
    parser.add_argument("--options", type=Path, metavar="FILE", help="CLM: option vectors that were computed ahead")
    parser.add_argument("--save-options", type=Path, metavar="FILE", help="CLM: write those of this request")


def main(arguments: Namespace) -> None:
    request = decide.request_of(arguments)
    if arguments.save_options:
        flags.check_output(arguments.save_options, Path(arguments.file))
        if arguments.save_options.suffix.lower() in (".json", ".jsonl"):
            raise InputError(f"--save-options writes vectors, not JSON. Name {arguments.save_options} otherwise.")
    tasks = (RANKING, RERANKING, EMBEDDING)
    ranker = pipeline_for(arguments.model, arguments.device, tasks, **flags.load_options(arguments))
    if (arguments.options or arguments.save_options) and not isinstance(ranker, RankingSession):
        raise InputError("--options and --save-options are for CLM. Leave them out.")
    if arguments.options:
        ranker.load_options(arguments.options)
    response = internal.scorer(ranker).respond(request)
    if arguments.save_options:
        internal.scorer(ranker).save_options(arguments.save_options, request)
    print(json.dumps(response, ensure_ascii=False))
    flags.print_profile(arguments, ranker)
