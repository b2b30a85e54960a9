"""All that a PDF page shows: its visible words, rules, drawings, pictures, links and form fields, in points."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ovgenai.media.text_layer import ASCENT, Frame, Glyph, PageBox, Style, Word, read_words

MAX_OBJECTS = 100_000
"""The most paths, pictures and texts of one page that are looked at one by one."""
TICKED = "☒"
UNTICKED = "☐"
_MOST_NESTING = 16
_MOST_SEGMENTS = 4000
_THIN = 2.5
"""The thickest rule."""
_PIXELS_A_POINT = 1.5
_LONGEST_SIDE = 2400
_LEAST_CONTRAST = 16
_LEAST_SIZE = 1.5
"""Smaller type cannot be read."""
_LOWEST_STRIKE = 0.15
_HIGHEST_STRIKE = 0.5
"""In ems above the baseline."""
_HIDDEN_ANNOTATION = 0b100011
_PASSWORD_FIELD = 1 << 13


@dataclass
class PageContent:
    size: tuple[float, float]
    """The width and height of the page when its text is upright."""
    quarters: int
    """By how many right angles the page was turned clockwise for that. All boxes are on the turned page."""
    pixels: np.ndarray
    """The page as it is shown."""
    backdrop: np.ndarray
    """The page without its text."""
    words: list[Word] = field(default_factory=list)
    """The words that can be seen, and the values of form fields. A check box is `TICKED` or `UNTICKED`."""
    hidden_words: list[Word] = field(default_factory=list)
    """Those that are invisible, covered, or of their background's colour."""
    rules: list[PageBox] = field(default_factory=list)
    """Horizontal and vertical lines."""
    shapes: list[PageBox] = field(default_factory=list)
    """Paths of right angles that are no single line."""
    drawings: list[PageBox] = field(default_factory=list)
    """Paths with curves or slopes."""
    pictures: list[PageBox] = field(default_factory=list)

    def in_pixels(self, box: PageBox) -> PageBox:
        return box.scaled(self.pixels.shape[1] / self.size[0], self.pixels.shape[0] / self.size[1])

    def in_shares(self, box: PageBox) -> PageBox:
        """A box in shares of the page as it is shown, which may not be upright."""
        shares = box.within(PageBox(0, 0, *self.size)).scaled(1 / self.size[0], 1 / self.size[1])
        return shares.turned(-self.quarters)


def render(page: Any, scale: float, **options: Any) -> np.ndarray:
    bitmap = page.render(scale=scale, rev_byteorder=True, **options)
    pixels = bitmap.to_numpy()[..., :3].copy()
    bitmap.close()  # under the lock, and not whenever the collector comes by
    return pixels


def read_content(page: Any) -> PageContent:
    """Reads a PDFium page, which it leaves changed. A page with more than `MAX_OBJECTS` has no visible words."""
    from pypdfium2 import raw

    frame = Frame(page)
    words = read_words(page, frame)
    angles = Counter[int]()
    for word in words:
        angles[word.style.angle] += len(word.glyphs) * word.style.is_painted
    quarters = next((angle // 90 for angle in (90, 180, 270) if 2 * angles[angle] > angles.total()), 0)
    if quarters:
        page.set_rotation((page.get_rotation() + 90 * quarters) % 360)
        frame = Frame(page)
        words = read_words(page, frame)
    scale = min(_PIXELS_A_POINT, _LONGEST_SIDE / max(*frame.size, 1))
    pixels = render(page, scale)
    objects = list(_objects(page.raw, frame.matrix))
    if len(objects) > MAX_OBJECTS:
        return PageContent(frame.size, quarters, pixels, pixels, hidden_words=words)
    for handle, kind, _ in objects:
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_SetIsActive(handle, False)
    content = PageContent(frame.size, quarters, pixels, render(page, scale))
    _add_words(content, words)
    for handle, kind, matrix in objects:
        if kind == raw.FPDF_PAGEOBJ_PATH:
            _add_path(content, handle, matrix)
        elif kind == raw.FPDF_PAGEOBJ_IMAGE:
            box = _bounds(handle, matrix).within(PageBox(0, 0, *frame.size))
            (content.pictures if min(box.width, box.height) > _THIN else content.rules).append(box)
    content.rules = [rule for rule in content.rules if _stands_out(content, rule)]
    _strike(content, content.rules)
    _add_annotations(content, page, frame)
    return content


def _objects(page: Any, matrix: np.ndarray) -> Iterator[tuple[Any, int, np.ndarray]]:
    """The page's objects and those of its forms, each with its kind and the matrix of the space that it lies in."""
    from pypdfium2 import raw

    waiting = [(page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject, matrix, 0)]
    room = MAX_OBJECTS + 1
    while waiting:
        parent, count, get, matrix, depth = waiting.pop()
        for index in range(min(count(parent), room)):
            room -= 1
            handle = get(parent, index)
            kind = raw.FPDFPageObj_GetType(handle)
            yield handle, kind, matrix
            if kind == raw.FPDF_PAGEOBJ_FORM and depth < _MOST_NESTING:
                inner = _own_matrix(handle) @ matrix
                waiting.append((handle, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject, inner, depth + 1))


def _own_matrix(handle: Any) -> np.ndarray:
    from pypdfium2 import raw

    matrix = raw.FS_MATRIX()
    raw.FPDFPageObj_GetMatrix(handle, matrix)
    return np.array([(matrix.a, matrix.b, 0), (matrix.c, matrix.d, 0), (matrix.e, matrix.f, 1)])


def _bounds(handle: Any, matrix: np.ndarray) -> PageBox:
    from pypdfium2 import raw

    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    raw.FPDFPageObj_GetBounds(handle, left, bottom, right, top)
    corners = [(x.value, y.value, 1) for x in (left, right) for y in (bottom, top)]
    return _around(np.array(corners) @ matrix)


def _around(points: np.ndarray) -> PageBox:
    points = np.nan_to_num(points)
    return PageBox(*points.min(0).tolist(), *points.max(0).tolist())


def _add_words(content: PageContent, words: list[Word]) -> None:
    """A word can be seen if the page looks different without it."""
    change = np.maximum(content.pixels, content.backdrop) - np.minimum(content.pixels, content.backdrop)
    for word in words:
        style = word.style
        box = content.in_pixels(word.box)
        is_seen = style.is_painted and style.size >= _LEAST_SIZE
        is_seen = is_seen and box.cut_from(change).max(initial=0) >= _LEAST_CONTRAST
        if is_seen and style.colour and min(style.colour) > 200:  # white text may lie over other text
            is_seen = box.cut_from(content.backdrop).min(initial=255) < min(style.colour) - _LEAST_CONTRAST or (
                box.cut_from(content.backdrop).max(initial=0) > max(style.colour) + _LEAST_CONTRAST
            )
        (content.words if is_seen else content.hidden_words).append(word)


def _add_path(content: PageContent, handle: Any, matrix: np.ndarray) -> None:
    from pypdfium2 import raw

    fill = ctypes.c_int()
    is_stroked = ctypes.c_int()
    raw.FPDFPath_GetDrawMode(handle, fill, is_stroked)
    count = raw.FPDFPath_CountSegments(handle)
    if count > _MOST_SEGMENTS:
        content.drawings.append(_bounds(handle, matrix))
    if not (fill.value or is_stroked.value) or not 1 < count <= _MOST_SEGMENTS:
        return
    x = ctypes.c_float()
    y = ctypes.c_float()
    corners = []
    starts = []
    for index in range(count):
        segment = raw.FPDFPath_GetPathSegment(handle, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        corners.append((x.value, y.value, 1))
        kind = raw.FPDFPathSegment_GetType(segment)
        if kind == raw.FPDF_SEGMENT_BEZIERTO:
            content.drawings.append(_bounds(handle, matrix))
            return
        if kind == raw.FPDF_SEGMENT_MOVETO and index:
            starts.append(index)
    for points in np.split(np.array(corners) @ _own_matrix(handle) @ matrix, starts):
        box = _around(points)
        if min(box.width, box.height) <= _THIN:
            content.rules.append(box)
        elif np.abs(np.diff(points, axis=0)).min(1).max() > 1:
            content.drawings.append(box)
        else:
            content.shapes.append(box)
            if is_stroked.value:
                content.rules += [_around(points[index : index + 2]) for index in range(len(points) - 1)]


def _stands_out(content: PageContent, rule: PageBox) -> bool:
    around = content.in_pixels(rule.grown(1.5)).cut_from(content.backdrop)
    return max(rule.width, rule.height) > _THIN and bool(around.size) and np.ptp(around, (0, 1)).max() >= 8


def _mark(content: PageContent, area: PageBox, applies: Callable[[PageBox, Glyph], bool], **changes: Any) -> None:
    for index, word in enumerate(content.words):
        if word.box.gap_down(area) <= 0 and word.box.gap_across(area) < 0:
            glyphs = [glyph._replace(**changes) if applies(area, glyph) else glyph for glyph in word.glyphs]
            content.words[index] = word._replace(glyphs=tuple(glyphs))


def _holds(area: PageBox, glyph: Glyph) -> bool:
    return area.holds(glyph.box)


def _crosses(rule: PageBox, glyph: Glyph) -> bool:
    height = (glyph.style.baseline - rule.centre[1]) / glyph.style.size
    return rule.left <= glyph.box.centre[0] <= rule.right and _LOWEST_STRIKE < height < _HIGHEST_STRIKE


def _strike(content: PageContent, rules: list[PageBox]) -> None:
    """A rule strikes words out if it runs through their middle, and little further than they do."""
    upright = [word for word in content.words if not word.style.angle]
    if not upright:
        return
    lefts, _, rights, _ = np.array([word.box for word in upright]).T
    baselines, sizes = np.array([(word.style.baseline, word.style.size) for word in upright]).T
    for rule in rules:
        heights = (baselines - rule.centre[1]) / sizes
        crossed = (heights > _LOWEST_STRIKE) & (heights < _HIGHEST_STRIKE) & (lefts < rule.right) & (rights > rule.left)
        if rule.height > _THIN or not crossed.any():
            continue
        covered = np.minimum(rights[crossed], rule.right) - np.maximum(lefts[crossed], rule.left)
        overhang = max(lefts[crossed].min() - rule.left, rule.right - rights[crossed].max())
        if covered.sum() > 0.5 * rule.width and overhang < sizes[crossed].max():
            _mark(content, rule, _crosses, is_struck=True)


def _add_annotations(content: PageContent, page: Any, frame: Frame) -> None:
    from pypdfium2 import raw

    for index in range(min(raw.FPDFPage_GetAnnotCount(page), MAX_OBJECTS // 20)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not annotation:
            continue
        try:
            if not raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN_ANNOTATION:
                _add_annotation(content, page, frame, annotation)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _add_annotation(content: PageContent, page: Any, frame: Frame, annotation: Any) -> None:
    from pypdfium2 import raw

    rectangle = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rectangle)
    box = frame.box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_LINK:
        action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
        address = ctypes.create_string_buffer(4096)
        if action and raw.FPDFAction_GetURIPath(page.pdf, action, address, len(address)):
            link = address.value.decode("utf-8", "replace")
            for area in _quads(annotation, frame) or [box]:
                _mark(content, area, _holds, link=link)
    elif kind == raw.FPDF_ANNOT_STRIKEOUT:
        for area in _quads(annotation, frame) or [box]:
            _mark(content, area, _holds, is_struck=True)
    elif kind == raw.FPDF_ANNOT_FREETEXT:
        _add_value(content, box, _wide_text(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
    elif kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
        _add_value(content, box, _field_value(page.formenv, annotation))


def _quads(annotation: Any, frame: Frame) -> list[PageBox]:
    from pypdfium2 import raw

    quad = raw.FS_QUADPOINTSF()
    boxes = []
    for index in range(min(raw.FPDFAnnot_CountAttachmentPoints(annotation), 200)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
        xs = (quad.x1, quad.x2, quad.x3, quad.x4)
        ys = (quad.y1, quad.y2, quad.y3, quad.y4)
        boxes.append(frame.box(min(xs), min(ys), max(xs), max(ys)))
    return boxes


def _field_value(form: Any, annotation: Any) -> str:
    from pypdfium2 import raw

    kind = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return TICKED if raw.FPDFAnnot_IsChecked(form, annotation) else UNTICKED
    if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        options = range(min(raw.FPDFAnnot_GetOptionCount(form, annotation), 1000))
        chosen = [index for index in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, index)]
        if chosen:
            return ", ".join(_wide_text(raw.FPDFAnnot_GetOptionLabel, form, annotation, index) for index in chosen)
    elif kind != raw.FPDF_FORMFIELD_TEXTFIELD or raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & _PASSWORD_FIELD:
        return ""
    return _wide_text(raw.FPDFAnnot_GetFormFieldValue, form, annotation)


def _wide_text(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2 + 1))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _add_value(content: PageContent, box: PageBox, value: str) -> None:
    """A field's value becomes one word, which follows the word on its left in the file's order."""
    text = " ".join(value.split())
    if not text or not PageBox(0, 0, *content.size).holds(box):
        return
    beside = [word for word in content.words if word.box.gap_down(box) < 0 and not word.style.angle]
    near = min(beside, key=lambda word: abs(word.box.gap_across(box)) + 1e-3 * word.box.top, default=None)
    size = near.style.size if near else min(box.height, 10)
    baseline = near.style.baseline if near else box.top + ASCENT * size
    place = PageBox(box.left, baseline - ASCENT * size, box.right, baseline + (1 - ASCENT) * size)
    order = near.order + (0.5 if near.box.left < box.left else -0.5) if near else len(content.words)
    content.words.append(Word.of([Glyph(text, place, Style(size=size, baseline=baseline))], order))
    content.rules = [rule for rule in content.rules if not box.grown(1).holds(rule) or rule.width > box.width + 4]
