"""One page's blocks from its content: a flat list of stages, each of which takes the words that are its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ovgenai.documents.blocks import Block, Label
from ovgenai.documents.layer import graphics, tables
from ovgenai.documents.layer.columns import Inset, Item, single_columns
from ovgenai.documents.layer.formulas import EQUATION_NUMBER, formulas
from ovgenai.documents.layer.lines import BULLET, Line, box_of, lines_of, spans_of, text_of, words_of
from ovgenai.documents.layer.paragraphs import CAPTION, Paragraph, code, line_spacing, paragraphs
from ovgenai.media.pdf_content import PageContent
from ovgenai.media.text_layer import Glyph, PageBox, Word

_NO_LETTER = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_LEADER = re.compile(r"[.·…_]+")
_GARBLED_SHARE = 0.15
_MARGIN = 0.1
_WATERMARK_SIZE = 26


@dataclass
class Layout:
    """A page on its way from words to paragraphs. Boxes are in points."""

    content: PageContent
    words: list[Word]
    """Those that no stage has taken yet."""
    body_size: float = 10
    insets: list[Inset] = field(default_factory=list)
    asides: list[Paragraph] = field(default_factory=list)
    """Headers, footers, stamps and watermarks."""
    body: list[Paragraph] = field(default_factory=list)
    garbled: set[float] = field(default_factory=set)
    """The places, in the file's order, of the words whose font has no letters."""

    def take(self, words: Sequence[Word]) -> None:
        taken = set(map(id, words))
        self.words = [word for word in self.words if id(word) not in taken]

    def set_aside(self, line: Line, label: Label) -> None:
        block = Block(label, line.box, "text_layer", text_of([line], has_emphasis=False))
        self.asides.append(Paragraph(block, [line]))


def body_size(words_by_page: Iterable[Sequence[Word]]) -> float:
    """The size of running text. It leans to the larger, since tables and small print may have more letters."""
    spans = [span for words in words_by_page for spans in spans_of(lines_of(words)) for span in spans]
    prose = [span for span in spans if span.box.width > 15 * span.size] or spans
    sizes = sorted(span.size for span in prose for _ in range(len(span.text) // 5 + 1))
    return sizes[int(0.7 * len(sizes))] if sizes else 10


def find_garbled(layout: Layout) -> None:
    """A font that names no characters may still have them at their usual codes, which then spell words."""
    unmapped = defaultdict(list)
    for word in layout.words:
        for glyph in word.glyphs:
            if not glyph.is_mapped:
                unmapped[glyph.style.font].append(glyph.text)
    nonsense = {font for font, letters in unmapped.items() if not _is_language("".join(letters))}
    for word in layout.words:
        unknown = any(not glyph.is_mapped and glyph.style.font in nonsense for glyph in word.glyphs)
        if (unknown or _NO_LETTER.search(word.text)) and len(word.text) > 1:
            layout.garbled.add(word.order)


def _is_language(text: str) -> bool:
    small = sum(letter.islower() and letter.isascii() for letter in text)
    return small > 0.6 * len(text) and 0.3 < sum(letter in "aeiou" for letter in text) / small < 0.52


def drop_leaders(layout: Layout) -> None:
    """The dots that lead to a page number, and the underscores of a blank, are no text."""
    for is_leader, group in groupby(list(layout.words), lambda word: bool(_LEADER.fullmatch(word.text))):
        words = list(group)
        if is_leader and sum(len(word.text) for word in words) > 4:
            layout.take(words)


def join_initials(layout: Layout) -> None:
    """A large initial letter belongs to the first of the lines beside it."""
    words = layout.words
    for index in range(len(words) - 2, -1, -1):
        initial, word = words[index : index + 2]
        is_large = initial.style.size > 1.9 * word.style.size and len(initial.text) == 1 and initial.text.isupper()
        if (
            is_large
            and 0 <= word.box.left - initial.box.right + 2 < word.style.size
            and initial.box.gap_down(word.box) < 0
            and word.style.baseline < initial.style.baseline - word.style.size / 2
        ):
            box = PageBox(initial.box.left, word.box.top, word.box.left, word.box.bottom)
            words[index : index + 2] = [Word.of([Glyph(initial.text, box, word.style), *word.glyphs], word.order)]


def straighten(layout: Layout) -> None:
    """Slanted text in a margin or across the page is a stamp. Any other, as of a table's header, becomes level."""
    width = layout.content.size[0]
    phrases: list[list[Word]] = []
    for word in (word for word in layout.words if word.style.angle):
        last = phrases[-1][-1] if phrases else None
        if last and _follows(last, word):
            phrases[-1].append(word)
        else:
            phrases.append([word])
    layout.words = [word for word in layout.words if not word.style.angle]
    for phrase in phrases:
        box = box_of(phrase)
        size = phrase[0].style.size
        style = phrase[0].style._replace(angle=0, baseline=box.bottom)
        text = " ".join(word.text for word in phrase)
        if box.right < _MARGIN * width or box.left > (1 - _MARGIN) * width or size > _WATERMARK_SIZE:
            layout.set_aside(Line([Word.of([Glyph(text, box, style)], phrase[0].order)]), "page_header")
        else:
            level = PageBox(box.left, box.top, min(box.right, box.left + 1.5 * size), box.bottom)
            layout.words.append(Word.of([Glyph(text, level, style)], phrase[0].order))


def _follows(before: Word, word: Word) -> bool:
    last = before.glyphs[-1].box
    first = word.glyphs[0].box
    return (
        before.style.angle == word.style.angle
        and max(last.gap_across(first), last.gap_down(first)) < 0.6 * word.style.size
    )


def add_drawn_marks(layout: Layout) -> None:
    layout.words += graphics.drawn_marks(layout.content)


def take_ruled_tables(layout: Layout) -> None:
    for block, words in tables.ruled_tables(layout.words, layout.content.rules):
        assert block.box
        if sum(block.box.holds(drawing) and drawing.width > 20 for drawing in layout.content.drawings) < 3:
            layout.take(words)
            layout.insets.append(Inset(block.box, _doubted(layout, block, words)))


def take_figures(layout: Layout) -> None:
    for block, words in list(graphics.figures(layout.content, layout.words, [inset.box for inset in layout.insets])):
        assert block.box
        layout.take(words)
        layout.insets.append(Inset(block.box, block))


def read_columns(layout: Layout) -> None:
    lines = lines_of(layout.words)
    items: list[Item] = [*(span for spans in spans_of(lines) for span in spans), *layout.insets]
    is_right_to_left = 2 * sum(line.is_right_to_left for line in lines) > len(lines)
    has_code = 2 * sum(line.is_fixed_pitch for line in lines) < len(lines) or any(
        len(line.words) > 5 and not line.is_fixed_pitch for line in lines
    )
    for part in single_columns(items, is_right_to_left):
        lines = lines_of(words_of(item for item in part if isinstance(item, Line)))
        insets = [item for item in part if isinstance(item, Inset)]
        column = box_of(lines) if lines else insets[0].box
        spacing = line_spacing(lines)
        ordered: list[Item] = sorted(
            [*lines, *insets], key=lambda item: item.box.centre[1] if isinstance(item, Line) else item.box.top
        )
        for is_text, group in groupby(ordered, lambda item: isinstance(item, Line)):
            run = list(group)
            if is_text:
                own = [item for item in run if isinstance(item, Line)]
                layout.body += _read_lines(layout, own, column, spacing, has_code)
            else:
                layout.body += [Paragraph(item.block, []) for item in run if isinstance(item, Inset)]
    layout.words = []


def _read_lines(
    layout: Layout, lines: list[Line], column: PageBox, spacing: dict[int, float], has_code: bool
) -> Iterator[Paragraph]:
    found: dict[range, Paragraph] = {}
    taken = [False] * len(lines)

    def add(places: range, paragraph: Paragraph) -> None:
        found[places] = paragraph
        taken[places.start : places.stop] = [True] * len(places)

    for places in _code_runs(lines) if has_code else ():
        add(places, code(lines[places.start : places.stop]))
    for places in formulas(lines, column):
        if not any(taken[places.start : places.stop]):
            add(places, _formula(lines[places.start : places.stop]))
    breaks = [
        is_taken or line.size > 1.25 * layout.body_size or bool(CAPTION.match(line.text) or _is_bullet_item(line))
        for line, is_taken in zip(lines, taken, strict=True)
    ]
    for places, block in list(tables.open_tables(lines, layout.content.rules, breaks)):
        add(places, Paragraph(_doubted(layout, block, words_of(lines[places.start : places.stop])), []))
    start = 0
    for places in [*sorted(found, key=lambda places: places.start), range(len(lines), len(lines))]:
        for paragraph in paragraphs(lines[start : places.start], column, spacing, layout.body_size):
            yield Paragraph(_doubted(layout, paragraph.block, words_of(paragraph.lines)), paragraph.lines)
        if places:
            yield found[places]
        start = places.stop


def _is_bullet_item(line: Line) -> bool:
    first = line.words[0].text
    return first in ("☒", "☐") or (bool(BULLET.fullmatch(first)) and first not in "-–—")


def _code_runs(lines: list[Line]) -> Iterator[range]:
    """A lone line in a fixed pitch is code only if it stands apart from the text around it."""
    start = 0
    for is_code, group in groupby(lines, lambda line: line.is_fixed_pitch):
        stop = start + len(list(group))
        is_apart = not start or lines[start].box.top - lines[start - 1].box.bottom > 0.6 * lines[start].size
        if is_code and (stop - start > 1 or is_apart):
            yield range(start, stop)
        start = stop


def _formula(lines: list[Line]) -> Paragraph:
    """Its numbers stay out of the region, and are its marker."""
    words = words_of(lines)
    rest = [word for word in words if not EQUATION_NUMBER.fullmatch(word.text)] or words
    edge = box_of(rest).right + lines[0].size
    own = [word for word in words if word.box.left < edge]
    marker = " ".join(word.text for word in words if word.box.left >= edge)
    runs = text_of(lines_of(own), has_emphasis=False)
    return Paragraph(Block("formula", box_of(own), "text_layer", runs, marker=marker, doubt="formula"), [])


def _doubted(layout: Layout, block: Block, words: Sequence[Word]) -> Block:
    garbled = sum(len(word.text) for word in words if word.order in layout.garbled)
    return (
        replace(block, doubt="garbled") if garbled > _GARBLED_SHARE * sum(len(word.text) for word in words) else block
    )


def label_footnotes(layout: Layout) -> None:
    """A footnote is small print in the lower half of a page that begins with its mark."""
    for paragraph in layout.body:
        first = paragraph.lines[0] if paragraph.lines else None
        if not first or first.box.top < layout.content.size[1] / 2 or first.size > 0.93 * layout.body_size:
            continue
        is_marked = paragraph.block.label == "text" and first.script_of(first.reading[0].glyphs[0]) == "super"
        if is_marked:
            paragraph.block = replace(paragraph.block, label="footnote")


PREPARING = (find_garbled, drop_leaders, join_initials, straighten, add_drawn_marks)
"""The stages before running headers are known."""
READING = (take_ruled_tables, take_figures, read_columns, label_footnotes)
