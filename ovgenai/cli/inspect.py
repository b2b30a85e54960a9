"""`ovgenai inspect`."""

import json
import os
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ovgenai import machine
from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.families.registry import FAMILIES, read_modalities
from ovgenai.machine import amount
from ovgenai.package.cache import folder_size
from ovgenai.package.manifest import Package
from ovgenai.pipelines.exporting import CachedModel, forecast_of
from ovgenai.pipelines.tasks import runner_of
from ovgenai.runtime.multimodal.budget import AudioCost, media_costs
from ovgenai.runtime.packages.inspection import describe_package
from ovgenai.runtime.request.config import GenerationConfig


def add_arguments(parser: ArgumentParser) -> None:
    for add in (flags.add_model, flags.add_media, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    config = GenerationConfig(**flags.media_options(arguments))
    media = flags.attachments(arguments, config)
    folder, report = _describe(CachedModel.of(arguments.model, flags.export_options(arguments)))
    modalities = read_modalities(folder) if folder and media else None
    if not modalities and media and not arguments.audio:
        raise InputError(f"{arguments.model} is a text model, so it takes no pictures.")
    costs = media_costs(modalities, media, config.max_visual_tokens) if media else []
    report |= {
        "pictures": [asdict(cost) for cost in costs if not isinstance(cost, AudioCost)],
        "recordings": [
            {"name": cost.name, "seconds": cost.seconds, "audio_tokens": cost.audio_tokens}
            for cost in costs
            if isinstance(cost, AudioCost)
        ],
    }
    print(json.dumps(report, ensure_ascii=False) if arguments.json else _as_text(report))


def _describe(model: CachedModel) -> tuple[Path | None, dict[str, Any]]:
    """The folder of a model's settings, and its report.

    Of a hub model that is not here, only the settings are downloaded.
    """
    room = {"free_disk_bytes": machine.free_disk(model.target), "total_memory_bytes": machine.memory().total}
    if package := model.current() or (model.folder and model.fetch(True)):
        size = folder_size(package.folder)
        needs = {"download_bytes": 0, "package_bytes": size, "memory_bytes": machine.memory_to_run(size)}
        return package.folder, describe_package(package) | _runner(package) | {"supported": True} | needs | room
    checkpoint, forecast = forecast_of(model.name, model.options, is_thorough=True)
    report: dict[str, Any] = {"package": None, "family": forecast.family, "source": model.name, "components": {}}
    if forecast.refusal:
        return None, report | {
            "supported": False,
            "reason": str(forecast.refusal).removeprefix(f"{checkpoint.folder}{os.sep}"),
        }
    is_certain = forecast.is_exported or forecast.family in FAMILIES
    report |= {"supported": True if forecast.family and is_certain else None, "files": checkpoint.files}
    needs = {"download_bytes": forecast.download, "package_bytes": forecast.package, "memory_bytes": forecast.memory}
    return checkpoint.folder if forecast.family else None, report | (needs if checkpoint.files else {}) | room


def _runner(package: Package) -> dict[str, str]:
    choice = runner_of(package)
    return {"runner": choice.name, "runner_reason": choice.reason} if choice else {}


def _summary(report: dict[str, Any]) -> dict[str, Any]:
    verdicts = {True: "yes", False: f"no: {report.get('reason')}", None: "only its weights can tell"}
    rows = {key: report.get(key) for key in ("package", "family", "source", "context_length")}
    rows["supported"] = verdicts[report["supported"]]
    if "runner" in report:
        rows["runner"] = "{runner}, since {runner_reason}".format(**report)
    if "package_bytes" not in report:
        return rows
    download, size, memory = (report[f"{key}_bytes"] for key in ("download", "package", "memory"))
    if not report["package"]:
        disk = report["free_disk_bytes"]
        count = len(report["files"])
        rows["download"] = f"{amount(download)} ({', '.join(report['files']) if count < 4 else f'{count} files'})"
        rows["package_size"] = f"about {amount(size)}; {amount(disk)} of disk is free{_lack(download + size, disk)}"
    total = report["total_memory_bytes"]
    return rows | {"memory": f"about {amount(memory)} to run; this machine has {amount(total)}{_lack(memory, total)}"}


def _lack(needed: int, present: int) -> str:
    return ", which is too little" * (needed > present)


def _as_text(report: dict[str, Any]) -> str:
    lines = [f"{key.replace('_', ' '):<15} {value}" for key, value in _summary(report).items() if value]
    for name, component in report["components"].items():
        lines += ["", f"{name}: {component['weights']}, {component['bytes'] / 1e6:.1f} MB"]
        for key in ("inputs", "outputs"):
            lines += [f"  {key[:-1]:<13} {port} {form}" for port, form in component[key].items()]
        if component["cut_points"]:
            lines.append(f"  {'preprocessing':<13} fused; cut points {', '.join(component['cut_points'])}")
        if fused := ", ".join(f"{count} {kind}" for kind, count in component["fusions"].items()):
            lines.append(f"  {'fused on CPU':<13} {fused}")
    for picture in report["pictures"]:
        tiles = f"{picture['tiles']} tile{'s' * (picture['tiles'] != 1)}"
        steps = " -> ".join([picture["size"], *picture["resized"]])
        frames = f"{picture['frames']} frames, " if picture["frames"] > 1 else ""
        lines += ["", f"{picture['name']}: {steps}, {frames}{tiles}, {picture['visual_tokens']} visual tokens"]
        lines.append("  {:<13} {detail}: {reason}".format("detail", **picture))
    if len(report["pictures"]) > 1:
        lines += ["", f"In all: {sum(picture['visual_tokens'] for picture in report['pictures'])} visual tokens"]
    for recording in report["recordings"]:
        lines += ["", "{name}: {seconds:.1f} s, {audio_tokens} audio tokens".format(**recording)]
    return "\n".join(lines)
