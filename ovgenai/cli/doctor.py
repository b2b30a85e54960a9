"""`ovgenai doctor`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import openvino as ov

from ovgenai import machine
from ovgenai._version import __version__
from ovgenai.cli import flags
from ovgenai.package.cache import cache_folder
from ovgenai.runtime.device import diagnosis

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
    memory = machine.memory()
    report = {
        "versions": versions,
        "devices": {device: _describe(core, device) for device in core.available_devices},
        "cpu": diagnosis.cpu_support(diagnosis.cpu_features()),
        "system": {
            "platform": platform.platform(),
            "memory": f"{machine.amount(memory.total)}, of which {machine.amount(memory.available)} is available",
            "cache": str(cache_folder()),
            "disk": f"{machine.amount(machine.free_disk(cache_folder()))} is free there",
        },
        "unusable": diagnosis.advice(core.available_devices),
    }
    if arguments.json:
        print(json.dumps(report, ensure_ascii=False))
        return
    for title, rows in report.items():
        if rows:
            print(
                "CPU" if title == "cpu" else title.capitalize(),
                *(f"  {name:<20} {value}" for name, value in rows.items()),
                sep="\n",
            )


def _describe(core: ov.Core, device: str) -> str:
    name, formats = (core.get_property(device, key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return f"{name.strip()} ({', '.join(kind for kind in formats if kind != 'EXPORT_IMPORT')})"
