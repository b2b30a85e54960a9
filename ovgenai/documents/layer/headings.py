"""Headings and their levels, from bookmarks, section numbers and the sizes of type."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from ovgenai.documents.blocks import Block
from ovgenai.documents.layer.lines import text_of
from ovgenai.documents.layer.paragraphs import Paragraph
from ovgenai.media.pages import Bookmark

_SECTION_NUMBER = re.compile(r"((?:\d{1,2}|[A-Z](?=\.\d))(?:\.\d{1,2})*)\.?\s+\D")
_DEEPEST = 5
"""Markdown has six levels, and the title takes the first."""


def _number_depth(paragraph: Paragraph) -> int:
    number = _SECTION_NUMBER.match(paragraph.lines[0].text)
    return number[1].count(".") + 1 if number else 0


def _rank(paragraph: Paragraph) -> float:
    return round(2 * paragraph.lines[0].size) / 2


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def looks_like_heading(paragraph: Paragraph, body_size: float) -> bool:
    lines = paragraph.lines
    text = " ".join(line.text for line in lines)
    block = paragraph.block
    is_plain = block.label == "text" or (block.label == "list_item" and block.marker)
    if not is_plain or len(lines) > 3 or len(text) > 200 or sum(map(str.isalpha, text)) < 2:
        return False
    first = lines[0]
    if any(after.box.left - before.box.right > 3 * first.size for before, after in pairwise(first.words)):
        return False  # as in a table of contents
    is_coloured = max(first.words[0].style.colour or (0,)) - min(first.words[0].style.colour or (0,)) > 30
    is_marked = first.is_bold or is_coloured or _number_depth(paragraph)
    if first.size >= (1.08 if is_marked else 1.22) * body_size:
        return not text.endswith((",", ";")) and not (text.endswith(".") and len(text) > 40)
    is_bold = all(line.is_bold for line in lines) and lines[0].size >= 0.9 * body_size
    return is_bold and len(lines) <= 2 and len(text) <= 110 and not text.endswith((".", ",", ";", ":"))


class Outline:
    """The levels of one document's headings. `sample` has the headings of some of its pages, by page."""

    def __init__(self, sample: dict[int, list[Paragraph]], bookmarks: Iterable[Bookmark], body_size: float) -> None:
        self._body_size = body_size
        self._bookmarks = {(each.page, _letters(each.title)): each.level for each in bookmarks if _letters(each.title)}
        headings = [(page, each) for page, found in sample.items() for each in found]
        ranks = Counter(_rank(each) for _, each in headings)
        largest = next((each for each in sample.get(1, []) if _rank(each) == max(ranks)), None)
        is_title = largest and ranks[_rank(largest)] == 1 and not _number_depth(largest)
        is_title = is_title and _rank(largest) >= 1.25 * body_size  # type: ignore[arg-type]
        self._title_rank = max(ranks) if is_title else None
        later = {_rank(each) for page, each in headings if page > 1}
        self._ranks = [
            rank for rank in ranks if rank != self._title_rank and (ranks[rank] > 1 or rank in later or not later)
        ]
        self._above = int(
            bool(is_title) and largest is not None and self._bookmark(largest, 1) == 1 and self._has_one_root()
        )
        self._known = {
            _rank(each): level
            for page, each in headings
            if (level := self._stated_level(each, page)) and _rank(each) != self._title_rank
        }

    def _has_one_root(self) -> bool:
        return sum(level == 1 for level in self._bookmarks.values()) == 1

    def _bookmark(self, paragraph: Paragraph, page: int) -> int | None:
        if paragraph.block.label not in ("text", "list_item") or len(paragraph.lines) > 3:
            return None
        return self._bookmarks.get((page, _letters("".join(line.text for line in paragraph.lines))))

    def _stated_level(self, paragraph: Paragraph, page: int) -> int:
        level = self._bookmark(paragraph, page)
        return max(level - self._above, 1) if level else _number_depth(paragraph)

    def labelled(self, paragraph: Paragraph, page: int) -> Block:
        """A paragraph's block, as a heading if it is one."""
        if not (self._bookmark(paragraph, page) or looks_like_heading(paragraph, self._body_size)):
            return paragraph.block
        rank = _rank(paragraph)
        heading = replace(paragraph.block, runs=text_of(paragraph.lines, has_emphasis=False), marker="", level=1)
        if page == 1 and rank == self._title_rank:
            return replace(heading, label="title")
        level = self._stated_level(paragraph, page) or self._known.get(rank) or self._level_by_size(rank)
        return replace(heading, label="section_header", level=min(level, _DEEPEST))

    def _level_by_size(self, rank: float) -> int:
        larger: Sequence[float] = [each for each in self._ranks if each > rank]
        known = [each for each in self._known if each > rank]
        if not known:
            return len(larger) + 1
        return self._known[min(known)] + 1 + sum(each < min(known) for each in larger)
