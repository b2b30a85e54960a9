"""Show a model's components, inputs, fusions and sizes, and what pictures would cost."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from ovgenai.cli import flags
from ovgenai.pipelines.exporting import open_package
from ovgenai.runtime.inspection import describe_package, describe_pictures
from ovgenai.runtime.messages import open_visuals


def add_arguments(parser: ArgumentParser) -> None:
    for add in (flags.add_model, flags.add_pictures, flags.add_json):
        add(parser)


def main(arguments: Namespace) -> None:
    pictures = open_visuals(arguments.image)
    package = open_package(arguments.model, flags.export_options(arguments))
    costs = describe_pictures(package, pictures, arguments.detail, arguments.max_visual_tokens)
    report = describe_package(package) | {"pictures": costs}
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
        lines += ["", f"{picture['name']}: {steps}, {tiles}, {picture['visual_tokens']} visual tokens"]
    return "\n".join(lines)
