"""Run ovgenai and its peers side by side, save the medians and print them as a table. Use a quiet machine."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import cases, media_cases, report
from benchmarks.cases import Settings
from benchmarks.processes import ChildError

CASES = cases.CASES | media_cases.CASES


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    work, results = Path(tempfile.gettempdir(), "ovgenai-benchmarks"), Path(__file__).with_name("results.json")
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    add("--work", type=Path, default=work, metavar="DIR", help="models kept between runs (default: %(default)s)")
    add("--repeats", type=int, default=2, metavar="N", help="timed runs of each contender (default: %(default)s)")
    add("--python", default=sys.executable, help="the interpreter for our side, such as one without torch")
    add("--results", type=Path, default=results, metavar="FILE", help="merged by case (default: %(default)s)")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}: choose from {', '.join(CASES)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not (python := shutil.which(args.python)):
        parser.error(f"--python: {args.python} is not an executable")
    args.python = os.path.abspath(python)  # Following the link would leave its virtual environment.
    return args


def main() -> int:
    args = _arguments()
    settings = Settings(args.work.resolve(), args.repeats, args.python)
    settings.work.mkdir(parents=True, exist_ok=True)
    records, failed = {}, False
    for case in args.cases or CASES:
        print(case, file=sys.stderr)
        try:
            result = CASES[case](settings)
        except ChildError as error:
            print(f"{case} failed: {error}", file=sys.stderr)
            failed = True
            continue
        records[case] = report.record(result, {"ours": settings.python, "peers": sys.executable})
        report.merge(args.results, case, records[case])
    if records:
        print(report.table(records))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
