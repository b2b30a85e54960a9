"""`bundle.json`, which says what each of a bundle's models is called."""

import json
from collections.abc import Iterable
from pathlib import Path

from ovgenai.settings import Settings

_CONTENTS = "bundle.json"


def write_contents(bundle: Path, names: Iterable[str]) -> dict[str, Path]:
    """Returns the folder that each model is to have."""
    folders = {name: "model" + f"-{number}" * (number > 1) for number, name in enumerate(names, 1)}
    (bundle / _CONTENTS).write_text(json.dumps({"models": folders}, indent=1) + "\n", encoding="utf-8")
    return {name: bundle / folder for name, folder in folders.items()}


def bundled_models(path: Path) -> dict[str, Path]:
    """All of a bundle's, or the one that `path` is. Empty for any other path."""
    if not path.is_dir():
        return {}
    if (path / _CONTENTS).exists():
        return {name: path / folder for name, folder in _folders(path).items()}
    return {name: path for name, folder in _folders(path.absolute().parent).items() if folder == path.absolute().name}


def _folders(bundle: Path) -> dict[str, str]:
    models = Settings.read(bundle / _CONTENTS, optional=True).section("models")
    return {name: models.get(name, str) for name in models.values}
