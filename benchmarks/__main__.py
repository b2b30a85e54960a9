"""Install the peers, run them side by side with ovgenai, and rewrite the docs' tables. Use a quiet machine."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    decoder_error,
    document_cases,
    export_cases,
    invoices,
    large_model_cases,
    machine,
    media_cases,
    page,
    peers,
    picture_cases,
    ranking_cases,
    report,
    speech_cases,
    tables,
    text_cases,
)
from benchmarks.harness import Settings
from benchmarks.processes import ChildError
from benchmarks.question_sets import LABELLED

USUAL = picture_cases.CASES | text_cases.CASES | {"machine": machine.machine} | export_cases.CASES | media_cases.CASES
USUAL |= speech_cases.CASES | ranking_cases.CASES | {"invoices": invoices.invoices, "receipts": invoices.receipts}
USUAL |= {"decoder-error": decoder_error.decoder_error}
CASES = USUAL | {"accuracy": accuracy.accuracy, "long-speech": speech_cases.long_speech}
CASES |= document_cases.CASES | large_model_cases.CASES


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    work = Path(tempfile.gettempdir(), "ovgenai-benchmarks")
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all before accuracy)")
    add("--work", type=Path, default=work, metavar="DIR", help="models kept between runs (default: %(default)s)")
    add("--repeats", type=int, default=2, metavar="N", help="timed runs of each contender (default: %(default)s)")
    add("--questions", type=int, default=100, metavar="N", help="of each set, for accuracy (default: %(default)s)")
    add("--data", type=Path, metavar="DIR", help="a folder with labelled charts/, receipts/, speech/ and pdfs/")
    add("--sides", nargs="*", choices=accuracy.SIDES, default=accuracy.SIDES, help="for accuracy and document-facts")
    add("--python", default=sys.executable, help="the interpreter for our side, such as one without torch")
    add(
        "--results",
        type=Path,
        default=report.RESULTS,
        metavar="FILE",
        help="another file, with its pages beside it",
    )
    add("--report-only", action="store_true", help="only rewrite the tables from the results")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}: choose from {', '.join(CASES)}")
    if min(args.repeats, args.questions) < 1:
        parser.error("--repeats and --questions must be at least 1")
    if args.results.suffix != ".json" or not args.results.parent.is_dir():
        parser.error(f"--results: {args.results} must be a .json file in a folder that exists")
    if args.report_only and (args.cases or not args.results.exists()):
        parser.error(f"--report-only takes no cases, and needs {args.results} to exist")
    if args.data and (absent := [name for name in LABELLED if not (args.data / name).is_dir()]):
        parser.error(f"--data: {args.data} has no folder {absent[0]}/")
    if not (python := shutil.which(args.python)):
        parser.error(f"--python: {args.python} is not an executable")
    args.python = os.path.abspath(python)  # Following the link would leave its virtual environment.
    return args


def main() -> int:
    args = _arguments()
    if args.report_only:
        page.write(args.results)
        return 0
    data = args.data and args.data.resolve()
    settings = Settings(args.work.resolve(), args.repeats, args.python, args.questions, data, tuple(args.sides))
    settings.work.mkdir(parents=True, exist_ok=True)
    try:
        peers.install_missing()
    except ChildError as error:
        sys.exit(f"The peers could not be installed: {error}")
    measured, failed = set(), False
    for case in args.cases or USUAL:
        print(case, file=sys.stderr)
        try:
            for name, result in CASES[case](settings):
                entry = report.record(result, {"ours": settings.python, "peers": sys.executable})
                report.merge(args.results, name, entry)
                page.write(args.results)
                measured.add(name)
        except ChildError as error:
            print(f"{case} failed: {error}", file=sys.stderr)
            failed = True
    cases = report.load(args.results)
    print(tables.figures(cases, sorted(measured)))
    for name, table in (("machine", tables.limits), ("accuracy", tables.accuracy)):
        if name in measured:
            print(f"\n{table(cases)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
