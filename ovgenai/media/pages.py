"""The pages of a PDF or a multi-page TIFF, as pictures, and the only way to PDFium."""

import io
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, Picture, checked_size, open_picture, tiff_pages
from ovgenai.media.pdf_content import PageContent, read_content, render
from ovgenai.media.text_layer import WHOLE_PAGE, Frame, PageBox, Word, read_words

MAX_PAGES = 4096
MOST_BOOKMARKS = 20_000
PDF_DPI = 150
_LONGEST_SIDE = 4096
"""A poster or a plan is drawn no larger."""
_MOST_STRAY_BYTES = 1 << 16
"""The most bytes before a PDF's header, as mail programs, printers and web servers leave them."""
_PDFIUM = threading.RLock()
"""The lock around PDFium, which is not thread-safe, even across documents."""

Pages: TypeAlias = str | int | Sequence[int]
"""A choice of pages, counted from 1: `"1-3,7,10-"`, a number, or a list of numbers."""


class Bookmark(NamedTuple):
    page: int
    title: str
    level: int
    """Counted from 1."""


@dataclass(frozen=True, eq=False)
class Pdf:
    """A PDF that is opened anew for each use, so that a job holds no file open. Pages count from 1."""

    source: str | os.PathLike[str] | bytes = field(repr=False)
    name: str
    page_count: int

    def draw(self, number: int, scale: float, box: PageBox = WHOLE_PAGE) -> np.ndarray:
        """The pixels of a page, or of a box in shares of it. `scale` is in pixels a point."""
        with self._page(number) as page:
            width, height = page.get_size()
            left, top, right, bottom = box.within(WHOLE_PAGE).scaled(width, height)
            return render(page, scale, crop=(left, height - bottom, width - right, top))

    def words(self, number: int) -> list[Word]:
        """All the words of a page's text layer, hidden ones too, with their boxes in shares of the page."""
        with self._page(number) as page:
            frame = Frame(page)
            across, down = (1 / side for side in frame.size)
            return [word._replace(box=word.box.scaled(across, down)) for word in read_words(page, frame)]

    def content(self, number: int) -> PageContent:
        with self._page(number) as page:
            return read_content(page)

    def bookmarks(self) -> list[Bookmark]:
        with _pdf(self.source, self.name) as document:
            found = []
            for each in islice(document.get_toc(), MOST_BOOKMARKS):
                target = each.get_dest()
                index = target.get_index() if target else None
                if index is not None:
                    found.append(Bookmark(index + 1, each.get_title(), each.level + 1))
            return found

    @contextmanager
    def _page(self, number: int) -> Iterator[Any]:
        with _pdf(self.source, self.name) as document, _naming_page(self.name, number):
            yield document[number - 1]


@dataclass(frozen=True)
class Page(Picture):
    file: str
    number: int = 1
    points: tuple[float, float] | None = None
    """A PDF page's width and height."""
    pdf: Pdf | None = None

    def words(self) -> list[Word]:
        return self.pdf.words(self.number) if self.pdf else []


def open_pages(
    source: ImageSource, name: str, pages: Pages | None = None, dpi: int = PDF_DPI, *, defers_damage: bool = False
) -> list[Page]:
    """The chosen pages of a document. Any other picture is its own only page, whatever `pages` says.

    With `defers_damage`, a PDF's damaged page raises when it is loaded and not here, so that the others can be read.
    """
    if isinstance(source, str | os.PathLike | bytes):
        name = name if isinstance(source, bytes) else os.fspath(source)
        content = _as_pdf(source, name)
        if content is not None:
            with _pdf(content, name) as document:
                pdf = Pdf(content, name, len(document))
                chosen = choose_pages(pages, len(document), name)
                open_page = _pdf_page_or_stand_in if defers_damage else _pdf_page
                return [open_page(pdf, document, page, dpi) for page in chosen]
        frames = tiff_pages(source, name, MAX_PAGES)
        if len(frames) > 1:
            chosen = choose_pages(pages, len(frames), name)
            return [
                _page(open_picture(source, f"{name}, page {page}", frames[page - 1]), name, page) for page in chosen
            ]
    return [_page(open_picture(source, name), name, 1)]


def _page(picture: Picture, file: str, number: int) -> Page:
    return Page(picture.name, picture.size, picture.load, file, number, jpeg=picture.jpeg)


def choose_pages(pages: Pages | None, count: int, name: str) -> list[int]:
    text = (
        "1-" if pages is None else ",".join(map(str, pages)) if isinstance(pages, list | tuple | range) else str(pages)
    )
    chosen: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:([-\u2013])\s*(\d{0,9}))?\s*", item)
        if not match or not int(match[1]) or (match[3] and int(match[3]) < int(match[1])):
            raise InputError(f"pages is {pages!r}. Count from 1, as in 1-3,7,10-.")
        first = int(match[1])
        last = int(match[3] or (count if match[2] else match[1]))
        if max(first, last) > count:
            raise InputError(
                f"{name} has {count} pages, so there is no page {max(first, last)}. Change pages (--pages)."
            )
        if len(chosen) + last - first >= MAX_PAGES:
            raise InputError(
                f"{name}: more than {MAX_PAGES} pages, which is the limit. Choose some with pages (--pages)."
            )
        chosen += range(first, last + 1)
    return chosen


def _as_pdf(source: str | os.PathLike[str] | bytes, name: str) -> str | os.PathLike[str] | bytes | None:
    """The document from its header on, or None if it is no PDF."""
    with suppress(OSError, ValueError), io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        start = file.read(_MOST_STRAY_BYTES).find(b"%PDF-")
        if start == 0:
            return source
        if start > 0 and not _is_picture(source, name):  # a picture's metadata may hold those letters
            file.seek(start)
            return file.read()
    return None  # reading it as a picture gives the message


def _is_picture(source: str | os.PathLike[str] | bytes, name: str) -> bool:
    with suppress(InputError):
        return bool(open_picture(source, name))
    return False


@contextmanager
def _pdf(source: str | os.PathLike[str] | bytes, name: str) -> Iterator[Any]:
    import pypdfium2 as pdfium

    with _PDFIUM:
        try:
            with pdfium.PdfDocument(source if isinstance(source, bytes) else os.fspath(source)) as document:
                document.init_forms()  # or what was typed into a form is not drawn
                yield document
        except (pdfium.PdfiumError, OSError) as error:
            if getattr(error, "err_code", None) in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise InputError(f"{name} is locked with a password. Save a copy without one.") from error
            raise InputError(f"{name} is a damaged or cut PDF, or has no pages. Save or copy it again.") from error


@contextmanager
def _naming_page(name: str, page: int) -> Iterator[None]:
    from pypdfium2 import PdfiumError

    try:
        yield
    except PdfiumError as error:
        raise InputError(
            f"{name}, page {page} is damaged. Leave it out with pages (--pages), or save or copy the file again."
        ) from error


def _pdf_page(pdf: Pdf, document: Any, page: int, dpi: int) -> Page:
    with _naming_page(pdf.name, page):
        points = document.get_page_size(page - 1)
    scale = min(dpi / 72, _LONGEST_SIDE / max(*points, 1))
    width, height = (math.ceil(side * scale) for side in points)
    label = f"{pdf.name}, page {page}"
    return Page(label, checked_size(label, height, width), partial(pdf.draw, page, scale), pdf.name, page, points, pdf)


def _pdf_page_or_stand_in(pdf: Pdf, document: Any, page: int, dpi: int) -> Page:
    try:
        return _pdf_page(pdf, document, page, dpi)
    except InputError as error:
        damage = error

    def load() -> np.ndarray:
        raise damage

    return Page(f"{pdf.name}, page {page}", checked_size(pdf.name, 11 * dpi, 8 * dpi), load, pdf.name, page)
