"""`ovgenai pull`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from ovgenai.cli import flags
from ovgenai.cli.several import for_each
from ovgenai.machine import amount
from ovgenai.package.cache import folder_size
from ovgenai.pipelines.keeping import pull


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a hub id, perhaps with @REVISION, or a folder")
    flags.add_exporting(parser)


def main(arguments: Namespace) -> None:
    for_each(arguments.models, partial(_pull, arguments), "models could not be pulled")


def _pull(arguments: Namespace, model: str) -> None:
    package, is_new = pull(model, flags.export_options(arguments))
    print(f"{model} {'is ready' if is_new else 'is here already'} ({amount(folder_size(package.folder))}).", flush=True)
