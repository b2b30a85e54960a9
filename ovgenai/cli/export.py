"""`ovgenai export`."""

from argparse import ArgumentParser, Namespace

from ovgenai.cli import flags
from ovgenai.pipelines.exporting import export_model


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("out", metavar="OUT", help="a new or empty folder, or a package to replace")


def main(arguments: Namespace) -> None:
    print(export_model(arguments.model, arguments.out, **flags.export_options(arguments)))
