"""DocTags, the markup that Docling's models write: `<text><loc_l><loc_t><loc_r><loc_b>Words</text>`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ovgenai.media.text_layer import PageBox as Box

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
STAND_INS = {"<": "\ufdd0", " ": "\ufdd1", "\n": "\ufdd2"}
"""Only while docling-core reads a page. It would lose a `<` with what follows, the spaces around a formula, and a
caption of several lines."""
_FILLED = ("fcel", "ched", "rhed", "srow")
CELLS = (*_FILLED, "ecel", "lcel", "ucel", "xcel")
_CONTAINERS = ("doctag", "ordered_list", "unordered_list", "key_value_region", "form", "inline")
_PAIRED = re.compile(f"<(/?)({'|'.join(ELEMENTS + _CONTAINERS)})>")
_BOX = re.compile(r"<loc_(\d{1,3})>" * 4)
_CELL = re.compile(f"<({'|'.join(CELLS)})>")
_CELL_RUN = re.compile(f"(?:{_CELL.pattern}|<nl>)(?:(?!{_PAIRED.pattern}).)*", re.DOTALL)
_NAMES = "|".join(ELEMENTS + _CONTAINERS)
_AFTER_BRACKET = rf"(?:/?(?:{_NAMES}|(?:key|value)_\d+)|{'|'.join(CELLS)}|nl|page_break|(?:loc|link)_\d+)>"
_PLACE = r"(?:<loc_\d+>){4}"
_LANGUAGE = r"<_[^<>]+_>"
_TAG = re.compile(rf"<(?:picture|chart)>{_PLACE}(?:<\w+>)*|<code>{_PLACE}{_LANGUAGE}|<{_AFTER_BRACKET}")
"""A figure's class and the language of code are tags only straight after their box. Any other `<` is text."""
_OF_TEXT = "|".join(label for label in ELEMENTS if label not in (TABLE, PICTURE, CHART, "document_index"))
_BOXED_TEXT = re.compile(rf"(<({_OF_TEXT})>{_PLACE})((?:(?!<loc_).)*?)(?=</\2>\s*(?:<|\Z))", re.DOTALL)
_ESCAPE = re.compile(rf"&((?:amp;)*)lt;(?={_AFTER_BRACKET})")
_INLINE = re.compile("<inline>.*?</inline>", re.DOTALL)
_OUTER_SPACE = re.compile(rf"(<text>(?:{_PLACE})?)\s|\s(?=</text>)")
_WHOLE = rf"<(?P<label>{'|'.join(ELEMENTS)}|key_value_region)>(?P<content>.*?)(?:</(?P=label)>|\Z)"
_ELEMENT_OR_LOOSE = re.compile(rf"{_WHOLE}|</?(?:{_NAMES})>|(?P<loose>(?:(?!</?(?:{_NAMES})>).)+)", re.DOTALL)
_CAPTION = re.compile("<caption>.*?</caption>", re.DOTALL)
_TEXT_IN_FIGURE = re.compile("<(text|paragraph|title|formula|code)>.*?</\\1>", re.DOTALL)
_LIST_OR_ITEMS = re.compile(r"<((?:un)?ordered_list)>.*?</\1>|(?:<list_item>.*?</list_item>\s*)+", re.DOTALL)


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
    """As docling-core needs it: tables are rectangular, and no box is empty on a page of so many `pixels` a side.

    Its text has `STAND_INS`, and stands only in elements that docling-core reads.
    """
    least = min(GRID // pixels + 1, GRID)

    def valid(numbers: re.Match[str]) -> str:
        sides = [min(int(number), GRID) for number in numbers.groups()]
        left, top = (min(*sides[axis::2], GRID - least) for axis in (0, 1))
        return _locations((left, top, max(*sides[::2], left + least), max(*sides[1::2], top + least)))

    markup = re.sub(f"({_TAG.pattern})|<", lambda found: found[1] or STAND_INS["<"], markup)
    markup = _unescaped(markup, STAND_INS["<"])
    markup = _INLINE.sub(lambda group: _OUTER_SPACE.sub(rf"\1{STAND_INS[' ']}", group[0]), markup)
    markup = _CAPTION.sub(lambda caption: caption[0].replace("\n", STAND_INS["\n"]), markup)
    markup = _LIST_OR_ITEMS.sub(_only_items, _ELEMENT_OR_LOOSE.sub(_readable, markup))
    return _CELL_RUN.sub(_rectangular, _BOX.sub(valid, markup))


def _readable(found: re.Match[str]) -> str:
    """An element, or the text between two, in a form that docling-core does not pass over."""
    label = found["label"]
    if label in (PICTURE, CHART):
        texts = "".join(text[0] for text in _TEXT_IN_FIGURE.finditer(found[0]))
        return _TEXT_IN_FIGURE.sub("", found[0]) + _ELEMENT_OR_LOOSE.sub(_readable, texts)
    content = found["content"] if label in ("paragraph", "document_index") else found["loose"]
    if not content or not plain_text(content).strip():
        return "" if label and content is not None else found[0]
    label = TABLE if _CELL.search(content) else TEXT
    return f"<{label}>{content}</{label}>"


def _only_items(run: re.Match[str]) -> str:
    """A list, which ends before any element that is no item and goes on after it."""
    kind = run[1] or "unordered_list"

    def outside(found: re.Match[str]) -> str:
        return found[0] if found["label"] == "list_item" else f"</{kind}>{found[0]}<{kind}>"

    return re.sub(_WHOLE, outside, run[0], flags=re.DOTALL) if run[1] else f"<{kind}>{run[0]}</{kind}>"


def _rectangular(run: re.Match[str]) -> str:
    """A cell has a text if, and only if, its tag says so."""

    def cell(tag: str, text: str) -> str:
        if text.strip():
            return f"<{tag if tag in _FILLED else 'fcel'}>{text}"
        return "<ecel>" if tag in _FILLED else f"<{tag}>"

    parts = [
        _CELL.split(f"<fcel>{line}" if line.strip() and not _CELL.match(line) else line)
        for line in run[0].split("<nl>")
    ]
    rows = [[cell(*pair) for pair in zip(row[1::2], row[2::2], strict=True)] for row in parts if row[1:]]
    return "".join(f"{''.join(row)}{'<ecel>' * (max(map(len, rows)) - len(row))}<nl>" for row in rows)


def plain_text(markup: str) -> str:
    return _unescaped(_TAG.sub(" ", markup), "<")


def escaped(text: str) -> str:
    """DocTags has no escapes of its own. Text that spells one of its tags gets `&lt;`, and all else stays as it is."""
    return re.sub(f"<(?={_AFTER_BRACKET})", "&lt;", _ESCAPE.sub(r"&amp;\1lt;", text))


def _unescaped(text: str, bracket: str) -> str:
    return _ESCAPE.sub(lambda found: found[0].replace("amp;", "", 1) if found[1] else bracket, text)


def from_model(text: str) -> str:
    """A model's own DocTags. Its elements have boxes, so a tag without one inside a text is part of that text."""
    markup = _BOXED_TEXT.sub(lambda found: found[1] + escaped(found[3]), text)
    return "<doctag>" + markup.lstrip().removeprefix("<doctag>")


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
