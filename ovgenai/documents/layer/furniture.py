"""Running headers, footers and page numbers."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ovgenai.documents.layer.lines import NUMBERING, Line, box_of
from ovgenai.documents.layer.paragraphs import CAPTION

_PAGE_NUMBER = re.compile(
    r"(?:(?:page|seite|página|p\.) ?)?[-–—]? ?(?:\d{1,4}|[ivx]{1,6}) ?[-–—]?(?: ?(?:of|von|de|sur|/) ?\d{1,4})?", re.I
)
_EDGE = 0.08
"""On a lone page, small print this near to an edge, as a share of the page's height, is furniture."""
_MARGIN = 0.16
"""A line that repeats is furniture this near."""


class MarginLine(NamedTuple):
    line: Line
    is_top: bool
    depth: float
    """How far from its edge it ends, as a share of the page's height."""

    @property
    def key(self) -> tuple[bool, int, str]:
        """What stays the same from page to page."""
        return self.is_top, round(self.depth * 50), re.sub(r"\d+", "0", self.line.text)


def margin_lines(lines: Sequence[Line], height: float) -> list[MarginLine]:
    """The first and the last lines of a page, up to three of each, if a gap parts them from the rest."""
    found = []
    for is_top, ordered in ((True, lines), (False, lines[::-1])):
        for count in range(1, min(len(lines), 4)):
            outer = ordered[:count]
            gap = box_of(outer).gap_down(ordered[count].box) / min(outer[-1].size, ordered[count].size)
            is_smaller = count == 1 and outer[0].size < 0.8 * ordered[1].size
            if gap > (0.2 if is_smaller else 0.9):
                depths = [line.box.bottom / height if is_top else 1 - line.box.top / height for line in outer]
                found += [MarginLine(line, is_top, depth) for line, depth in zip(outer, depths, strict=True)]
                break
    return found


def is_furniture(margin: MarginLine, repeated: Collection[object] | None, body_size: float, width: float) -> bool:
    """`repeated` has the keys that recur in the document. It is None for a document of one page."""
    line = margin.line
    if line.size > 1.3 * body_size or CAPTION.match(line.text):
        return False
    if _PAGE_NUMBER.fullmatch(line.text):
        is_centred = abs(line.box.centre[0] - width / 2) < 0.06 * width
        return margin.depth < _MARGIN or (is_centred and not margin.is_top)
    if margin.depth > _MARGIN:
        return False
    if repeated and margin.key in repeated:
        return True
    first = line.words[0]
    if line.script_of(first.glyphs[0]) or NUMBERING.fullmatch(first.text):
        return False
    if margin.is_top and line.size > (0.95 if line.is_bold else 1.02) * body_size:
        return False
    return _has_page_number(line) or (
        repeated is None and margin.depth < _EDGE and _is_aside(line, body_size, margin.is_top)
    )


def _is_aside(line: Line, body_size: float, is_top: bool) -> bool:
    is_sentence = line.text.endswith(".") and len(line.words) > 4
    return (line.size < 0.95 * body_size or not is_top) and not is_sentence


def _has_page_number(line: Line) -> bool:
    """Whether a number stands by itself at one of the line's ends, and is its only one apart."""
    words = line.words
    gaps = [after.box.left - before.box.right > 2 * line.size for before, after in pairwise(words)]
    ends = [(words[0], gaps[0]), (words[-1], gaps[-1])] if gaps else []
    is_alone = any(is_apart and word.text.isdecimal() and len(word.text) < 4 for word, is_apart in ends)
    return (is_alone and sum(gaps) == 1) or bool(re.search(r"\b[Pp]age \d+(?: of \d+)?$", line.text))
