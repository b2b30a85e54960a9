"""Typed blocks, the one form that a document has between its readers and its writers."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any, Literal, Self, TypeAlias

from ovgenai.media.text_layer import PageBox

Label: TypeAlias = Literal[
    "title",
    "section_header",
    "text",
    "list_item",
    "caption",
    "footnote",
    "code",
    "formula",
    "table",
    "picture",
    "checkbox_selected",
    "checkbox_unselected",
    "page_header",
    "page_footer",
]
"""They are named as docling-core names them."""
Source: TypeAlias = Literal["text_layer", "model"]
"""The text that a file stores counts as its text layer, in a DOCX as in a PDF."""
Doubt: TypeAlias = Literal["formula", "table", "picture", "garbled"]
"""Why a region needs the model: LaTeX, a table's structure, a picture of text, or a font without letters."""
FURNITURE = ("page_header", "page_footer")
HEADINGS = ("title", "section_header")

_SCRIPTS = {
    "super": dict(zip("0123456789+-−=()ni*†‡,®™", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾ⁿⁱ*†‡,®™", strict=True)),
    "sub": dict(zip("0123456789+-−=()", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎", strict=True)),
}
_ORDINAL = re.compile("st|nd|rd|th|er|e|o|a")
_SAFE_LINK = re.compile(r"(https?://|ftp://|mailto:|tel:)\S", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    """A stretch of text in one style. It is plain text, never markup, but for a formula's LaTeX."""

    text: str
    script: Literal["super", "sub"] | None = None
    is_bold: bool = False
    is_italic: bool = False
    is_struck: bool = False
    is_formula: bool = False
    link: str | None = None

    @property
    def in_unicode(self) -> str | None:
        """Its text in the characters that Unicode has for its script, if it has them all."""
        if self.script is None:
            return self.text
        table = _SCRIPTS[self.script]
        return "".join(table[each] for each in self.text) if set(self.text) <= table.keys() else None

    @property
    def safe_link(self) -> str | None:
        """Its link, unless that could run a script or open a local file."""
        return self.link if self.link and _SAFE_LINK.match(self.link) else None

    def __str__(self) -> str:
        """Text without markup, in which 10⁵ never becomes 105."""
        if self.in_unicode is not None or (self.script == "super" and _ORDINAL.fullmatch(self.text)):
            return self.in_unicode or self.text
        return ("^" if self.script == "super" else "_") + (f"({self.text})" if self.text[1:] else self.text)


Text: TypeAlias = tuple[Run, ...]
"""Its runs join with nothing between them."""


def as_text(text: str) -> Text:
    return (Run(text),) if text else ()


def merged(runs: Iterable[Run]) -> Text:
    """The same text, with neighbours of one style as one run."""
    groups = groupby(
        (run for run in runs if run.text),
        key=lambda run: (run.script, run.is_bold, run.is_italic, run.is_struck, run.is_formula, run.link),
    )
    return tuple(Run("".join(run.text for run in group), *style) for style, group in groups)


def plain(text: Text) -> str:
    """The text for a format without styles. Struck-out words stand between `~~`, lest they be taken as meant."""
    parts = []
    for is_struck, runs in groupby(text, lambda run: run.is_struck):
        words = "".join(f"${run.text}$" if run.is_formula else str(run) for run in runs)
        parts.append(enclosed(words, "~~") if is_struck else words)
    return "".join(parts)


def enclosed(text: str, opening: str, closing: str | None = None) -> str:
    """The text between two marks, with its outer spaces outside them."""
    core = text.strip()
    return text.replace(core, f"{opening}{core}{closing or opening}", 1) if core else text


@dataclass(frozen=True)
class Cell:
    runs: Text
    row: int
    column: int
    rows: int = 1
    columns: int = 1
    is_header: bool = False

    @property
    def text(self) -> str:
        return plain(self.runs)


@dataclass(frozen=True)
class Block:
    label: Label
    box: PageBox | None
    """In shares of the page's width and height."""
    source: Source
    runs: Text = ()
    cells: tuple[Cell, ...] = ()
    """A table's, or those that a model read from a chart."""
    picture: bytes | None = field(default=None, repr=False)
    """A figure's pixels, as a PNG file."""
    level: int = 1
    """Of a section header, or the depth of a list item."""
    marker: str = ""
    """A list item's number, such as "2." or "b)". It is empty for a bullet."""
    kind: str = ""
    """The language of code, or the class of a figure."""
    doubt: Doubt | None = None
    """Set until the model has read the block. Its content is then the text layer's best guess."""

    @property
    def text(self) -> str:
        return plain(self.runs)

    @property
    def shape(self) -> tuple[int, int]:
        """A table's numbers of rows and columns."""
        rows = max((cell.row + cell.rows for cell in self.cells), default=0)
        return rows, max((cell.column + cell.columns for cell in self.cells), default=0)

    @property
    def grid(self) -> list[list[str]]:
        """A table's rows. A cell that spans has its text in each of its places."""
        rows, columns = self.shape
        grid = [[""] * columns for _ in range(rows)]
        for cell in self.cells:
            for row in grid[cell.row : cell.row + cell.rows]:
                row[cell.column : cell.column + cell.columns] = [cell.text] * cell.columns
        return grid

    def summary(self) -> dict[str, Any]:
        """The block as `--json` and the server report it."""
        box = self.box and [round(side, 4) for side in self.box]
        content = {"cells": self.grid} if self.cells else {"text": self.text}
        return {"label": self.label, "source": self.source, "box": box} | content

    def stored(self) -> dict[str, Any]:
        """The whole block as JSON's values, for a journal."""
        picture = self.picture and base64.b64encode(self.picture).decode()
        cells = [_stored(cell) for cell in self.cells]
        return _stored(replace(self, picture=None)) | {"cells": cells, "picture": picture}

    @classmethod
    def restored(cls, values: dict[str, Any]) -> Self:
        changes: dict[str, Any] = {
            "box": values["box"] and PageBox(*values["box"]),
            "cells": tuple(Cell(**_with_runs(cell)) for cell in values["cells"]),
            "picture": values["picture"] and base64.b64decode(values["picture"]),
        }
        return cls(**_with_runs(values) | changes)


def _stored(item: Run | Cell | Block) -> dict[str, Any]:
    values = {each.name: value for each in fields(item) if (value := getattr(item, each.name)) != each.default}
    return values if isinstance(item, Run) else values | {"runs": [_stored(run) for run in item.runs]}


def _with_runs(values: dict[str, Any]) -> dict[str, Any]:
    return values | {"runs": tuple(Run(**run) for run in values["runs"])}


@dataclass(frozen=True)
class Sheet:
    """One page's blocks in reading order. A caption stands right before or after what it describes."""

    number: int
    """Counted from 1. A slide or a worksheet is a page, and a document without pages has just one."""
    size: tuple[float, float] | None
    """Its width and height: in points for a PDF, and in pixels for a picture."""
    blocks: tuple[Block, ...]
    doctags: str | None = None
    """The model's own markup, without the `<doctag>` around it, where the blocks are nothing but that."""
