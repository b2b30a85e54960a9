"""Lines, paragraphs and tables, from the boxes of a text layer's words."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import TypeAlias

from ovgenai.media.text_layer import PageBox as Box
from ovgenai.media.text_layer import Word, joined

Line: TypeAlias = list[Word]

_CELL_GAP = 0.7
"""In line heights, with which widths are comparable on a page of the usual shape."""
_PARAGRAPH_GAP = 0.5
_SHORT_LINE = 0.25
"""A line that stops this share short of the next one ends its paragraph."""
_LEAST_COLUMNS = 3


def box_of(words: Sequence[Word]) -> Box:
    return Box.around(word.box for word in words)


def inside(words: Sequence[Word], box: Box) -> list[Word]:
    return [word for word in words if box.holds(word.box)]


def lines(words: Sequence[Word]) -> list[Line]:
    """Runs of words at one height, in the order given."""
    found: list[Line] = []
    for word in words:
        last = found[-1][-1].box if found else None
        if last and abs(word.box.centre[1] - last.centre[1]) <= max(word.box.height, last.height) / 2:
            found[-1].append(word)
        else:
            found.append([word])
    return found


def cells(line: Line) -> list[Line]:
    """A line's words from left to right, split at wide gaps."""
    line, gap = sorted(line, key=lambda word: word.box.left), _CELL_GAP * median(word.box.height for word in line)
    found = [line[:1]]
    for before, word in pairwise(line):
        if word.box.left - before.box.right > gap:
            found.append([])
        found[-1].append(word)
    return found


def is_table_row(line: Line) -> bool:
    return len(cells(line)) >= _LEAST_COLUMNS


def blocks(words: Sequence[Word]) -> list[list[Line]]:
    """Paragraphs, and runs of table rows."""
    found: list[list[Line]] = []
    for line in lines(words):
        if found and _continues(found[-1][-1], line):
            found[-1].append(line)
        else:
            found.append([line])
    return found


def _continues(before: Line, line: Line) -> bool:
    above, below, is_row = box_of(before), box_of(line), is_table_row(line)
    gap = (below.top - above.bottom) / max(min(above.height, below.height), 1e-6)
    if not (below.left < above.right and above.left < below.right) or is_row != is_table_row(before):
        return False
    ends_early = below.right - above.right > _SHORT_LINE * (below.right - below.left)
    return -1 < gap < 4 * _PARAGRAPH_GAP if is_row else -1 < gap < _PARAGRAPH_GAP and not ends_early


def table(words: Sequence[Word]) -> list[list[str | None]]:
    """Rows of cells, in the columns that the usual row has. None continues the cell on its left."""
    rows = [cells(line) for line in lines(sorted(words, key=lambda word: word.box.centre[1]))]
    if not rows:
        return []
    counts = Counter(map(len, rows))
    usual = max(counts, key=lambda length: length * counts[length])
    columns = [Box.around(box_of(row[index]) for row in rows if len(row) == usual) for index in range(usual)]
    return [_in_columns(row, columns) for row in rows]


def _in_columns(row: list[Line], columns: list[Box]) -> list[str | None]:
    placed: list[Line] = [[] for _ in columns]
    spanned = set()
    for cell in row:
        box = box_of(cell)
        under = [index for index, column in enumerate(columns) if box.left <= column.centre[0] <= box.right]
        overlaps = [min(box.right, column.right) - max(box.left, column.left) for column in columns]
        placed[under[0] if under else overlaps.index(max(overlaps))] += cell
        spanned |= set(under[1:])
    return [None if index in spanned and not cell else joined(cell) for index, cell in enumerate(placed)]
