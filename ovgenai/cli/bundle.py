"""`ovgenai bundle`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.bundle.making import check_target, make_bundle
from ovgenai.bundle.wheels import PLATFORMS, Target
from ovgenai.cli import flags
from ovgenai.pipelines.exporting import open_package


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new or empty folder")
    parser.add_argument("--platform", help=f"{', '.join(PLATFORMS)} (default: this machine's)")
    parser.add_argument("--python", metavar="3.N", help="the target's release (default: this one)")


def main(arguments: Namespace) -> None:
    target = Target.of(arguments.platform, arguments.python)
    check_target(arguments.out)
    package = open_package(arguments.model, flags.export_options(arguments))
    size = make_bundle(package, arguments.out, target, lambda step: print(step, file=sys.stderr))
    print(f"The bundle has {size / 1e6:.0f} MB.", file=sys.stderr)
    print(arguments.out)
