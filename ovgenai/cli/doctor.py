"""`ovgenai doctor`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import openvino as ov

from ovgenai import machine
from ovgenai._version import __version__
from ovgenai.cli import flags
from ovgenai.errors import Error, InputError
from ovgenai.package.cache import cache_folder
from ovgenai.runtime.device import diagnosis
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import resolve_device

_LIBRARIES = ("openvino", "openvino-tokenizers", "tokenizers", "transformers", "huggingface-hub", "pillow", "numpy")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="run small graphs on each device, against the CPU in f32")
    parser.add_argument("--device", help="the only device to check (default: all)")
    flags.add_json(parser)


def main(arguments: Namespace) -> None:
    if arguments.device and not arguments.check:
        raise InputError("--device is for --check. Add that.")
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
            "disk": _free_disk(),
        },
        "unusable": diagnosis.advice(core.available_devices),
    }
    devices = (
        [resolve_device(arguments.device.upper(), core.available_devices)]
        if arguments.device
        else core.available_devices
    )
    if not arguments.json:
        for title, rows in report.items():
            if rows:
                print("CPU" if title == "cpu" else title.capitalize())
                print(*(f"  {name:<20} {value}" for name, value in rows.items()), sep="\n")
    results = _check(devices, is_printed=not arguments.json) if arguments.check else []
    if arguments.json:
        print(json.dumps(report | ({"checks": results} if arguments.check else {}), ensure_ascii=False))
    wrong = sum(result["outcome"] in ("differs", "fails") for result in results)
    if wrong:
        raise Error(f"{wrong} of {len(results)} graphs do not agree with the CPU. Please report the whole output.")


def _check(devices: list[str], *, is_printed: bool) -> list[dict[str, Any]]:
    """Each row is printed as it is done, so that a driver's crash leaves the earlier ones."""
    from ovgenai.pipelines.device_check import check_device

    results = []
    if is_printed:
        print("\n| Device | Graph | Outcome | Error | Note |\n| --- | --- | --- | --- | --- |", flush=True)
    for result in (result for device in devices for result in check_device(LoadOptions(device))):
        results.append(asdict(result))
        cells = (result.device, result.graph, result.outcome, "" if result.error is None else f"{result.error:.2%}")
        if is_printed:
            print("|", " | ".join((*cells, result.note.replace("|", "/"))), "|", flush=True)
    return results


def _free_disk() -> str:
    try:
        return f"{machine.amount(machine.free_disk(cache_folder()))} is free there"
    except InputError as error:
        return str(error)


def _describe(core: ov.Core, device: str) -> str:
    name, formats = (core.get_property(device, key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return f"{name.strip()} ({', '.join(kind for kind in formats if kind != 'EXPORT_IMPORT')})"
