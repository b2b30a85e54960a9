"""Rank a JSON request's candidates, with CLM, a reranker or an embedding model."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.cli import decide, flags
from ovgenai.errors import InputError
from ovgenai.package.manifest import EMBEDDING, RERANKING
from ovgenai.pipelines.exporting import open_package
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline
from ovgenai.pipelines.sessions import RankingSession, rank_texts


def add_arguments(parser: ArgumentParser) -> None:
    decide.add_arguments(parser)
    parser.add_argument("--options", type=Path, metavar="FILE", help="CLM: option vectors that were computed ahead")
    parser.add_argument("--save-options", type=Path, metavar="FILE", help="CLM: write those of this request")


def main(arguments: Namespace) -> None:
    request, options = decide.request_of(arguments), flags.load_options(arguments)
    if arguments.save_options:
        flags.check_output(arguments.save_options, Path(arguments.file))
    package = open_package(arguments.model, flags.export_options(arguments), precision=arguments.precision or "auto")
    if package.task in (RERANKING, EMBEDDING):
        if arguments.options or arguments.save_options:
            raise InputError("--options and --save-options are for CLM. Leave them out.")
        kind = TextRerankPipeline if package.task == RERANKING else TextEmbeddingPipeline
        pipeline = kind(package, arguments.device, **options)
        print(json.dumps(rank_texts(pipeline, request), ensure_ascii=False))
        flags.print_profile(arguments, pipeline)
        return
    session = RankingSession(package, arguments.device, options=arguments.options, **options)
    response = session._respond(request)
    if arguments.save_options:
        session._save_options(arguments.save_options, request)
    print(json.dumps(response, ensure_ascii=False))
    flags.print_profile(arguments, session)
