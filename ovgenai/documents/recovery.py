"""Completes a page that the model did not finish, from its text layer."""

from collections.abc import Iterator, Sequence

from ovgenai.documents import coverage, doctags, layout
from ovgenai.media.text_layer import PageBox as Box
from ovgenai.media.text_layer import Word, joined

_MARGIN = 0.07
"""What lies wholly this near to an edge is a running header or footer."""


def completed(markup: str, words: Sequence[Word]) -> str:
    """`markup` up to its last whole element, and then the lines of the layer that it lacks."""
    unfinished = next(
        (it for it in doctags.elements(markup) if not it.is_closed and it.label in doctags.ELEMENTS), None
    )
    markup = doctags.closed(markup[: unfinished.start] if unfinished else markup).removesuffix("</doctag>")
    return "".join([markup, *_elements(coverage.missing(markup, layout.lines(words)), unfinished), "</doctag>"])


def _elements(words: list[Word], unfinished: doctags.Element | None) -> Iterator[str]:
    if unfinished and unfinished.box and unfinished.label == doctags.TABLE:  # the model knew where the table is
        if cells := layout.inside(words, unfinished.box):
            yield _table(cells)
        words = [word for word in words if not unfinished.box.holds(word.box)]
    for lines in layout.blocks(words):
        block = [word for line in lines for word in line]
        if len(lines) > 1 and layout.is_table_row(lines[0]):
            yield _table(block)
        else:
            yield doctags.element(_label(box := layout.box_of(block)), box, doctags.escaped(joined(block)))


def _table(words: list[Word]) -> str:
    return doctags.table(layout.box_of(words), layout.table(words))


def _label(box: Box) -> str:
    if min(box.bottom, box.right) < _MARGIN:
        return "page_header"
    return "page_footer" if max(box.top, box.left) > 1 - _MARGIN else doctags.TEXT
