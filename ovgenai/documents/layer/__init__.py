"""A PDF's typed blocks from its text layer, with the regions that need the model marked as doubts."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ovgenai.documents import ink
from ovgenai.documents.blocks import Block
from ovgenai.documents.layer import page
from ovgenai.documents.layer.furniture import is_furniture, margin_lines
from ovgenai.documents.layer.headings import Outline, looks_like_heading
from ovgenai.documents.layer.lines import lines_of
from ovgenai.documents.layer.page import Layout
from ovgenai.errors import InputError
from ovgenai.media.pages import Pdf
from ovgenai.media.text_layer import Word

MOST_REGIONS = 40
"""A page with more doubtful regions is read whole, which is quicker."""
_SAMPLE_PAIRS = 4
_SCAN_AREA = 0.5


@dataclass(frozen=True)
class PageLayer:
    blocks: list[Block]
    """In reading order. Those with a `doubt` are regions for the model."""
    whole: str | None
    """Why the model must read the whole page, if it must."""
    quarters: int
    """By how many right angles the page must be turned clockwise to read it."""
    words: list[Word]
    """The words that can be believed, with their boxes in shares of the page."""


class LayerReader:
    """Reads the pages of one PDF. What takes several pages to tell comes from a fixed sample of them, so a page's
    blocks do not depend on which other pages are read.
    """

    def __init__(self, pdf: Pdf) -> None:
        self.pdf = pdf
        self._sampled: dict[int, Layout] = {}

    def read(self, number: int) -> PageLayer:
        outline = self._outline
        layout = self._sampled.pop(number, None) or self._finished(self._prepared(number))
        content = layout.content
        headers = [each for each in layout.asides if each.block.label == "page_header"]
        footers = [each for each in layout.asides if each.block.label == "page_footer"]
        blocks = [
            outline.labelled(each, number) if each.lines else each.block for each in (*headers, *layout.body, *footers)
        ]
        return PageLayer(
            [replace(block, box=block.box and content.in_shares(block.box)) for block in blocks if content.words],
            _why_whole(layout),
            content.quarters,
            [
                word._replace(box=content.in_shares(word.box))
                for word in content.words
                if word.order not in layout.garbled
            ],
        )

    @cached_property
    def _outline(self) -> Outline:
        count = self.pdf.page_count
        starts = {1, *(1 + (count - 1) * pair // _SAMPLE_PAIRS for pair in range(1, _SAMPLE_PAIRS))}
        for number in sorted({min(start + step, count) for start in starts for step in (0, 1)} | {min(3, count)}):
            with suppress(InputError):  # reading that page will name it
                self._sampled[number] = self._prepared(number)
        sample = self._sampled
        self._body_size = page.body_size(layout.words for layout in sample.values())
        keys = Counter(
            key
            for layout in sample.values()
            for key in {each.key for each in margin_lines(lines_of(layout.words), layout.content.size[1])}
        )
        self._repeated = {key for key in keys if keys[key] > 1} if count > 1 else None
        headings = {
            number: [
                each for each in self._finished(layout).body if each.lines and looks_like_heading(each, self._body_size)
            ]
            for number, layout in sample.items()
        }
        return Outline(headings, self.pdf.bookmarks(), self._body_size)

    def _prepared(self, number: int) -> Layout:
        content = self.pdf.content(number)
        layout = Layout(content, list(content.words))
        for stage in page.PREPARING:
            stage(layout)
        return layout

    def _finished(self, layout: Layout) -> Layout:
        width, height = layout.content.size
        layout.body_size = self._body_size
        for margin in margin_lines(lines_of(layout.words), height):
            is_free = margin.line.words[0] in layout.words
            if is_free and is_furniture(margin, self._repeated, self._body_size, width):
                layout.take(margin.line.words)
                layout.set_aside(margin.line, "page_header" if margin.is_top else "page_footer")
        for stage in page.READING:
            stage(layout)
        return layout


def _why_whole(layout: Layout) -> str | None:
    content = layout.content
    letters = sum(len(word.text) for word in content.words)
    if 2 * sum(len(word.text) for word in content.words if word.order in layout.garbled) > letters:
        return "its fonts do not say which letters they have"
    doubts = [each.block for each in layout.body if each.block.doubt]
    if len(doubts) > MOST_REGIONS:
        return f"it has more than {MOST_REGIONS} doubtful regions"
    if not letters:
        return "it has no text that can be seen" if ink.has_ink(content.pixels) else None
    covered = sum(box.area for box in content.pictures) / (content.size[0] * content.size[1])
    if covered > _SCAN_AREA and ink.letters_in(content.backdrop) > 2 * letters:
        return "it is a scan"
    return None
