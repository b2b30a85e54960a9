"""The words that a PDF page stores as text, and where they are drawn."""

import ctypes
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

MAX_CHARACTERS = 100_000
"""The most characters of one page. A longer text layer is not read: no model writes that much for a page."""
SOFT_HYPHEN = "\xad"
_LINE_END_HYPHENS = (0x02, 0xAD, 0xFFFE)
_GLYPH_FORMS = re.compile("[\u2f00-\u2fd5\ufb00-\ufdfb\ufe70-\ufefc]")
"""Ligatures, Arabic letters' joined shapes, and the radicals that fonts give for Chinese characters of their shape."""
_DEVICE_SIDE = 1 << 20


class PageBox(NamedTuple):
    """A box in shares of the page as it is shown, from its top left corner."""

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
    def height(self) -> float:
        return self.bottom - self.top

    def holds(self, other: "PageBox", margin: float = 0.003) -> bool:
        """Whether it holds the other's centre."""
        x, y = other.centre
        return self.left - margin <= x <= self.right + margin and self.top - margin <= y <= self.bottom + margin


class Word(NamedTuple):
    text: str
    """The word's text. It ends in `SOFT_HYPHEN` where it goes on in the next line."""
    box: PageBox


def read_words(page: Any) -> list[Word]:
    """The words of a PDFium page, in the order in which the file has them.

    Those outside the visible page are left out.
    """
    from pypdfium2 import raw

    layer = page.get_textpage()
    to_shares = _transform(page)
    words = []
    codes = []
    corners = []
    count = layer.count_chars()
    for index in range(count + 1 if count <= MAX_CHARACTERS else 0):
        code = raw.FPDFText_GetUnicode(layer, index) if index < count else 0
        is_hyphen = code in _LINE_END_HYPHENS
        if is_letter := (0x20 < code <= 0x10FFFF and not is_hyphen and not chr(code).isspace()):
            codes.append(chr(code))
            left, bottom, right, top = layer.get_charbox(index, loose=True)
            corners += [(left, bottom, 1), (right, top, 1)]
        if codes and not is_letter:
            points = np.array(corners) @ to_shares
            text = "".join(codes).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            box = PageBox(*points.min(0).tolist(), *points.max(0).tolist())
            words.append(Word(_as_letters(text) + SOFT_HYPHEN * is_hyphen, box))
            codes = []
            corners = []
    layer.close()
    return [word for word in words if PageBox(0, 0, 1, 1).holds(word.box)]


def _as_letters(text: str) -> str:
    """The letters that a font's glyph forms stand for. Other characters stay: 10² is not 102."""
    return _GLYPH_FORMS.sub(lambda form: unicodedata.normalize("NFKC", form[0]), text)


def _transform(page: Any) -> np.ndarray:
    """The matrix that maps `(x, y, 1)` in the page's own space to the page as shown, with its rotation and crop box."""
    from pypdfium2 import raw

    x = ctypes.c_double()
    y = ctypes.c_double()
    corners = np.array([(0, 0), (1, 0), (0, 1)])
    points = []
    for across, down in (corners * _DEVICE_SIDE).tolist():
        raw.FPDF_DeviceToPage(page, 0, 0, _DEVICE_SIDE, _DEVICE_SIDE, 0, across, down, x, y)
        points.append((x.value, y.value, 1))
    return np.linalg.lstsq(np.array(points), corners, rcond=None)[0]


def joined(words: Iterable[Word]) -> str:
    return " ".join(word.text for word in words).replace(f"{SOFT_HYPHEN} ", "").replace(SOFT_HYPHEN, "-")
