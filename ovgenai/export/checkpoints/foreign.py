"""Folders in another toolkit's layout. An export sees each as a temporary checkpoint folder."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ovgenai.errors import Error, ModelError
from ovgenai.export.checkpoints import marian_folder
from ovgenai.package.peft import ADAPTER_CONFIG


@dataclass(frozen=True)
class Layout:
    marks: tuple[str, ...]
    """Patterns of files, any of which tells this layout in a folder that has no config.json."""
    further: tuple[str, ...]
    """What else to fetch from the hub, beside a checkpoint's small files."""
    convert: Callable[[Path, Path], None]
    """Writes config.json, the weights and the tokenizer's files from the first folder into the second."""


LAYOUTS = (Layout(("*.npz", *marian_folder.BINARIES), ("*.yml", "*.vocab"), marian_folder.convert),)


def _candidates(folder: Path) -> tuple[Layout, ...]:
    return () if any((folder / name).exists() for name in ("config.json", ADAPTER_CONFIG)) else LAYOUTS


def _convert_gguf(file: Path, folder: Path) -> None:
    from ovgenai.export.checkpoints.gguf.folder import convert  # a machine that only runs packages lacks its library

    convert(file, folder)


def _refuse_loose_gguf(folder: Path) -> None:
    if _candidates(folder) and (files := sorted(folder.glob("*.gguf"))):
        raise ModelError(f"{folder} has GGUF files and no config.json. Give one of them, such as {files[0]}.")


def foreign_downloads(folder: Path) -> list[str]:
    """The further files to download for a foreign layout. `folder` has the small files of a model on the hub."""
    return [pattern for layout in _candidates(folder) for pattern in (*layout.marks, *layout.further)]


@contextmanager
def as_checkpoint(folder: Path) -> Iterator[Path]:
    """Gives a foreign folder or a GGUF file as a checkpoint's folder. Any other folder is given back as it is."""
    layout = next((each for each in _candidates(folder) if any(any(folder.glob(mark)) for mark in each.marks)), None)
    convert = _convert_gguf if folder.is_file() else layout and layout.convert
    if not convert:
        _refuse_loose_gguf(folder)
        yield folder
        return
    with TemporaryDirectory(prefix="ovgenai-") as temporary:
        try:
            convert(folder, Path(temporary))
        except OSError as error:
            raise Error(f"Cannot convert {folder} in {temporary}: {error}. Check the files and the space.") from error
        try:
            yield Path(temporary)
        except ModelError as error:  # name the folder that the user can mend
            own = r"([/\\]\w+\.json)?" if folder.is_file() else ""
            raise ModelError(re.sub(re.escape(temporary) + own, lambda _: str(folder), str(error))) from error
