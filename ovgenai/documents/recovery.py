"""Completes a page that the model did not finish, from its text layer."""

from collections.abc import Iterator, Sequence

from ovgenai.documents import coverage, layout
from ovgenai.documents.blocks import Block, Cell, Label, as_text
from ovgenai.documents.markups import Transcript
from ovgenai.media.text_layer import PageBox, Word, joined

_MARGIN = 0.07
"""What lies wholly this near to an edge is a running header or footer."""


def completed(transcript: Transcript, words: Sequence[Word]) -> list[Block]:
    """The model's whole blocks, and then the lines of the layer that they lack."""
    missing = coverage.missing(transcript.blocks, layout.lines(words))
    return [*transcript.blocks, *_blocks(missing, transcript.unfinished)]


def _blocks(words: list[Word], unfinished: Block | None) -> Iterator[Block]:
    if unfinished and unfinished.box and unfinished.label == "table":  # the model knew where the table is
        if cells := layout.inside(words, unfinished.box):
            yield _table(cells)
        words = [word for word in words if not unfinished.box.holds(word.box)]
    for lines in layout.blocks(words):
        own = [word for line in lines for word in line]
        box = layout.box_of(own)
        if len(lines) > 1 and layout.is_table_row(lines[0]):
            yield _table(own)
        else:
            yield Block(_label(box), box, "text_layer", as_text(joined(own)))


def _table(words: list[Word]) -> Block:
    cells = []
    for down, row in enumerate(layout.table(words)):
        starts = [across for across, text in enumerate(row) if text is not None]
        for start, stop in zip(starts, [*starts[1:], len(row)], strict=True):
            cells.append(Cell(as_text(row[start] or ""), down, start, columns=stop - start, is_header=not down))
    return Block("table", layout.box_of(words), "text_layer", cells=tuple(cells))


def _label(box: PageBox) -> Label:
    if min(box.bottom, box.right) < _MARGIN:
        return "page_header"
    return "page_footer" if max(box.top, box.left) > 1 - _MARGIN else "text"
