"""Folders in another toolkit's layout. An export sees each as a temporary checkpoint folder."""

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


def foreign_downloads(folder: Path) -> list[str]:
    """`folder` has the small files of a model on the hub."""
    return [pattern for layout in _candidates(folder) for pattern in (*layout.marks, *layout.further)]


@contextmanager
def as_checkpoint(folder: Path) -> Iterator[Path]:
    """Any other folder is given back as it is."""
    layout = next((each for each in _candidates(folder) if any(any(folder.glob(mark)) for mark in each.marks)), None)
    if layout is None:
        yield folder
        return
    with TemporaryDirectory(prefix="ovgenai-") as temporary:
        try:
            layout.convert(folder, Path(temporary))
        except OSError as error:
            raise Error(f"Cannot convert {folder} in {temporary}: {error}. Check the files and the space.") from error
        try:
            yield Path(temporary)
        except ModelError as error:  # name the folder that the user can mend
            raise ModelError(str(error).replace(temporary, str(folder))) from error
