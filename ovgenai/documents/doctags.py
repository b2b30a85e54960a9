"""DocTags, the markup that Docling's models write, to and from blocks: `<text><loc_l><loc_t><loc_r><loc_b>A</text>`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, cast, get_args

from ovgenai.documents.blocks import Block, Cell, Label, Run, Text, as_text, merged
from ovgenai.media.text_layer import WHOLE_PAGE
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
_FILLED = ("fcel", "ched", "rhed", "srow")
CELLS = (*_FILLED, "ecel", "lcel", "ucel", "xcel")
_CONTAINERS = ("doctag", "ordered_list", "unordered_list", "key_value_region", "form", "inline")
_PAIRED = re.compile(f"<(/?)({'|'.join(ELEMENTS + _CONTAINERS)})>")
_BOX = re.compile(r"<loc_(\d{1,3})>" * 4)
_CELL = re.compile(f"<({'|'.join(CELLS)})>")
_NAMES = "|".join(ELEMENTS + _CONTAINERS)
_AFTER_BRACKET = rf"(?:/?(?:{_NAMES}|(?:key|value)_\d+)|{'|'.join(CELLS)}|nl|page_break|(?:loc|link)_\d+)>"
_PLACE = r"(?:<loc_\d+>){4}"
_LANGUAGE = r"<_[^<>]+_>"
_TAG = re.compile(rf"<(?:picture|chart)>{_PLACE}(?:<\w+>)*|<code>{_PLACE}{_LANGUAGE}|<{_AFTER_BRACKET}")
"""A figure's class and the language of code are tags only straight after their box. Any other `<` is text."""
_OF_TEXT = "|".join(label for label in ELEMENTS if label not in (TABLE, PICTURE, CHART, "document_index"))
_BOXED_TEXT = re.compile(rf"(<({_OF_TEXT})>{_PLACE})((?:(?!<loc_).)*?)(?=</\2>\s*(?:<|\Z))", re.DOTALL)
_ESCAPE = re.compile(rf"&((?:amp;)*)lt;(?={_AFTER_BRACKET})")
_WHOLE = rf"<(?P<label>{'|'.join(ELEMENTS)}|key_value_region|inline)>(?P<content>.*?)(?:</(?P=label)>|\Z)"
_PART = re.compile(rf"{_WHOLE}|<(?P<container>/?(?:{_NAMES}))>|(?P<loose>(?:(?!</?(?:{_NAMES})>).)+)", re.DOTALL)
_NESTED = re.compile("<(caption|footnote|text|paragraph|title|formula|code)>.*?</\\1>", re.DOTALL)
_KIND = re.compile(rf"(?:{_PLACE})?(?:<_([^<>]+)_>|<(?!(?:{'|'.join(CELLS)}|nl)>)(\w+)>)")
_KEY_OR_VALUE = re.compile(r"<((?:key|value)_(\d+))>(.*?)</\1>", re.DOTALL)
_MARKER = re.compile(r"(?:(\d{1,3}[.)])|[-*·•◦▪■●○‣])\s+(?=\S)")
_MODELS_STYLES = re.compile(
    r"\\\(\s*(?P<bracketed>.+?)\s*\\\)"
    r"|(?<![\w\\])\$ ?(?P<latex>[^$\n]*?[\\^_][^$\n]*?) ?\$(?!\d)|\$(?P<short>[^\s$`~](?:[^\n$`~]*[^\s$`~])?)\$(?!\d)"
    r"|(?<![\w*])\*\*(?P<bold>\w[\w ,.:-]*)(?<! )\*\*(?![\w*])"
)
"""A model's inline formulas and bold words. A page may have two prices in a line, which make no formula."""
_LEAST_SIDE = 1 / GRID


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


def read(markup: str) -> list[Block]:
    """The blocks of a model's markup. Text is kept wherever the model has put it."""
    blocks: list[Block] = []
    lists: list[int | None] = []  # the last number of each ordered list that is open
    for part in _PART.finditer(markup):
        if (container := part["container"] or "").endswith("_list"):
            lists = lists[:-1] if container[0] == "/" else [*lists, 0 if container == "ordered_list" else None]
        elif part["label"] == "list_item":
            blocks += _list_item(part["content"], lists)
        elif not container:
            blocks += _blocks(part["label"] or TEXT, part["content"] if part["label"] else part["loose"])
    return blocks


def styled(text: str) -> Text:
    """A model's text, with its inline formulas and bold words as runs."""
    runs = []
    end = 0
    for found in _MODELS_STYLES.finditer(text):
        kind = found.lastgroup or ""
        runs += [Run(text[end : found.start()]), Run(found[kind], is_bold=kind == "bold", is_formula=kind != "bold")]
        end = found.end()
    return merged([*runs, Run(text[end:])])


def _box(content: str) -> Box | None:
    numbers = _BOX.match(content)
    if not numbers:
        return None
    left, top, right, bottom = (min(int(number) / GRID, 1) for number in numbers.groups())
    left, right = sorted((left, right))
    top, bottom = sorted((top, bottom))
    left = min(left, 1 - _LEAST_SIDE)
    top = min(top, 1 - _LEAST_SIDE)
    return Box(left, top, max(right, left + _LEAST_SIDE), max(bottom, top + _LEAST_SIDE))


def _text(content: str) -> str:
    return _unescaped(_TAG.sub("", content), "<")


def _list_item(content: str, lists: list[int | None]) -> Iterator[Block]:
    """The model copies an item's number or bullet into its text, and a writer would add another."""
    text = _text(content).strip()
    marker = _MARKER.match(text)
    number = int(marker[1][:-1]) if marker and marker[1] else lists[-1] + 1 if lists and lists[-1] is not None else None
    if lists and lists[-1] is not None:
        lists[-1] = number
    if text:
        runs = styled(text[marker.end() if marker else 0 :])
        yield Block(
            "list_item",
            _box(content),
            "model",
            runs,
            level=max(len(lists), 1),
            marker=f"{number}." if number is not None else "",
        )


def _blocks(label: str, content: str) -> Iterator[Block]:
    box = _box(content)
    if label == "key_value_region":
        yield from _keys_and_values(content)
    elif label == "inline":
        parts = [
            (part["label"] == FORMULA, _text(part["content"] or part["loose"] or ""))
            for part in _PART.finditer(content)
        ]
        text = "".join(f"${text}$" if is_formula else text.strip("\n") for is_formula, text in parts)
        yield Block("text", box, "model", styled(text))
    elif label in (TABLE, PICTURE, CHART) or (label != "code" and _CELL.search(content)):
        nested = [block for found in _NESTED.finditer(content) for block in read(found[0])]
        own = _NESTED.sub("", content)
        is_figure = label in (PICTURE, CHART)
        kind = _KIND.match(own) if is_figure else None
        cells = read_cells(
            re.sub(rf"^(?:{_PLACE})?(?:<(?!(?:{'|'.join(CELLS)})>)\w+>)*" if is_figure else f"^{_PLACE}", "", own)
        )
        yield from (block for block in nested if block.label == "caption")
        if is_figure or cells:
            yield Block("picture" if is_figure else "table", box, "model", cells=cells, kind=(kind and kind[2]) or "")
        yield from (block for block in nested if block.label != "caption")
    elif label == "code":
        language = _KIND.match(content)
        yield Block(
            "code",
            box,
            "model",
            as_text(_unescaped(_TAG.sub("", f"<code>{content}"), "<").strip("\n")),
            kind=(language and language[1]) or "",
        )
    elif text := _text(content).strip():
        heading = re.fullmatch(r"section_header_level_(\d)", label)
        known = cast(Label, "section_header" if heading else label if label in get_args(Label) else TEXT)
        runs = as_text(text) if label == FORMULA else styled(text)
        yield Block(known, box, "model", runs, level=int(heading[1]) if heading else 1)


def _keys_and_values(content: str) -> Iterator[Block]:
    """Each key with its values becomes a paragraph."""
    parts = {found[2]: found[3] for found in _KEY_OR_VALUE.finditer(content)}
    linked = set(re.findall(r"<link_(\d+)>", content))
    for number, part in parts.items():
        values = ", ".join(_text(parts.get(other, "")).strip() for other in re.findall(r"<link_(\d+)>", part))
        key = _text(part).strip()
        if values or number not in linked:
            yield Block("text", _box(part), "model", styled(f"{key.removesuffix(':')}: {values}" if values else key))
    if rest := _text(_KEY_OR_VALUE.sub("", content)).strip():
        yield Block("text", _box(content), "model", styled(rest))


def read_cells(otsl: str) -> tuple[Cell, ...]:
    """The cells of a table in OTSL. A cell that has text is one of its own, whatever its tag says."""
    cells: list[Cell] = []
    owners: dict[tuple[int, int], int] = {}
    lines = (f"<fcel>{line}" if _text(line).strip() and not _CELL.match(line) else line for line in otsl.split("<nl>"))
    for row, parts in enumerate(parts for parts in map(_CELL.split, lines) if parts[1:]):
        for column, (tag, content) in enumerate(zip(parts[1::2], parts[2::2], strict=True)):
            text = _text(content).strip()
            place = {"lcel": (row, column - 1), "ucel": (row - 1, column), "xcel": (row - 1, column - 1)}.get(tag)
            if text or place not in owners:
                owners[row, column] = len(cells)
                cells.append(Cell(styled(text), row, column, is_header=tag == "ched"))
                continue
            owners[row, column] = index = owners[place]
            cell = cells[index]
            if cell.row == row or cell.column == column:
                cells[index] = replace(
                    cell, rows=max(cell.rows, row - cell.row + 1), columns=max(cell.columns, column - cell.column + 1)
                )
    return tuple(cells) if any(cell.runs for cell in cells) else ()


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


def write(blocks: Iterable[Block]) -> str:
    """Blocks as elements, without the `<doctag>` around them."""
    parts = []
    for is_list, group in groupby(blocks, lambda block: block.label == "list_item"):
        run = list(group)
        kind = "ordered_list" if run[0].marker else "unordered_list"
        elements = "".join(map(_element, run))
        parts.append(f"<{kind}>{elements}</{kind}>" if is_list else elements)
    return "".join(parts)


def _element(block: Block) -> str:
    label = {"table": TABLE, "section_header": f"section_header_level_{min(block.level, 6)}"}.get(
        block.label, block.label
    )
    place = "".join(f"<loc_{round(side * GRID)}>" for side in block.box.within(WHOLE_PAGE)) if block.box else ""
    text = f"{block.marker} {block.text}" if block.label == "list_item" and block.marker else block.text
    content = _otsl(block) if block.cells else "" if block.label == PICTURE else escaped(text)
    return f"<{label}>{place}{content}</{label}>\n"


def _otsl(table: Block) -> str:
    rows, columns = table.shape
    grid: Sequence[list[str]] = [["<ecel>"] * columns for _ in range(rows)]
    for cell in table.cells:
        for down in range(cell.rows):
            grid[cell.row + down][cell.column : cell.column + cell.columns] = [
                "<ucel>",
                *["<xcel>" if down else "<lcel>"] * (cell.columns - 1),
            ]
        grid[cell.row][cell.column] = (
            f"<{'ched' if cell.is_header else 'fcel'}>{escaped(cell.text)}" if cell.runs else "<ecel>"
        )
    return "".join(f"{''.join(row)}<nl>" for row in grid)
