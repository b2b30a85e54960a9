"""A page's DocTags as a `DoclingDocument`. docling-core reads the tags and writes every format."""

import re
from collections.abc import Iterable
from typing import Any

from docling_core.types.doc import DoclingDocument, Size
from docling_core.types.doc.document import DocTagsDocument
from PIL import Image

from ovgenai.documents.doctags import STAND_INS, repaired
from ovgenai.media.pages import Page

_MARKER = re.compile(r"(?:(\d{1,3}[.)])|[-*·•◦▪■●○‣])\s+(?=\S)")


def page_document(markup: str, page: Page, name: str) -> DoclingDocument:
    """Boxes are in the page's own units: points for a PDF, else pixels. Of its pixels only the figures stay."""
    tags = DocTagsDocument.from_doctags_and_image_pairs(
        [repaired(markup, min(page.size))], [Image.fromarray(page.load())]
    )
    document = DoclingDocument.load_from_doctags(tags, name)
    _put_back_characters(document)
    _take_out_markers(document)
    width, height = page.points or page.size[::-1]
    document.pages[1].image, document.pages[1].size = None, Size(width=width, height=height)
    for place in _places(document):
        place.bbox = place.bbox.resize_by_scale(width / page.size.width, height / page.size.height)
    return _numbered(document, [page.number])


def concatenated(documents: list[DoclingDocument], name: str) -> DoclingDocument:
    """The pages keep their numbers."""
    numbers = [number for document in documents for number in document.pages]
    whole = DoclingDocument.concatenate(documents) if documents else DoclingDocument(name=name)
    whole.name = name
    return _numbered(whole, numbers)


def _put_back_characters(document: DoclingDocument) -> None:
    table = str.maketrans({stand_in: character for character, stand_in in STAND_INS.items()})
    for item in document.texts:
        item.text, item.orig = item.text.translate(table), item.orig.translate(table)
    for cell in (cell for item in document.tables for cell in item.data.table_cells):
        cell.text = cell.text.translate(table)


def _take_out_markers(document: DoclingDocument) -> None:
    """The model copies a list item's number or bullet into its text, and a writer would add another."""
    for item in document.texts:
        if item.label == "list_item" and (marker := _MARKER.match(item.text)):
            item.text = item.text[marker.end() :]
            if marker[1]:
                item.marker, item.enumerated = f"{marker[1][:-1]}.", True


def _numbered(document: DoclingDocument, numbers: list[int]) -> DoclingDocument:
    new = dict(zip(sorted(document.pages), numbers, strict=True))
    for item in (*_places(document), *document.pages.values()):
        item.page_no = new[item.page_no]
    document.pages = {page.page_no: page for page in document.pages.values()}
    return document


def _places(document: DoclingDocument) -> Iterable[Any]:
    items = (*document.texts, *document.tables, *document.pictures, *document.key_value_items)
    cells = (cell for item in document.key_value_items for cell in item.graph.cells)
    return [*(place for item in items for place in item.prov), *(cell.prov for cell in cells if cell.prov)]
