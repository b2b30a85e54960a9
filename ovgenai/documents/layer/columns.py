"""Reading order: a page is cut at the gutters between its columns, until each part has only one."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from ovgenai.documents.blocks import Block
from ovgenai.documents.layer.lines import Line
from ovgenai.media.text_layer import PageBox

_WORD = re.compile(r"[^\W\d_]{4}")
_MOST_CANDIDATES = 24
_MOST_DEPTH = 12
_PROSE_WIDTH = 9
"""In ems. Few cells of a table are this wide."""


class Inset(NamedTuple):
    """A table or a figure, which is never cut."""

    box: PageBox
    block: Block


Item: TypeAlias = Line | Inset


def single_columns(items: Sequence[Item], is_right_to_left: bool, depth: int = 0) -> Iterator[Sequence[Item]]:
    """The parts of a page in reading order. Its lines must be spans."""
    best = None
    if depth < _MOST_DEPTH:
        splits = [split for x in _candidates(items) for split in _splits(items, x) if _are_columns(*split)]
        best = max(splits, key=lambda split: min(sum(item.box.height for item in side) for side in split), default=None)
    if best is None:
        yield from [items] if items else []
        return
    taken = {id(item) for side in best for item in side}
    middle = PageBox.around(item.box for side in best for item in side).centre[1]
    others = [item for item in items if id(item) not in taken]
    parts = [[item for item in others if item.box.centre[1] < middle]]
    for band in _bands(*best):
        parts += band[::-1] if is_right_to_left else band
    parts.append([item for item in others if item.box.centre[1] >= middle])
    for part in parts:
        yield from single_columns(part, is_right_to_left, depth + 1)


def _candidates(items: Sequence[Item]) -> list[float]:
    """Places just outside the edges that many items share."""
    edges = Counter[float]()
    for item in items:
        weight = item.box.width * (item.box.height / 10 if isinstance(item, Inset) else 1)
        edges[round(item.box.left) - 2] += round(weight)
        edges[round(item.box.right) + 2] += round(weight)
    return [x for x, _ in edges.most_common(_MOST_CANDIDATES)]


def _splits(items: Sequence[Item], x: float) -> Iterator[tuple[list[Item], list[Item]]]:
    """The items on the left and on the right of each stretch of a vertical line that nothing crosses."""
    crossing = sorted((item for item in items if item.box.left < x < item.box.right), key=lambda item: item.box.top)
    tops = [item.box.top for item in crossing]
    bottoms = list(accumulate((item.box.bottom for item in crossing), max))
    stretches: dict[int, tuple[list[Item], list[Item]]] = {}
    for item in items:
        y = item.box.centre[1]
        index = bisect(tops, y)
        if not item.box.left < x < item.box.right and not (index and y <= bottoms[index - 1]):
            stretches.setdefault(index, ([], []))[item.box.left >= x].append(item)
    for index, (left, right) in stretches.items():
        if left and right and index:  # the short last line of a paragraph above the columns belongs to neither
            first = min(left, key=lambda item: item.box.top)
            is_close = first.box.top - bottoms[index - 1] < 0.5 * first.box.height
            if is_close and isinstance(first, Line) and all(first.box.bottom <= item.box.top for item in right):
                left.remove(first)
        if left and right:
            yield left, right


def _are_columns(left: list[Item], right: list[Item]) -> bool:
    """A file stores columns one after the other, and a table row by row."""
    boxes = [PageBox.around(item.box for item in side) for side in (left, right)]
    if boxes[0].gap_down(boxes[1]) > -0.3 * min(box.height for box in boxes):
        return False
    spans = [[item for item in side if isinstance(item, Line)] for side in (left, right)]
    rows = [{round(span.baseline) for span in side} for side in spans]
    if boxes[0].gap_across(boxes[1]) < 0.7 * min((span.size for side in spans for span in side), default=0):
        return False
    prose = [sum(span.box.width >= _PROSE_WIDTH * span.size for span in side) for side in spans]
    for side, box in zip((left, right), boxes, strict=True):
        if sum(item.box.height for item in side if isinstance(item, Inset)) > max(0.6 * box.height, 40):
            return True
    if min(map(len, rows)) < 2 or not all(any(_WORD.search(span.text) for span in side) for side in spans):
        return False
    if min(prose) >= 4 and all(map(_is_mostly_prose, spans)):
        return True
    sides = [side for _, side in sorted((span.order, side) for side in (0, 1) for span in spans[side])]
    changes = sum(before != after for before, after in pairwise(sides))
    if changes > max(1, min(map(len, rows)) // 2):
        return False
    aligned = sum(any(abs(row - other) <= 1 for other in rows[1]) for row in rows[0])
    return min(prose) >= 2 or aligned < 0.7 * min(map(len, rows))


def _is_mostly_prose(spans: list[Line]) -> bool:
    wide = sum(span.box.width for span in spans if span.box.width >= _PROSE_WIDTH * span.size)
    return wide >= 0.75 * sum(span.box.width for span in spans)


def _bands(left: list[Item], right: list[Item]) -> list[list[list[Item]]]:
    """Two columns as bands of a left and a right part. A grid of cards is stored, and read, band by band."""
    spans = [(item, side) for side, items in enumerate((left, right)) for item in items if isinstance(item, Line)]
    spans = [(span, side) for span, side in spans if _WORD.search(span.text)]  # not formulas' parts
    spans.sort(key=lambda pair: pair[0].order)
    lowest = list(accumulate((span.box.bottom for span, _ in spans), max))
    highest = list(accumulate((span.box.top for span, _ in reversed(spans)), min))[::-1]
    cuts = [
        highest[index]
        for index in range(1, len(spans))
        if (spans[index - 1][1], spans[index][1]) == (1, 0)
        and highest[index] - lowest[index - 1] > 0.3 * spans[index][0].size
    ]
    bands: list[list[list[Item]]] = [[[], []] for _ in range(len(cuts) + 1)]
    for side, items in enumerate((left, right)):
        for item in items:
            bands[bisect(cuts, item.box.centre[1])][side].append(item)
    return bands
