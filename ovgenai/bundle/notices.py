"""A bundled model's card and licence files, which travel with its weights."""

import re
import shutil
import warnings
from pathlib import Path

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints import hub
from ovgenai.package.manifest import Package
from ovgenai.settings import Settings

_CARD = "README.md"
_FILES = [_CARD, "LICEN[CS]E*", "NOTICE*", "USE_POLICY*"]


def copy_notices(package: Package, target: Path) -> list[str]:
    """Copies those of each model that the package was made from. Returns the licences that the cards name."""
    record = package.manifest.section("source")
    sources = [record, *(Settings(each, record.origin) for each in record.get("with", list, []))]
    licences = []
    for number, source in enumerate(sources, 1):
        model = source.get("model", str)
        files = _files(model, source.get("revision", str, "") or None)
        if not files:
            warnings.warn(f"No card or licence of {model} was found. Add them to the bundle yourself.", stacklevel=1)
        folder = target if number == 1 else target / f"source-{number}"
        for path in files:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / path.name)
            if path.name == _CARD:
                licences += re.findall(r"(?m)^license: *([\w.-]+)", path.read_text("utf-8", "replace"))[:1]
    return list(dict.fromkeys(licences))


def _files(model: str, revision: str | None) -> list[Path]:
    """An export records a local source by its whole path."""
    folder = Path(model)
    if not folder.is_absolute():
        try:
            folder = hub.download(model.partition(":")[0], _FILES, revision, ["*/*"])
        except ModelError:
            return []
    return sorted(path for pattern in _FILES for path in folder.glob(pattern) if path.is_file())
