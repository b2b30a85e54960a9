"""`ovgenai decide`."""

import json
from argparse import ArgumentParser, Namespace

from ovgenai.cli import flags, piping
from ovgenai.errors import InputError
from ovgenai.json_input import MAX_BYTES, Json
from ovgenai.pipelines import internal
from ovgenai.pipelines.sessions import DecisionSession
from ovgenai.runtime.tasks.scoring.questions import ScoringRequest, read_request


def add_arguments(parser: ArgumentParser) -> None:
    add_request(parser)
    flags.add_device(parser)


def add_request(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("file", metavar="FILE", help="the request, or - for standard input")
    flags.add_json(parser)


def request_of(arguments: Namespace) -> ScoringRequest:
    try:
        if arguments.file == "-":
            return read_request(Json.parse(piping.standard_input(MAX_BYTES).encode()))
        with open(arguments.file, "rb") as file:
            return read_request(Json.parse(file.read(MAX_BYTES + 1), arguments.file))
    except OSError as error:
        raise InputError(f"Cannot read {arguments.file}: {error.strerror}. Give a JSON file, or -.") from error


def main(arguments: Namespace) -> None:
    request = request_of(arguments)
    session = DecisionSession(arguments.model, arguments.device, **flags.load_options(arguments))
    print(json.dumps(internal.scorer(session).respond(request), ensure_ascii=False))
    flags.print_profile(arguments, session)
