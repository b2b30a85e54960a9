"""DOCX, PPTX, XLSX, HTML, Markdown and plain text as blocks. All but the last go through Docling's own readers."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, get_args

from ovgenai.documents.blocks import Block, Cell, Label, Run, Text, as_text, merged
from ovgenai.errors import InputError, last_line
from ovgenai.media.text_layer import WHOLE_PAGE, PageBox

MAX_TEXT_BYTES = 32 << 20
MAX_UNPACKED_BYTES = 512 << 20
MAX_UNPACKED_XML = 128 << 20
MAX_MEMBERS = 10_000
MAX_CELLS = 1_000_000
_READERS = {
    "docx": ("msword_backend", "MsWordDocumentBackend"),
    "pptx": ("mspowerpoint_backend", "MsPowerpointDocumentBackend"),
    "xlsx": ("msexcel_backend", "MsExcelDocumentBackend"),
    "html": ("html_backend", "HTMLDocumentBackend"),
    "md": ("md_backend", "MarkdownDocumentBackend"),
}
KINDS = {
    **{f".{kind}": kind for kind in (*_READERS, "txt")},
    **{".docm": "docx", ".dotx": "docx", ".pptm": "pptx", ".ppsx": "pptx", ".xlsm": "xlsx"},
    **{".htm": "html", ".xhtml": "html", ".markdown": "md", ".text": "txt"},
}
"""The kind of file that each ending names."""
_PACKED = {"docx": "word/", "pptx": "ppt/", "xlsx": "xl/"}
_OLE = b"\xd0\xcf\x11\xe0"
"""The start of the older binary formats, and of any file with a password."""
_CLOSING = tuple(".,;:!?)]}%’”")


def kind_of(name: str, content: bytes | None = None) -> str | None:
    """The kind of a file, if it is one of these. Bytes without such a name tell a packed one by its members."""
    kind = KINDS.get(PurePath(name).suffix.lower())
    if kind or not content or not content.startswith(b"PK"):
        return kind
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        return None
    return next((kind for kind, folder in _PACKED.items() if any(each.startswith(folder) for each in members)), None)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_UNPACKED_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_office(content: bytes, name: str, kind: str) -> dict[int, list[Block]]:
    """The blocks of each page. A slide or a worksheet is a page, and any other document has just one."""
    if kind in _PACKED:
        _check_packed(content, name)
    elif len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB, which is the limit. Split it.")
    if kind in ("md", "txt"):
        text = _decoded(content, name)
        if kind == "txt" or not text.strip():
            paragraphs = (part.strip("\n") for part in re.split(r"\n\s*\n", text))
            return {1: [Block("text", None, "text_layer", as_text(part)) for part in paragraphs if part.strip()]}
        content = text.encode()
    document = _converted(content, name, kind)
    if sum(table.data.num_rows * table.data.num_cols for table in document.tables) > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS} cells, which is the limit. Split it.")
    pages: dict[int, list[Block]] = defaultdict(list, {number: [] for number in document.pages or [1]})
    reader = _Reader(document, has_boxes=kind == "pptx")
    for block in reader.blocks(document.body, 0):
        pages[reader.page].append(block)
    return dict(sorted(pages.items()))


def _decoded(content: bytes, name: str) -> str:
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_packed(content: bytes, name: str) -> None:
    """`zipfile` unpacks no more of a member than its stated size."""
    if content.startswith(_OLE):
        raise InputError(f"{name} has a password, or is in an older format. Save a copy as DOCX, PPTX or XLSX.")
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except zipfile.BadZipFile:
        raise InputError(f"{name} is damaged, cut short or too large. Save or copy it again.") from None
    markup = sum(member.file_size for member in members if member.filename.endswith((".xml", ".rels")))
    whole = sum(member.file_size for member in members)
    if whole > MAX_UNPACKED_BYTES or markup > MAX_UNPACKED_XML or len(members) > MAX_MEMBERS:
        limits = f"{MAX_UNPACKED_BYTES >> 20} MiB, {MAX_UNPACKED_XML >> 20} MiB of XML and {MAX_MEMBERS} parts"
        raise InputError(f"{name} is too large when unpacked; the limits are {limits}. Split it.")


def _converted(content: bytes, name: str, kind: str) -> Any:
    """Docling's readers fetch nothing that a document links to, unless they are told to."""
    try:
        from docling.datamodel.base_models import InputFormat
        from docling.datamodel.document import InputDocument

        module, reader = _READERS[kind]
        backend = getattr(import_module(f"docling.backend.{module}"), reader)
    except ImportError as error:
        raise InputError(
            f"{name} needs the extra `office`. Install ovgenai with it: pip install '.[office]'."
        ) from error
    try:
        given = InputDocument(io.BytesIO(content), InputFormat(kind), backend, filename=f"document.{kind}")
        return given._backend.convert()
    except Exception as error:  # each format's library raises its own
        raise InputError(f"{name} is damaged, or is no {kind.upper()} file ({last_line(error)[:200]}).") from error


class _Reader:
    """Walks a `DoclingDocument`. `page` is that of the block that was last given."""

    def __init__(self, document: Any, has_boxes: bool) -> None:
        self._document = document
        self._has_boxes = has_boxes
        self.page = min(document.pages, default=1)

    def blocks(self, parent: Any, depth: int) -> Iterator[Block]:
        number = 0
        for item in self._children(parent):
            label = item.label.value
            self.page = item.prov[0].page_no if getattr(item, "prov", None) else self.page
            if item.content_layer.value in ("invisible", "background"):
                continue
            if label == "inline":
                yield from self._text(item, "text", self._inline(item))
            elif label == "sheet":
                first = next((each for each in self._children(item) if getattr(each, "prov", None)), None)
                self.page = first.prov[0].page_no if first else self.page
                yield Block("section_header", None, "text_layer", as_text(item.name.removeprefix("sheet: ")))
                yield from self.blocks(item, depth)
            elif not hasattr(item, "prov"):
                yield from self.blocks(item, depth + (label in ("list", "ordered_list")))
            elif label in ("table", "document_index", "picture", "chart"):
                yield from self._floating(item)
            else:
                number += 1
                yield from self._text_item(item, depth, number)

    def _children(self, parent: Any) -> list[Any]:
        return [child.resolve(self._document) for child in parent.children]

    def _text_item(self, item: Any, depth: int, number: int) -> Iterator[Block]:
        children = self._children(item)
        has_group = not getattr(item, "text", "") and children and children[0].label.value == "inline"
        runs = self._inline(children[0]) if has_group else _runs(item)
        label = item.label.value if item.label.value in get_args(Label) else "text"
        for block in self._text(item, label, runs):
            if label == "list_item":
                marker = (item.marker.strip() or f"{number}.") if item.enumerated else ""
                block = replace(block, level=max(depth, 1), marker=marker)
            language = getattr(item, "code_language", None)
            kind = language.value if language and language.value != "unknown" else ""
            yield replace(block, level=getattr(item, "level", block.level), kind=kind)
        rest = item.model_copy(update={"children": item.children[bool(has_group) :]})
        yield from self.blocks(rest, depth)

    def _text(self, item: Any, label: Any, runs: Text) -> Iterator[Block]:
        if any(run.text.strip() for run in runs):
            yield Block(label, self._box(item), "text_layer", runs)

    def _inline(self, group: Any) -> Text:
        """Docling strips the parts of a paragraph, so the spaces between them are put back."""
        runs: list[Run] = []
        for item in self._children(group):
            own = _runs(item, is_inline=True) if getattr(item, "text", "") else self._inline(item)
            if (
                runs
                and own
                and not (own[0].script or own[0].text.startswith(_CLOSING) or runs[-1].text.endswith(("(", "[", " ")))
            ):
                runs.append(Run("" if runs[-1].script == "sub" or own[0].text[0].isspace() else " "))
            runs += own
        return merged(runs)

    def _floating(self, item: Any) -> Iterator[Block]:
        for caption in item.captions:
            caption = caption.resolve(self._document)
            yield from self._text(caption, "caption", _runs(caption))
        chart = getattr(item.meta, "tabular_chart", None)
        data = chart.chart_data if chart else getattr(item, "data", None)
        cells = tuple(self._cell(cell) for cell in data.table_cells) if data else ()
        if item.label.value in ("picture", "chart"):
            yield Block("picture", self._box(item), "text_layer", cells=cells, picture=_png(item))
        elif any(cell.runs for cell in cells):
            yield Block("table", self._box(item), "text_layer", cells=cells)

    def _cell(self, cell: Any) -> Cell:
        runs = as_text(cell.text)
        if hasattr(cell, "ref"):  # a cell with styles, or with several paragraphs
            inner = cell.ref.resolve(self._document)
            blocks = list(self.blocks(inner, 0)) if not hasattr(inner, "text") else self._text_item(inner, 0, 1)
            parts = [block.runs or as_text(" ".join(each.text for each in block.cells)) for block in blocks]
            runs = merged(run for index, part in enumerate(parts) for run in (Run(" " * bool(index)), *part)) or runs
        row = cell.start_row_offset_idx
        column = cell.start_col_offset_idx
        return Cell(
            runs,
            row,
            column,
            max(cell.end_row_offset_idx - row, 1),
            max(cell.end_col_offset_idx - column, 1),
            cell.column_header,
        )

    def _box(self, item: Any) -> PageBox | None:
        if not (self._has_boxes and getattr(item, "prov", None)):
            return None
        size = self._document.pages[item.prov[0].page_no].size
        box = item.prov[0].bbox
        top, bottom = sorted((box.t, box.b))
        return PageBox(box.l, top, box.r, bottom).scaled(1 / size.width, 1 / size.height).within(WHOLE_PAGE)


def _runs(item: Any, is_inline: bool = False) -> Text:
    style = getattr(item, "formatting", None)
    link = getattr(item, "hyperlink", None)
    run = Run(
        getattr(item, "text", ""), is_formula=is_inline and item.label.value == "formula", link=link and str(link)
    )
    if style:
        script = style.script.value if style.script.value in ("super", "sub") else None
        run = replace(run, script=script, is_bold=style.bold, is_italic=style.italic, is_struck=style.strikethrough)
    return merged([run])


def _png(item: Any) -> bytes | None:
    image = item.image and str(item.image.uri).startswith("data:") and item.image.pil_image
    if not image:
        return None
    png = io.BytesIO()
    image.convert("RGBA" if image.has_transparency_data else "RGB").save(png, "PNG")
    return png.getvalue()
