"""The models of a bundle, which its `bundle.json` names."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ovgenai.settings import Settings

_CONTENTS = "bundle.json"
_INSTALLED_FROM = "ovgenai-bundle.txt"
"""A bundle's installer writes the bundle's path to this file of the virtual environment."""


def write_contents(bundle: Path, names: Iterable[str]) -> dict[str, Path]:
    """Returns the folder that each model is to have."""
    folders = {name: "model" + f"-{number}" * (number > 1) for number, name in enumerate(names, 1)}
    (bundle / _CONTENTS).write_text(json.dumps({"models": folders}, indent=1) + "\n", encoding="utf-8")
    return {name: bundle / folder for name, folder in folders.items()}


def bundled_models(path: Path) -> dict[str, Path]:
    """A bundle's models by name: all of them, or the one that `path` is. Empty for any other path."""
    if not path.is_dir():
        return {}
    if (path / _CONTENTS).exists():
        return {name: path / folder for name, folder in _folders(path).items()}
    return {name: path for name, folder in _folders(path.absolute().parent).items() if folder == path.absolute().name}


def _folders(bundle: Path) -> dict[str, str]:
    models = Settings.read(bundle / _CONTENTS, optional=True).section("models")
    return {name: models.get(name, str) for name in models.values}


def installed_model(name: str) -> Path | None:
    """The package that a name stands for: in the bundle that installed this ovgenai, or as a bundle of one model."""
    if os.path.exists(name):
        models = bundled_models(Path(name))
        return next(iter(models.values())) if len(models) == 1 else None
    record = Path(sys.prefix, _INSTALLED_FROM)
    bundle = os.environ.get("OVGENAI_BUNDLE") or (record.exists() and record.read_text("utf-8"))
    return bundled_models(Path(bundle)).get(name) if bundle else None
