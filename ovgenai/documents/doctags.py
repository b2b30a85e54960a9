"""DocTags, the markup that Docling's models write: `<text><loc_l><loc_t><loc_r><loc_b>Words</text>`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ovgenai.media.text_layer import Box

GRID = 500
TABLE, PICTURE, CHART, FORMULA, TEXT = "otsl", "picture", "chart", "formula", "text"
ELEMENTS = (
    *(TEXT, TABLE, PICTURE, CHART, FORMULA, "title", "paragraph", "caption", "footnote", "code", "list_item"),
    *("page_header", "page_footer", "checkbox_selected", "checkbox_unselected", "document_index"),
    *(f"section_header_level_{level}" for level in range(1, 7)),
)
"""Those that have a box."""
NOT_TRANSCRIBED = (PICTURE, CHART, FORMULA)
"""A picture's labels are not written out, and a formula is written in other characters."""
IN_SERIES = ("list_item", "footnote", "page_header", "page_footer")
STAND_INS = {"<": "\ufdd0", " ": "\ufdd1"}
"""For what docling-core would lose: a `<` in a cell with all that follows it, and the spaces around a formula."""
_FILLED = ("fcel", "ched", "rhed", "srow")
CELLS = (*_FILLED, "ecel", "lcel", "ucel", "xcel")
_CONTAINERS = ("doctag", "ordered_list", "unordered_list", "key_value_region", "form", "inline")
_PAIRED = re.compile(f"<(/?)({'|'.join(ELEMENTS + _CONTAINERS)})>")
_BOX = re.compile(r"<loc_(\d{1,3})>" * 4)
_CELL = re.compile(f"<({'|'.join(CELLS)})>")
_CELL_RUN = re.compile(f"(?:{_CELL.pattern}|<nl>)(?:(?!{_PAIRED.pattern}).)*", re.DOTALL)
_ANY_TAG = re.compile(r"</?[a-zA-Z_][^<>\s]*>")


class Element(NamedTuple):
    label: str
    box: Box | None
    start: int
    end: int
    is_closed: bool
    """Otherwise it runs to the end of the markup."""


def elements(markup: str) -> list[Element]:
    """In the order of their opening tags, containers and nested ones included."""
    found: list[Element] = []
    open_ones: list[int] = []
    for tag in _PAIRED.finditer(markup):
        if not tag[1]:
            numbers = _BOX.match(markup, tag.end())
            open_ones.append(len(found))
            box = Box(*(int(number) / GRID for number in numbers.groups())) if numbers else None
            found.append(Element(tag[2], box, tag.start(), len(markup), False))
        elif matching := [index for index in open_ones if found[index].label == tag[2]]:
            while open_ones and open_ones[-1] >= matching[-1]:
                index = open_ones.pop()
                found[index] = found[index]._replace(end=tag.end(), is_closed=True)
    return found


def closed(markup: str) -> str:
    """With an end for every element that has none. A tag that was cut in two is dropped."""
    markup = re.sub(r"<[\w/]*$", "", markup)
    return markup + "".join(f"</{each.label}>" for each in reversed(elements(markup)) if not each.is_closed)


def repaired(markup: str, pixels: int) -> str:
    """As docling-core needs it: tables are rectangular, and no box is empty on a page of so many `pixels` a side."""
    least = min(GRID // pixels + 1, GRID)

    def valid(numbers: re.Match[str]) -> str:
        sides = [min(int(number), GRID) for number in numbers.groups()]
        left, top = (min(*sides[axis::2], GRID - least) for axis in (0, 1))
        return _locations((left, top, max(*sides[::2], left + least), max(*sides[1::2], top + least)))

    return _CELL_RUN.sub(_rectangular, _BOX.sub(valid, markup))


def _rectangular(run: re.Match[str]) -> str:
    """A cell has a text if, and only if, its tag says so."""

    def cell(tag: str, text: str) -> str:
        if text.strip():
            return f"<{tag if tag in _FILLED else 'fcel'}>{re.sub('<(?![a-zA-Z/_])', STAND_INS['<'], text)}"
        return "<ecel>" if tag in _FILLED else f"<{tag}>"

    parts = [
        _CELL.split(f"<fcel>{line}" if line.strip() and not _CELL.match(line) else line)
        for line in run[0].split("<nl>")
    ]
    rows = [[cell(*pair) for pair in zip(row[1::2], row[2::2], strict=True)] for row in parts if row[1:]]
    return "".join(f"{''.join(row)}{'<ecel>' * (max(map(len, rows)) - len(row))}<nl>" for row in rows)


def plain_text(markup: str) -> str:
    return _ANY_TAG.sub(" ", markup)


def escaped(text: str) -> str:
    """DocTags has no escapes, so an invisible word joiner keeps a `<` in the text from opening a tag."""
    return re.sub(r"<(?=[a-zA-Z/_])", "<\u2060", text)


def element(label: str, box: Box | None, content: str) -> str:
    place = _locations([round(min(max(side, 0), 1) * GRID) for side in box]) if box else ""
    return f"<{label}>{place}{content}</{label}>\n"


def table(box: Box | None, rows: Sequence[Sequence[str | None]]) -> str:
    """The first row is its header. None continues the cell on its left."""

    def cell(text: str | None, tag: str) -> str:
        return "<lcel>" if text is None else f"<{tag}>{escaped(text)}" if text else "<ecel>"

    lines = ("".join(cell(text, "fcel" if number else "ched") for text in row) for number, row in enumerate(rows))
    return element(TABLE, box, "".join(f"{line}<nl>" for line in lines))


def _locations(numbers: Sequence[int]) -> str:
    return "".join(f"<loc_{number}>" for number in numbers)
