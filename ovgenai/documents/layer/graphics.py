"""What a page draws beside its words: figures, pictures of text, bullets and check boxes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ovgenai.documents import ink
from ovgenai.documents.blocks import Block
from ovgenai.documents.layer.lines import Line, lines_of, spans_of, text_of
from ovgenai.media.pdf_content import TICKED, UNTICKED, PageContent
from ovgenai.media.text_layer import Glyph, PageBox, Word

_FIGURE_GAP = 8
"""Drawings this near to each other, in points, are one figure."""
_LEAST_FIGURE = 36
"""Smaller pictures, in points a side, are icons."""
_LEAST_DRAWINGS = 4
_MOST_LETTERED = 0.15
"""Where words cover more, the drawings are their decoration."""
_LABEL_REACH = 14
_LEAST_LETTERS = 20
"""A picture with fewer letters is a logo."""
_LOGO_MARGIN = 0.13


class Cluster(NamedTuple):
    box: PageBox
    members: list[PageBox]


def clusters(boxes: Sequence[PageBox], gap: float) -> list[Cluster]:
    """Groups of boxes whose outlines come within `gap` of each other."""
    found: list[Cluster] = []
    done: list[Cluster] = []
    for box in sorted(boxes, key=lambda box: box.top):
        done += [cluster for cluster in found if cluster.box.bottom + gap < box.top]
        found = [cluster for cluster in found if cluster.box.bottom + gap >= box.top]
        joint = Cluster(box, [box])
        while near := [each for each in found if _are_near(each.box, joint.box, gap)]:
            found = [each for each in found if not any(each is other for other in near)]
            largest, *others = sorted([*near, joint], key=lambda each: -len(each.members))
            for each in others:
                largest.members.extend(each.members)
            joint = Cluster(PageBox.around(each.box for each in (largest, *others)), largest.members)
        found.append(joint)
    return done + found


def _are_near(one: PageBox, other: PageBox, gap: float) -> bool:
    return one.gap_across(other) <= gap and one.gap_down(other) <= gap


def drawn_marks(content: PageContent) -> list[Word]:
    """The bullets and check boxes that are drawn, not typed, before a span. They leave the content's paths."""
    paths = [*content.shapes, *content.drawings]
    squares = [box for box in paths if 2 <= box.width <= 20 and 0.8 < box.width / max(box.height, 1) < 1.25]
    if not squares:
        return []
    marks = []
    boxes = []
    for span in (span for spans in spans_of(lines_of(content.words)) for span in spans):
        y = span.baseline - 0.35 * span.size
        before = [
            box for box in squares if box.top < y < box.bottom and 0 < span.box.left - box.right < 1.6 * span.size
        ]
        box = max(before, key=lambda box: box.area, default=None)
        text = box and _mark_in(box, span, content)
        if box and text and not any(box.holds(word.box) for word in content.words):
            place = PageBox(box.left, span.box.top, box.right, span.box.bottom)
            marks.append(Word.of([Glyph(text, place, span.words[0].style)], span.order - 0.5))
            boxes.append(box.grown(1))
    for paths in (content.shapes, content.drawings, content.rules):
        paths[:] = [
            path for path in paths if path.width > 24 or path.height > 24 or not any(box.holds(path) for box in boxes)
        ]
    return marks


def _mark_in(box: PageBox, span: Line, content: PageContent) -> str | None:
    if box.width < 0.55 * span.size:
        return "•"
    inside = content.in_pixels(box.grown(-0.28 * box.width)).cut_from(content.pixels).min(2, initial=255)
    if not inside.size or box.width > 1.8 * span.size:
        return None
    if inside.min() > 200:
        return UNTICKED
    whole = content.in_pixels(box.grown(-0.15 * box.width)).cut_from(content.pixels).min(2, initial=255)
    return TICKED if np.ptp(whole) > 80 else None  # an even colour is a legend's


def figures(
    content: PageContent, words: Sequence[Word], tables: Sequence[PageBox]
) -> Iterator[tuple[Block, list[Word]]]:
    """Each figure, with the words of its labels. A picture of text is in doubt. The blocks' boxes are in points."""
    page = PageBox(0, 0, *content.size)
    spans = [span for spans in spans_of(lines_of(words)) for span in spans]
    prose = [span for span in spans if len(span.words) >= 6 or span.box.width > 16 * span.size]

    def is_free(box: PageBox, texts: Sequence[Line]) -> bool:
        return not any(box.holds(span.box) for span in texts) and not any(table.holds(box) for table in tables)

    pictures = [box for box in content.pictures if is_free(box, prose)]
    drawings = [box.within(page) for box in content.drawings if page.holds(box) and is_free(box, prose)]
    shapes = [
        box.within(page)
        for box in content.shapes
        if page.holds(box) and is_free(box, spans) and min(box.width, box.height) > 5
    ]
    axes = [rule for rule in content.rules if rule.width < 0.7 * page.width and is_free(rule, ())]
    marks = {*pictures, *drawings, *shapes}
    for box, members in clusters([*marks, *axes] if marks else [], _FIGURE_GAP):
        has_picture = any(member in pictures for member in members)
        if not has_picture and sum(member in marks for member in members) < _LEAST_DRAWINGS:
            continue
        lettered = sum(span.box.area for span in spans if box.holds(span.box))
        if sum(box.holds(span.box) for span in prose) > 1 or lettered > _MOST_LETTERED * box.area:
            yield from (
                _figure(content, part.box, [])
                for part in clusters([each for each in members if each in pictures], 1)
                if _is_large(part.box)
            )
            continue
        labels = [span for span in spans if box.holds(span.box)]
        if not has_picture:
            near = [span for span in spans if _are_near(box, span.box, _LABEL_REACH) and len(span.text) < 8]
            labels += [span for span in near if span not in labels]
        block, held = _figure(content, PageBox.around([box, *(span.box for span in labels)]), labels)
        if block.doubt or (_is_large(box) and np.ptp(content.in_pixels(box).cut_from(content.backdrop)) > 16):
            yield block, held


def _is_large(box: PageBox) -> bool:
    return min(box.width, box.height) >= _LEAST_FIGURE


def _figure(content: PageContent, box: PageBox, labels: list[Line]) -> tuple[Block, list[Word]]:
    words = [word for span in labels for word in span.words]
    is_in_margin = box.bottom < _LOGO_MARGIN * content.size[1] or box.top > (1 - _LOGO_MARGIN) * content.size[1]
    pixels = content.in_pixels(box.grown(2)).cut_from(content.backdrop)
    is_text = not is_in_margin and ink.letters_in(pixels) >= max(
        _LEAST_LETTERS, 2 * sum(len(word.text) for word in words)
    )
    runs = text_of([span for span in labels if not span.is_number], has_emphasis=False)
    return Block("picture", box, "text_layer", runs, doubt="picture" if is_text else None), words
