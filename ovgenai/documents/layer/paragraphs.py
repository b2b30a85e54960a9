"""One column's lines as paragraphs, list items, check boxes, captions and code."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from statistics import median

from ovgenai.documents.blocks import Block, Label, as_text
from ovgenai.documents.layer.lines import BULLET, NUMBERING, Line, box_of, text_of
from ovgenai.media.text_layer import PageBox, Word

CAPTION = re.compile(
    r"\[?(?i:Tab(?:le|elle|leau|la|\.)|Fig(?:ure|ura|\.)|Abb(?:ildung|\.)|Listing|Exhibit|Chart|[표表图図圖]|그림)"
    r" ?[A-Z]?[\dIVX]+(?:[.-]\d+)*(?:[.:\]](?!\d)| [-–—|A-Z]|$)"
)
_CHECK_BOXES: dict[str, Label] = {
    **dict.fromkeys("☒☑⊠\uf0fe\uf0fd\uf078", "checkbox_selected"),
    **dict.fromkeys("☐❏❑\uf0a8\uf06f\uf071", "checkbox_unselected"),
}
"""With the codes that Wingdings has for them."""
_SENTENCE_END = re.compile(r"[.!?:。！？؟][)\"'”’]*\d{0,2}$")
_SINGLE_SPACING = 1.5
"""The widest distance of baselines, in ems, in a paragraph of a page that shows no wider one."""


@dataclass
class Paragraph:
    """A block of text, with the lines that tell its type. Its box is in points."""

    block: Block
    lines: Sequence[Line]


def line_spacing(lines: Sequence[Line]) -> dict[int, float]:
    """For each size of type, the widest distance of baselines, in ems, that does not end a paragraph."""
    wraps = defaultdict(list)
    for before, line in pairwise(lines):
        pitch = (line.baseline - before.baseline) / line.size
        is_wrapped = not _SENTENCE_END.search(before.text) and not line.text[:1].isupper() and len(before.text) > 25
        if is_wrapped and _are_alike(before, line) and 0.9 < pitch < 2.6:
            wraps[round(line.size)].append(pitch)
    return {size: 1.17 * median(pitches) for size, pitches in wraps.items()}


def paragraphs(
    lines: Sequence[Line], column: PageBox, spacings: dict[int, float], body_size: float
) -> Iterator[Paragraph]:
    groups: list[list[Line]] = []
    for line in chain.from_iterable(map(_choices, lines)):
        spacing = spacings.get(round(line.size), _SINGLE_SPACING)
        if groups and _goes_on(groups[-1], line, column, spacing, body_size):
            groups[-1].append(line)
        else:
            groups.append([line])
    for is_list, run in groupby(map(_paragraph, groups), lambda each: each.block.label == "list_item"):
        items = list(run)
        yield from _nested(items) if is_list else items


def code(lines: Sequence[Line]) -> Paragraph:
    """Code keeps its lines, its indentation and its empty lines."""
    width = median(word.box.width / len(word.text) for line in lines for word in line.words) or 1
    left = min(line.box.left for line in lines)
    pitch = min((line.baseline - before.baseline for before, line in pairwise(lines)), default=1) or 1
    rows = []
    for before, line in zip([lines[0], *lines], lines, strict=False):
        row = ""
        end = left
        for word in line.words:
            row += " " * round((word.box.left - end) / width) + word.text.replace("\xad", "-")
            end = word.box.right
        rows += [""] * min(round((line.baseline - before.baseline) / pitch) - 1, 2) + [row]
    return Paragraph(Block("code", box_of(lines), "text_layer", as_text("\n".join(rows))), lines)


def _choices(line: Line) -> list[Line]:
    """A line with several check boxes as a line for each. A box that follows its label moves before it."""
    places = [index for index, word in enumerate(line.words) if word.text[0] in _CHECK_BOXES]
    if not places or line.is_right_to_left:
        return [line]
    if places[-1] == len(line.words) - 1 and places[0] and len(line.words[-1].text) == 1:
        parts = [Line(line.words[start + 1 : stop + 1]) for start, stop in pairwise([-1, *places])]
        for part in parts:
            part.reading = [part.words[-1], *part.words[:-1]]
        return parts
    return [Line(line.words[start:stop]) for start, stop in pairwise([0, *places, len(line.words)]) if start < stop]


def _are_alike(before: Line, line: Line) -> bool:
    return abs(before.size - line.size) <= 0.08 * line.size


def _marker(line: Line) -> Word | None:
    first, *rest = line.reading
    is_marker = BULLET.fullmatch(first.text) or NUMBERING.fullmatch(first.text)
    is_minus = first.text in "-–—" and bool(rest) and rest[0].text[0].isdigit()
    return first if rest and is_marker and not is_minus else None


def _start(line: Line, column: PageBox, is_right_to_left: bool) -> float:
    return column.right - line.box.right if is_right_to_left else line.box.left - column.left


def _goes_on(group: list[Line], line: Line, column: PageBox, spacing: float, body_size: float) -> bool:
    before = group[-1]
    pitch = (line.baseline - before.baseline) / line.size
    is_large = line.size > 1.15 * body_size
    first = line.reading[0]
    ends_sentence = bool(_SENTENCE_END.search(before.text))
    has_scripts = any(
        each.script_of(glyph) for each in (before, line) for word in each.words for glyph in word.glyphs[-1:]
    )
    widest = max(spacing, 1.6 if is_large else 1.8 if has_scripts and not ends_sentence else 0)
    if not _are_alike(before, line) or not 0.5 < pitch <= widest:
        return False
    if first.text[0] in _CHECK_BOXES or before.box.gap_across(line.box) > 0:
        return False
    is_mirrored = before.is_right_to_left
    room = before.box.left - column.left if is_mirrored else column.right - before.box.right
    is_short = room > first.box.width + (2 if ends_sentence else 6) * line.size
    is_in_list = bool(_marker(group[0]))
    if _marker(line) and (is_in_list or ends_sentence or is_short or not NUMBERING.fullmatch(first.text)):
        return first.text in "-–—" and not (is_in_list or ends_sentence or is_short)
    if line.script_of(first.glyphs[0]) == "super" and (ends_sentence or is_short):
        return False
    if line.text[:1].islower() and not ends_sentence:
        return before.is_bold == line.is_bold or not is_short
    if before.is_bold != line.is_bold and (is_short or ends_sentence or len(group) == 1 or line.is_bold):
        return False
    if is_large or (line.is_bold and abs(before.box.centre[0] - line.box.centre[0]) < line.size):
        return True
    indent = (_start(line, column, is_mirrored) - _start(before, column, is_mirrored)) / line.size
    if is_in_list and len(group) == 1:
        return not is_short and (indent > 0.3 or not ends_sentence)
    return not is_short and not (ends_sentence and indent > 0.7) and not (len(group) > 1 and indent < -0.7)


def _paragraph(lines: list[Line]) -> Paragraph:
    first = lines[0].reading[0]
    label: Label = "caption" if CAPTION.match(lines[0].text) else "text"
    runs = text_of(lines)
    marker = _marker(lines[0])
    skipped = 0
    if first.text[0] in _CHECK_BOXES:
        label = _CHECK_BOXES[first.text[0]]
        skipped = 1
    elif marker:
        label = "list_item"
        skipped = len(marker.text)
    while runs and (skipped or runs[0].text[0].isspace()):
        rest = runs[0].text[skipped:].lstrip()
        skipped = max(skipped - len(runs[0].text), 0)
        runs = (replace(runs[0], text=rest), *runs[1:]) if rest else runs[1:]
    number = marker.text if marker and NUMBERING.fullmatch(marker.text) else ""
    return Paragraph(Block(label, box_of(lines), "text_layer", runs, marker=number), lines)


def _nested(items: list[Paragraph]) -> Iterator[Paragraph]:
    """An item that starts further in than the one before it is a level deeper."""
    starts: list[float] = []
    for item in items:
        line = item.lines[0]
        start = -line.box.right if line.is_right_to_left else line.box.left
        while starts and start < starts[-1] + 0.8 * line.size:
            starts.pop()
        starts.append(start)
        yield Paragraph(replace(item.block, level=len(starts)), item.lines)
