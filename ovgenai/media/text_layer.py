"""The words that a PDF page stores as text, with their fonts and where they are drawn."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

MAX_CHARACTERS = 100_000
"""The most characters of one page. A longer text layer is not read: no model writes that much for a page."""
SOFT_HYPHEN = "\xad"
RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
ASCENT = 0.8
"""The share of a font's size that stands above the baseline."""
_LINE_END_HYPHENS = (0x02, 0xAD, 0xFFFE)
_GLYPH_FORMS = re.compile("[\u2f00-\u2fd5\ufb00-\ufdfb\ufe70-\ufefc]")
"""Ligatures, Arabic letters' joined shapes, and the radicals that fonts give for Chinese characters of their shape."""
_LEFT_TO_RIGHT_RUN = re.compile(r"[A-Za-z\d]+(?:[.,:/-][A-Za-z\d]+)*")
_SPACING_ACCENTS = dict(
    zip("´`¨ˆ˜¸˚ˇ˘˙˝¯", "\u0301\u0300\u0308\u0302\u0303\u0327\u030a\u030c\u0306\u0307\u030b\u0304", strict=True)
)
_BOLD = re.compile(r"bold|black|heavy|demi|-medi|^(CM|SF)(BX|SSBX|SX|B\d)|[.-]B$|-Bd", re.IGNORECASE)
_ITALIC = re.compile(r"ital|oblique|^(CM|SF)(TI|MI|SL|BXTI)|[.-]I$|-It$", re.IGNORECASE)
_FIXED_PITCH = re.compile(r"mono(?!type)|courier|consol|menlo|monaco|typewriter|NimbusMon|^(CM|SF)\w*TT", re.IGNORECASE)
_DEVICE_SIDE = 1 << 20
_SMALLEST_SIZE = 0.1


class PageBox(NamedTuple):
    """A box on a page as it is shown, from its top left corner: in points, or in shares of the page's sides."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, boxes: Iterable["PageBox"]) -> Self:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return self.width * self.height

    def holds(self, other: "PageBox", margin: float = 0.003) -> bool:
        """Whether it holds the other's centre."""
        x, y = other.centre
        return self.left - margin <= x <= self.right + margin and self.top - margin <= y <= self.bottom + margin

    def gap_across(self, other: "PageBox") -> float:
        """The horizontal distance between two boxes. It is negative where they overlap."""
        return max(self.left, other.left) - min(self.right, other.right)

    def gap_down(self, other: "PageBox") -> float:
        return max(self.top, other.top) - min(self.bottom, other.bottom)

    def grown(self, margin: float) -> "PageBox":
        return PageBox(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def within(self, other: "PageBox") -> "PageBox":
        lefts, rights = (min(max(side, other.left), other.right) for side in (self.left, self.right))
        tops, bottoms = (min(max(side, other.top), other.bottom) for side in (self.top, self.bottom))
        return PageBox(lefts, tops, rights, bottoms)

    def scaled(self, across: float, down: float) -> "PageBox":
        return PageBox(self.left * across, self.top * down, self.right * across, self.bottom * down)

    def turned(self, quarters: int) -> "PageBox":
        """A box in shares, once its page is turned clockwise by so many right angles."""
        box = self
        for _ in range(quarters % 4):
            box = PageBox(1 - box.bottom, box.left, 1 - box.top, box.right)
        return box

    def cut_from(self, pixels: np.ndarray) -> np.ndarray:
        """The pixels under a box that is in pixels."""
        rows = slice(max(int(self.top), 0), max(math.ceil(self.bottom), 0))
        return pixels[rows, max(int(self.left), 0) : max(math.ceil(self.right), 0)]


WHOLE_PAGE = PageBox(0, 0, 1, 1)


class Style(NamedTuple):
    """What the characters of one of a page's text objects share."""

    font: str = ""
    size: float = 10
    baseline: float = 0
    angle: int = 0
    """In degrees, counterclockwise."""
    is_bold: bool = False
    is_italic: bool = False
    is_fixed_pitch: bool = False
    colour: tuple[int, int, int] | None = None
    """The colour of letters that are only filled."""
    is_painted: bool = True


class Glyph(NamedTuple):
    text: str
    box: PageBox
    style: Style
    is_mapped: bool = True
    """Whether its font says which character it is."""
    is_struck: bool = False
    link: str | None = None


class Word(NamedTuple):
    text: str
    """The word's text. It ends in `SOFT_HYPHEN` where it goes on in the next line."""
    box: PageBox
    glyphs: tuple[Glyph, ...] = ()
    style: Style = Style()
    """The style of its largest glyph."""
    order: float = 0
    """Its place among the page's words, in the order in which the file has them."""

    @classmethod
    def of(cls, glyphs: Iterable[Glyph], order: float) -> Self:
        glyphs = tuple(glyphs)
        style = max((glyph.style for glyph in glyphs), key=lambda style: style.size)
        box = PageBox.around(glyph.box for glyph in glyphs)
        return cls("".join(glyph.text for glyph in glyphs), box, glyphs, style, order)


class Frame:
    """Maps a PDFium page's own space to points on the page as it is shown, with its rotation and crop box."""

    def __init__(self, page: Any) -> None:
        from pypdfium2 import raw

        self.size: tuple[float, float] = page.get_size()
        x = ctypes.c_double()
        y = ctypes.c_double()
        corners = np.array([(0, 0), (1, 0), (0, 1)])
        points = []
        for across, down in (corners * _DEVICE_SIDE).tolist():
            raw.FPDF_DeviceToPage(page, 0, 0, _DEVICE_SIDE, _DEVICE_SIDE, 0, across, down, x, y)
            points.append((x.value, y.value, 1))
        self.matrix = np.linalg.lstsq(np.array(points), corners * self.size, rcond=None)[0]
        """It takes `(x, y, 1)`."""
        self._terms = self.matrix.ravel().tolist()

    def point(self, x: float, y: float) -> tuple[float, float]:
        a, b, c, d, e, f = self._terms
        return a * x + c * y + e, b * x + d * y + f

    def box(self, left: float, bottom: float, right: float, top: float) -> PageBox:
        x0, y0 = self.point(left, bottom)
        x1, y1 = self.point(right, top)
        return PageBox(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))


def read_words(page: Any, frame: Frame) -> list[Word]:
    """The words of a PDFium page in points, in the file's order. Those outside the crop box are left out."""
    layer = page.get_textpage()
    groups: list[list[Glyph]] = []
    for glyph, space in _glyphs(layer, frame):
        if groups and _goes_on(groups[-1][-1], glyph, space):
            groups[-1].append(glyph)
        else:
            groups.append([glyph])
    layer.close()
    words = (Word.of(_as_letters(group), order) for order, group in enumerate(groups))
    shown = PageBox(0, 0, *frame.size)
    return [word for word in words if shown.holds(word.box)]


def _glyphs(layer: Any, frame: Frame) -> Iterator[tuple[Glyph, bool | None]]:
    """Each glyph, with the space before it: True if it was typed, False if PDFium guessed it, else None."""
    from pypdfium2 import raw

    handle = layer.raw
    count = layer.count_chars()
    styles: dict[int, Style] = {}
    rectangle = raw.FS_RECTF()
    space: bool | None = None
    for index in range(count if count <= MAX_CHARACTERS else 0):
        code = raw.FPDFText_GetUnicode(handle, index)
        text = SOFT_HYPHEN if code in _LINE_END_HYPHENS else chr(code) if 0 < code <= 0x10FFFF else "\ufffd"
        is_mapped = raw.FPDFText_HasUnicodeMapError(handle, index) != 1
        owner = raw.FPDFText_GetTextObject(handle, index)
        if not owner or (text.isspace() and (is_mapped or text == " ")):
            space = space or raw.FPDFText_IsGenerated(handle, index) != 1
            continue
        raw.FPDFText_GetLooseCharBox(handle, index, rectangle)
        box = frame.box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
        address = ctypes.addressof(owner.contents)
        style = styles.get(address) or styles.setdefault(address, _style(handle, index, owner, frame, box))
        if not style.angle:  # fonts state heights far beyond their letters', and a large bracket hangs below its line
            top = style.baseline - ASCENT * style.size
            bottom = top + style.size
            if not text.isalnum() or "EX" in style.font:
                ink = frame.box(*layer.get_charbox(index))
                top = min(top, ink.top)
                bottom = max(bottom, ink.bottom)
            box = PageBox(box.left, top, box.right, bottom)
        yield Glyph(text, box, style, is_mapped), space
        space = None


def _style(layer: Any, index: int, owner: Any, frame: Frame, box: PageBox) -> Style:
    from pypdfium2 import raw

    font = raw.FPDFTextObj_GetFont(owner)
    buffer = ctypes.create_string_buffer(256)
    raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer))
    name = buffer.value.decode("latin-1").rpartition("+")[2]
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(layer, index, matrix)
    stated = raw.FPDFText_GetFontSize(layer, index)
    across, down = np.array([matrix.a, matrix.b]) @ frame.matrix[:2] * math.copysign(1, stated)
    angle = round(math.degrees(math.atan2(-down, across))) % 360
    size = abs(stated * (matrix.a * matrix.d - matrix.b * matrix.c)) / max(math.hypot(matrix.a, matrix.b), 1e-9)
    if max(box.width, box.height) > 4 * size:  # a Type 3 font has units of its own
        size = max(box.height, box.width) / ASCENT
    x = ctypes.c_double()
    y = ctypes.c_double()
    raw.FPDFText_GetCharOrigin(layer, index, x, y)
    red, green, blue, alpha = (ctypes.c_uint(255) for _ in range(4))
    has_colour = raw.FPDFText_GetFillColor(layer, index, red, green, blue, alpha)
    mode = raw.FPDFTextObj_GetTextRenderMode(owner)
    is_filled = mode == raw.FPDF_TEXTRENDERMODE_FILL
    is_invisible = mode in (raw.FPDF_TEXTRENDERMODE_INVISIBLE, raw.FPDF_TEXTRENDERMODE_CLIP)
    return Style(
        font=name,
        size=max(size, _SMALLEST_SIZE),
        baseline=frame.point(x.value, y.value)[1],
        angle=0 if min(angle, 360 - angle) <= 2 else angle,
        is_bold=bool(_BOLD.search(name)) or mode == raw.FPDF_TEXTRENDERMODE_FILL_STROKE,
        is_italic=bool(_ITALIC.search(name)),
        is_fixed_pitch=bool(_FIXED_PITCH.search(name)),
        colour=(red.value, green.value, blue.value) if has_colour and is_filled else None,
        is_painted=not is_invisible and bool(alpha.value or not is_filled),
    )


def _goes_on(before: Glyph, glyph: Glyph, space: bool | None) -> bool:
    """Whether a glyph belongs to the word of the one before it."""
    if space or before.style.angle != glyph.style.angle or before.style.is_painted != glyph.style.is_painted:
        return False
    if before.style is glyph.style and space is None and before.box.gap_across(glyph.box) < glyph.style.size:
        return True
    small, large = sorted((before.style.size, glyph.style.size))
    across = before.box.gap_across(glyph.box)
    down = before.box.gap_down(glyph.box)
    if glyph.style.angle:
        return space is None and max(across, down) < 0.3 * large
    is_beside = down < -0.25 * small and abs(before.style.baseline - glyph.style.baseline) < 0.7 * large
    if space is None:
        return is_beside and across < 0.5 * large
    widest = 0.12 if small < 0.95 * large else 0.03  # PDFium sees a new line in a superscript, and a space in kerning
    return is_beside and glyph.box.left > before.box.left and across < widest * large and not before.style.is_italic


def _as_letters(glyphs: list[Glyph]) -> list[Glyph]:
    """A word's glyphs as the letters that they stand for, in logical order. Other characters stay: 10² is not 102."""
    text = "".join(glyph.text for glyph in glyphs)
    if text.isascii() and "`" not in text:
        return glyphs
    if RIGHT_TO_LEFT.search(text) and not glyphs[0].style.angle:
        glyphs = _from_the_right(glyphs)
    letters: list[Glyph] = []
    for glyph in glyphs:
        whole = _combined(letters[-1], glyph) if letters else None
        if whole:
            letters[-1] = whole
        else:
            letters.append(glyph)
    if letters[-1].text == SOFT_HYPHEN or SOFT_HYPHEN not in text:
        return [_spelled_out(glyph) for glyph in letters]
    return [_spelled_out(glyph._replace(text="-") if glyph.text == SOFT_HYPHEN else glyph) for glyph in letters]


def _spelled_out(glyph: Glyph) -> Glyph:
    text = _GLYPH_FORMS.sub(lambda form: unicodedata.normalize("NFKC", form[0]), glyph.text)
    return glyph._replace(text=text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _combined(before: Glyph, glyph: Glyph) -> Glyph | None:
    """The one glyph that two make: the halves of a surrogate pair, or a letter and the accent that TeX put over it."""
    if "\ud800" <= before.text <= "\udbff" and "\udc00" <= glyph.text <= "\udfff":
        return before._replace(text=before.text + glyph.text)
    for accent, letter in ((before, glyph), (glyph, before)):
        is_over = letter.box.left < accent.box.centre[0] < letter.box.right
        if accent.text in _SPACING_ACCENTS and letter.text.isalpha() and is_over:
            marked = letter.text.replace("ı", "i") + _SPACING_ACCENTS[accent.text]
            return letter._replace(text=unicodedata.normalize("NFC", marked))
    return None


def _from_the_right(glyphs: list[Glyph]) -> list[Glyph]:
    """PDFium reverses the letters of a ligature with the rest, so glyphs at one place are turned round again."""
    is_reversed = all(after.box.left <= before.box.left for before, after in pairwise(glyphs[:2]))
    ordered = sorted(reversed(glyphs) if is_reversed else glyphs, key=lambda glyph: -round(glyph.box.centre[0], 2))
    for index, (before, glyph) in enumerate(pairwise(list(ordered))):
        if (
            before.box == glyph.box and before.text in "اأإآ" and glyph.text == "ل"
        ):  # no ligature has them this way round
            ordered[index : index + 2] = glyph, before
    for run in _LEFT_TO_RIGHT_RUN.finditer("".join(glyph.text for glyph in ordered)):
        ordered[run.start() : run.end()] = ordered[run.start() : run.end()][::-1]
    return ordered


def joined(words: Iterable[Word]) -> str:
    return " ".join(word.text for word in words).replace(f"{SOFT_HYPHEN} ", "").replace(SOFT_HYPHEN, "-")
