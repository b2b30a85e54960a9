"""A page's DocTags as a `DoclingDocument`. docling-core reads the tags and writes every format."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from docling_core.types.doc import DocItemLabel, DoclingDocument, ImageRefMode, Size
from docling_core.types.doc.document import DocTagsDocument
from PIL import Image

from ovgenai.documents.doctags import STAND_INS, repaired
from ovgenai.media.pages import Page

_MARKER = re.compile(r"(?:(\d{1,3}[.)])|[-*·•◦▪■●○‣])\s+(?=\S)")
_MARKDOWN_SYNTAX = re.compile(
    r"(?P<meant>\$[^\s$`~][^\n$`~]*(?<!\s)\$(?!\d)|(?<![\w*])\*\*\w[\w ,.:-]*(?<! )\*\*(?![\w*]))"
    r"|\\(?=[!-/:-@\[-`{-~])|`|~(?=~)|(?<=~)~|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|^#",
    re.MULTILINE,
)
"""What Markdown would swallow. A model's inline formula and bold words are meant as they stand."""
_LINK_TARGET = re.compile(r"(?<=\])[(:]")
_TAG_IN_FORMULA = re.compile(r"<(?=(?:[/!?]|[a-zA-Z][\w-]*(?=[\s/>])|[\w.+-]+[:@])[^>]*>)|\](?=[(:])")
_LINK_IN_MATHML = re.compile(r'(<m\w+[^<>]*?) href="[^"]*"')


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


def as_markdown(document: DoclingDocument, figures: ImageRefMode) -> str:
    """The document as Markdown whose text is no tag and no link. docling-core escapes neither cells nor links."""
    document = document.model_copy(deep=True)
    _write_out_forms(document)
    for item in document.texts:
        if item.label == "formula":
            item.text = _TAG_IN_FORMULA.sub(r"\g<0> ", item.text.replace("\n", " "))  # LaTeX ignores the spaces
        elif item.label != "code":
            item.text = _as_markdown_text(item.text)
    for cell in _cells(document):
        cell.text = _as_markdown_text(cell.text)
    return document.export_to_markdown(image_mode=figures, escape_html=False, escape_underscores=False)


def as_html(document: DoclingDocument, figures: ImageRefMode) -> str:
    """The document as one page, on which a formula cannot make a link."""
    document = document.model_copy(deep=True)
    _write_out_forms(document)
    return _LINK_IN_MATHML.sub(r"\1", document.export_to_html(image_mode=figures))


def _write_out_forms(document: DoclingDocument) -> None:
    """Each key with its values becomes a paragraph. docling-core drops forms from Markdown, lone keys from HTML."""
    for form in document.key_value_items:
        texts = {cell.cell_id: cell.text for cell in form.graph.cells}
        linked = {link.target_cell_id for link in form.graph.links}
        for key, text in texts.items():
            values = ", ".join(texts[link.target_cell_id] for link in form.graph.links if link.source_cell_id == key)
            if values or key not in linked:
                line = f"{text.removesuffix(':')}: {values}" if values else text
                document.insert_text(sibling=form, label=DocItemLabel.TEXT, text=line, after=False)
    if document.key_value_items:
        document.delete_items(node_items=list(document.key_value_items))


def _as_markdown_text(text: str) -> str:
    text = _MARKDOWN_SYNTAX.sub(lambda found: found["meant"] or f"\\{found[0]}", text)
    return html.escape(_LINK_TARGET.sub(r"\\\g<0>", text), quote=False)


def _cells(document: DoclingDocument) -> Iterator[Any]:
    """The cells of tables, of charts and of forms."""
    for table in document.tables:
        yield from table.data.table_cells
    for picture in document.pictures:
        if picture.meta and picture.meta.tabular_chart:
            yield from picture.meta.tabular_chart.chart_data.table_cells
    for form in document.key_value_items:
        yield from form.graph.cells


def _put_back_characters(document: DoclingDocument) -> None:
    table = str.maketrans({stand_in: character for character, stand_in in STAND_INS.items()})
    for item in document.texts:
        item.text, item.orig = item.text.translate(table), item.orig.translate(table)
    for cell in _cells(document):
        cell.text = cell.text.translate(table)
        if hasattr(cell, "orig"):
            cell.orig = cell.orig.translate(table)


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
