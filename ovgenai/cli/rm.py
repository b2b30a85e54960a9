"""`ovgenai rm`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from ovgenai.cli.several import for_each
from ovgenai.errors import InputError
from ovgenai.machine import amount
from ovgenai.package.cache import Entry
from ovgenai.pipelines.keeping import Checkpoints, entries_of, repositories


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="as `ovgenai list` shows it")
    meaning = "remove their downloads too; without MODEL, remove every listed model's download and keep the packages"
    parser.add_argument("--checkpoints", action="store_true", help=meaning)


def main(arguments: Namespace) -> None:
    if arguments.models:
        for_each(arguments.models, partial(_remove, with_checkpoint=arguments.checkpoints), "models were not removed")
    elif arguments.checkpoints:
        _free_checkpoints()
    else:
        raise InputError("Name a model that `ovgenai list` shows, or give --checkpoints.")


def _remove(model: str, *, with_checkpoint: bool) -> None:
    entries = entries_of(model)
    checkpoints = Checkpoints() if with_checkpoint else None
    if not entries and not (checkpoints and checkpoints.commits(model)):
        raise InputError(f"{model} is not in the cache. `ovgenai list` shows what is.")
    for entry in entries:
        entry.check_unused()
    freed = sum(entry.size for entry in entries)
    for entry in entries:
        entry.remove()
    freed += checkpoints.remove(model) if checkpoints else 0
    print(f"Removed {model}, which freed {amount(freed)}.")


def _free_checkpoints() -> None:
    """The download of a model that came exported is its package."""
    entries = Entry.all()
    checkpoints = Checkpoints()
    needed = {name for entry in entries if entry.is_link or entry.is_exporting for name in repositories(entry)}
    freed = sum(map(checkpoints.remove, {name for entry in entries for name in repositories(entry)} - needed))
    print(f"Removed checkpoints of {amount(freed)}.")
