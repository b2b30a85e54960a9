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
CELLS = ("fcel", "ched", "rhed", "ecel", "lcel", "ucel", "xcel")
_CONTAINERS = ("doctag", "ordered_list", "unordered_list", "key_value_region", "form", "inline")
_PAIRED = re.compile(f"<(/?)({'|'.join(ELEMENTS + _CONTAINERS)})>")
_BOX = re.compile(r"<loc_(\d{1,3})>" * 4)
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


def with_valid_boxes(markup: str) -> str:
    """Each box lies on the page and has an area, so that it can be cropped."""

    def valid(numbers: re.Match[str]) -> str:
        left, top, right, bottom = (min(int(number), GRID) for number in numbers.groups())
        left, top, right, bottom = (
            min(left, right, GRID - 1),
            min(top, bottom, GRID - 1),
            max(left, right),
            max(top, bottom),
        )
        return _locations((left, top, max(right, left + 1), max(bottom, top + 1)))

    return _BOX.sub(valid, markup)


def plain_text(markup: str) -> str:
    return _ANY_TAG.sub(" ", markup)


def escaped(text: str) -> str:
    """DocTags has no escapes, so an invisible word joiner keeps a `<` in the text from opening a tag."""
    return re.sub(r"<(?=[a-zA-Z/_])", "<\u2060", text)


def element(label: str, box: Box | None, content: str) -> str:
    place = _locations([round(min(max(side, 0), 1) * GRID) for side in box]) if box else ""
    return f"<{label}>{place}{content}</{label}>\n"


def table(box: Box, rows: Sequence[Sequence[str | None]]) -> str:
    """The first row is its header. None continues the cell on its left."""

    def cell(text: str | None, tag: str) -> str:
        return "<lcel>" if text is None else f"<{tag}>{escaped(text)}" if text else "<ecel>"

    lines = ("".join(cell(text, "fcel" if number else "ched") for text in row) for number, row in enumerate(rows))
    return element(TABLE, box, "".join(f"{line}<nl>" for line in lines))


def _locations(numbers: Sequence[int]) -> str:
    return "".join(f"<loc_{number}>" for number in numbers)
