"""Faults in the graphs that earlier releases saved, which cannot be corrected at load."""

import shlex
import warnings

from ovgenai.package.manifest import Package

_WRONG_POSITIONS = (
    "numbers a picture's patches 0, 0, 1, 2 and not as the model was trained, so its answers are worse and may loop"
)
_FAULTS = {"idefics3": (2, _WRONG_POSITIONS), "smolvlm": (2, _WRONG_POSITIONS)}
"""By family: the first graph revision without the fault, and what it does."""


def known_fault(package: Package) -> str | None:
    mended_in, effect = _FAULTS.get(package.manifest.get("family", str), (0, None))
    return effect if package.graph_revision < mended_in else None


def export_command(package: Package) -> str:
    """The command that replaces a package with a new export of its source."""
    command = ["ovgenai", "export", package.manifest.section("source").get("model", str), str(package.folder)]
    for name, value in package.manifest.section("options").values.items():
        if value not in (None, False, "auto") and (name, value) not in (("group_size", 128), ("stages", 1)):
            command.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return shlex.join(command)


def warn_of_fault(package: Package) -> None:
    if fault := known_fault(package):
        warnings.warn(
            f"{package.folder} is from an earlier ovgenai, which {fault}. Export it again: {export_command(package)}",
            stacklevel=2,
        )
