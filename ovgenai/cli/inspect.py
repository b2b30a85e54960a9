"""`ovgenai inspect`."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.families.registry import read_modalities
from ovgenai.pipelines.exporting import open_package
from ovgenai.runtime.multimodal.costs import AudioCost, media_costs
from ovgenai.runtime.packages.inspection import describe_package
from ovgenai.runtime.request.config import GenerationConfig


def add_arguments(parser: ArgumentParser) -> None:
    for add in (flags.add_model, flags.add_media, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    config = GenerationConfig(**flags.media_options(arguments))
    media = flags.attachments(arguments, config)
    package = open_package(arguments.model, flags.export_options(arguments))
    if not (modalities := read_modalities(package.folder)) and media and not arguments.audio:
        raise InputError(f"{arguments.model} is a text model, so it takes no pictures.")
    costs = media_costs(modalities, media, config.max_visual_tokens) if media else []
    report = describe_package(package) | {
        "pictures": [asdict(cost) for cost in costs if not isinstance(cost, AudioCost)],
        "recordings": [
            {"name": cost.name, "seconds": cost.seconds, "audio_tokens": cost.audio_tokens}
            for cost in costs
            if isinstance(cost, AudioCost)
        ],
    }
    print(json.dumps(report, ensure_ascii=False) if arguments.json else _as_text(report))


def _as_text(report: dict[str, Any]) -> str:
    lines = [f"{key.replace('_', ' '):<15} {report[key]}" for key in ("package", "family", "source", "context_length")]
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
