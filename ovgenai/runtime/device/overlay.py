"""Per-component overrides of the device, precision, threads and properties."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ovgenai.errors import InputError, unknown_option
from ovgenai.settings import Settings

PRECISIONS = ("auto", "f32")
_KEYS = ("device", "precision", "threads", "properties")

OverlaySource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Override:
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    properties: Mapping[str, Any] = field(default_factory=dict)


def read_overlay(source: OverlaySource, components: Collection[str]) -> dict[str, Override]:
    """`source` maps some of `components` to a device, or to an object with the fields of `Override`."""
    if source is None:
        return {}
    if isinstance(source, Mapping):
        overlay = Settings(source, "overlay")
    elif isinstance(source, str | os.PathLike) and os.path.isfile(path := Path(source).expanduser()):
        overlay = Settings.read(path)
    else:
        raise InputError(f"overlay is {str(source)!r}; give a dict or the path of a JSON file that exists.")
    for name in overlay.values.keys() - components:
        raise overlay.error(name, f"is not a component of this model, which has {', '.join(components)}")
    return {name: _override(overlay, name) for name in overlay.values}


def _override(overlay: Settings, component: str) -> Override:
    if isinstance(device := overlay.values[component], str):
        return Override(device)
    entry = overlay.section(component)
    for key in entry.values.keys() - _KEYS:
        raise InputError(f"{entry.origin}, {component}: {unknown_option(str(key), _KEYS)}")
    return Override(
        entry.get("device", str) if "device" in entry else None,
        entry.choice("precision", *PRECISIONS) if "precision" in entry else None,
        entry.count("threads") if "threads" in entry else None,
        entry.get("properties", dict, {}),
    )
