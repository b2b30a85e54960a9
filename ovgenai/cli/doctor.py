"""`ovgenai doctor`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import openvino as ov

from ovgenai._version import __version__
from ovgenai.cli import flags
from ovgenai.package.cache import cache_folder

_LIBRARIES = ("openvino", "openvino-tokenizers", "tokenizers", "transformers", "huggingface-hub", "pillow", "numpy")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_json(parser)


def main(arguments: Namespace) -> None:
    versions = {"ovgenai": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        versions[name] = "not installed"
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    core = ov.Core()
    report = {
        "versions": versions,
        "devices": {device: _describe(core, device) for device in core.available_devices},
        "system": {"platform": platform.platform(), "cache": str(cache_folder())},
    }
    if arguments.json:
        print(json.dumps(report, ensure_ascii=False))
        return
    for title, rows in report.items():
        print(title.capitalize(), *(f"  {name:<20} {value}" for name, value in rows.items()), sep="\n")


def _describe(core: ov.Core, device: str) -> str:
    name, formats = (core.get_property(device, key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return f"{name.strip()} ({', '.join(kind for kind in formats if kind != 'EXPORT_IMPORT')})"
