"""`ovgenai compare`."""

import copy
import json
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from ovgenai.batch.results import ResultFile
from ovgenai.cli import flags
from ovgenai.cli.parser import Parser
from ovgenai.comparing.measuring import ANSWER_TOKENS, compare
from ovgenai.errors import InputError

_SHOWN_CHANGES = 10
_REPORT = Path("compare.html")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="A", help="the model to measure against")
    parser.add_argument("other", metavar="B", help="another, or the same one again")
    parser.add_argument("data", type=Path, metavar="DATA.jsonl", help='rows as for batch, perhaps with an "answer"')
    parser.add_argument("--prompt", metavar="TEXT", help="for rows that have none, or for a folder of pictures")
    for side in "ab":
        meaning = f"any flag below for {side.upper()} alone, such as weights=int4 or prune=50; repeat for more"
        parser.add_argument(f"--{side}", action="append", default=[], metavar="FLAG=VALUE", help=meaning)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"the report (default: {_REPORT})")
    flags.add_json(parser)
    _add_settings(parser)
    parser.set_defaults(max_new_tokens=ANSWER_TOKENS, seed=0)


def _add_settings(parser: ArgumentParser) -> None:
    for add in (
        flags.add_exporting,
        flags.add_media_options,
        flags.add_generation,
        flags.add_answer_form,
        partial(flags.add_loading, profiles=False),
    ):
        add(parser)


def main(arguments: Namespace) -> None:
    report = flags.named_result(arguments.output, ("html", "htm"), arguments.data) or ResultFile(_REPORT)
    if report.path.is_dir() or not report.path.parent.is_dir():
        raise InputError(f"Cannot write the report {report.path}. Give --output a file in a folder that exists.")
    sides: dict[str, Any] = {f"{side}_options": _settings(arguments, side) for side in "ab"}
    comparison = compare(arguments.model, arguments.other, arguments.data, arguments.prompt, **sides)
    summary = comparison.summary
    print(json.dumps(summary, ensure_ascii=False) if arguments.json else comparison)
    for change in () if arguments.json else summary["changed"][:_SHOWN_CHANGES]:
        print("\n{id!r}\n  A: {a!r}\n  B: {b!r}".format(**change))
    with report.writing() as file:
        file.write(comparison._page())
    print(f"The report is in {report.path}.", file=sys.stderr)
    if errors := summary["errors"]:
        raise InputError(f"{len(errors)} of {summary['questions']} questions failed. The first: {errors[0]['error']}")


def _settings(arguments: Namespace, side: str) -> dict[str, Any]:
    parser = Parser(prog="ovgenai compare", add_help=False, allow_abbrev=False)
    _add_settings(parser)
    pairs = (each.replace("pruning_ratio=", "prune=").lstrip("-").partition("=") for each in getattr(arguments, side))
    words = [f"--{name.replace('_', '-')}{equals}{value}" for name, equals, value in pairs]
    own = parser.parse_args(words, copy.copy(arguments))
    return {"device": own.device} | flags.load_options(own) | flags.generation_options(own)
