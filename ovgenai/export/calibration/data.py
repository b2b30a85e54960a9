"""The pictures and text in a calibration folder."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from ovgenai.errors import InputError
from ovgenai.export.checkpoints.source import folder_stamp
from ovgenai.media.images import Picture, open_picture, picture_endings

MAX_PICTURES = 32
MAX_PASSAGES = 128
VISUAL_TOKENS = 512
"""The budget of each picture."""

_PASSAGE_CHARACTERS = 1000
_FILE_CHARACTERS = 1_000_000

Item = TypeVar("Item")


def spread(items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` of the items, evenly spaced."""
    count = min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]


@dataclass(frozen=True)
class CalibrationData:
    folder: Path
    revision: str
    pictures: list[Picture]
    passages: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads a calibration folder.

        Every picture that will be used is decoded once, so that a damaged one stops the export at its start.
        """
        try:
            revision = folder_stamp(folder)
            names = sorted(path.name for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
            paths = [folder / name for name in names]
            texts = spread([path for path in paths if path.suffix.lower() == ".txt"], MAX_PASSAGES)
            passages = [passage for path in texts for passage in spread(_passages(path), MAX_PASSAGES)]
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check --calibrate.") from error
        chosen = spread([path for path in paths if path.suffix.lower() in picture_endings()], MAX_PICTURES)
        if not chosen and not passages:
            raise InputError(
                f"The calibration folder {folder} has no pictures and no text. Put JPEG, PNG or similar files, or "
                ".txt files, directly in it."
            )
        pictures = [open_picture(path) for path in chosen]
        for picture in pictures:
            picture.load()
        return cls(folder, revision, pictures, spread(passages, MAX_PASSAGES))

    def check_suits(self, *, has_vision: bool) -> None:
        if has_vision and not self.pictures:
            raise InputError(f"The calibration folder {self.folder} has no pictures, which this model needs. Add some.")
        if not has_vision and not self.passages:
            raise InputError(f"The calibration folder {self.folder} has no text. A text model needs .txt files.")

    @property
    def record(self) -> dict[str, Any]:
        return {"revision": self.revision, "pictures": len(self.pictures), "passages": len(self.passages)}


@dataclass(frozen=True)
class Sample:
    """A prompt as the decoder gets it."""

    ids: np.ndarray
    """The token ids, which are negative for a picture's tokens."""
    positions: np.ndarray
    """The positions, `[axes, tokens]`."""
    embeddings: np.ndarray | None


def _passages(path: Path) -> list[str]:
    """Paragraphs, with long ones in pieces."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_FILE_CHARACTERS)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or take it out of the folder.") from None
    wrap = textwrap.TextWrapper(_PASSAGE_CHARACTERS, expand_tabs=False, replace_whitespace=False).wrap
    return [piece for paragraph in re.split(r"\n\s*\n", text) for piece in wrap(paragraph.strip())]
