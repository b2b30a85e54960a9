"""`ovgenai bundle`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.bundle.making import check_target, make_bundle
from ovgenai.bundle.wheels import PLATFORMS, Target
from ovgenai.cli import flags
from ovgenai.package.manifest import Package
from ovgenai.pipelines.exporting import open_package


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="NAME=MODEL serves one under that name")
    flags.add_exporting(parser)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new or empty folder")
    parser.add_argument("--platform", help=f"{', '.join(PLATFORMS)} (default: this machine's)")
    parser.add_argument("--python", metavar="3.N", help="the target's release (default: this one)")


def main(arguments: Namespace) -> None:
    target = Target.of(arguments.platform, arguments.python)
    check_target(arguments.out)
    packages: dict[str, Package] = {}
    for name, model in flags.named(arguments.models).items():
        package = open_package(model, flags.export_options(arguments))
        name = _own_name(package) if name == model else name
        flags.check_new_name(name, packages)
        packages[name] = package
    size = make_bundle(packages, arguments.out, target, lambda step: print(step, file=sys.stderr))
    print(f"The bundle has {size / 1e6:.0f} MB.", file=sys.stderr)
    print(arguments.out)


def _own_name(package: Package) -> str:
    """A model's hub id, or the name of its checkpoint's folder."""
    source = package.manifest.section("source").get("model", str)
    return Path(source).name if Path(source).is_absolute() else source
