"""Sheets to each output format. All but HTML and JSON are written as their pages come."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from blake3 import blake3

from ovgenai.documents import doctags, joining
from ovgenai.documents.blocks import Sheet
from ovgenai.documents.chunks import Chunking, chunks_of
from ovgenai.documents.layer.lines import NUMBER
from ovgenai.errors import check_choice
from ovgenai.package.files import check_ending, make_folder, replacing
from ovgenai.spreadsheets import kept_as_text

if TYPE_CHECKING:
    from docling_core.types.doc import DoclingDocument

    from ovgenai.documents.docling import Assembler, Style

ENDINGS = {"md": "md", "html": "html", "json": "json", "doctags": "doctags", "chunks": "jsonl", "csv": "csv"}
"""Each format, with its files' ending."""


def form_of(path: Path) -> str:
    """The format that a result's name asks for. A name that promises any other is refused."""
    forms = {ending: form for form, ending in ENDINGS.items()} | {"htm": "html"}
    check_ending(path, forms)
    return forms.get(path.suffix.lower().removeprefix("."), "md")


@dataclass(frozen=True)
class Output:
    """How one document is written."""

    form: str
    file: str
    digest: str = ""
    """The hash of the document's file, for JSON's `origin`."""
    page_marks: bool = False
    chunking: Chunking = Chunking()  # noqa: RUF009

    def pieces(self, sheets: Iterable[Sheet], target: Path | None = None) -> Iterator[str]:
        """Figures and tables are saved in folders beside `target`. Without one they are left out."""
        check_choice("to", self.form, ENDINGS)
        if self.form == "doctags":
            yield "<doctag>"
            for index, sheet in enumerate(sheets):
                yield "<page_break>" * bool(index) + (sheet.doctags or doctags.write(sheet.blocks))
            yield "</doctag>\n"
        elif self.form == "md":
            texts = filter(None, self._markdown(sheets, target))
            yield from ("\n" * bool(index) + f"{text}\n" for index, text in enumerate(texts))
        elif self.form == "chunks":
            yield from (
                json.dumps(chunk, ensure_ascii=False) + "\n" for chunk in chunks_of(sheets, self.file, self.chunking)
            )
        elif self.form == "csv":
            yield from _csv(sheets, target)
        elif self.form == "json":
            yield _json(self.document(sheets, target))
        else:
            from ovgenai.documents.docling import as_html

            yield as_html(self.document(sheets, target), bool(target)) + "\n"

    def text(self, sheets: Iterable[Sheet]) -> str:
        return "".join(self.pieces(sheets))

    def save(self, sheets: Iterable[Sheet], target: Path) -> None:
        """The file appears once it is whole."""
        with replacing(target) as file:
            self.write(file, sheets, target)

    def write(self, file: IO[bytes], sheets: Iterable[Sheet], target: Path) -> None:
        """Writes to `file`, which is to become `target`."""
        for piece in self.pieces(sheets, target):
            file.write(piece.encode())
            file.flush()

    def document(self, sheets: Iterable[Sheet], target: Path | None = None) -> "DoclingDocument":
        assembler = self._assembler("groups", target)
        for sheet, rest, _ in joining.continued(sheets):
            assembler.add(sheet, rest)
        return assembler.document

    def _assembler(self, style: "Style", target: Path | None) -> "Assembler":
        from ovgenai.documents.docling import Assembler  # it takes a second to import

        save_figure = partial(_save_beside, target, "figures", "png") if target else None
        return Assembler(self.file, style, self.digest, save_figure, has_sources=self.form == "json")

    def _markdown(self, sheets: Iterable[Sheet], target: Path | None) -> Iterator[str]:
        """Page by page, but a page that ends in a table waits for the next."""
        from ovgenai.documents.docling import as_markdown

        assembler = None
        for sheet, rest, _ in joining.continued(sheets):
            assembler = assembler or self._assembler("markdown", target)
            if self.page_marks:
                assembler.add_markdown(f"<!-- page {sheet.number} -->")
            assembler.add(sheet, rest)
            if not joining.open_table(sheet):
                yield as_markdown(assembler.document, bool(target))
                assembler = None
        if assembler:
            yield as_markdown(assembler.document, bool(target))


def _tables(sheets: Iterable[Sheet]) -> Iterator[tuple[str, list[list[str]]]]:
    """Each whole table, with a name from the page where it begins."""
    held = None
    for sheet, rest, _ in joining.continued(sheets):
        for number, block in enumerate((block for block in sheet.blocks if block.cells), 1):
            if block is rest and held:
                held[1].extend(block.grid)
                continue
            if held:
                yield held
            held = f"page-{sheet.number}-{number}", block.grid
    if held:
        yield held


def _csv(sheets: Iterable[Sheet], target: Path | None) -> Iterator[str]:
    """All tables, with an empty line between two. Beside a `target`, each is also a file. Excel needs the BOM."""
    for index, (name, rows) in enumerate(_tables(sheets)):
        text = io.StringIO()
        csv.writer(text).writerows([_cell(cell) for cell in row] for row in rows)
        if target and (target.is_file() or not target.exists()):
            _save_beside(target, "tables", "csv", text.getvalue().encode("utf-8-sig"), name)
        yield ("\r\n" if index else "\ufeff" * bool(target)) + text.getvalue()


def _cell(text: str) -> str:
    """A negative amount is no formula, and stays a number."""
    return (
        text
        if text.startswith("-") and NUMBER.fullmatch(text) and not set(text[1:]) & set("-(")
        else kept_as_text(text)
    )


def _save_beside(target: Path, folder: str, ending: str, content: bytes, name: str) -> Path:
    """Gives the path from the target's folder. No other file is replaced, which may be edited or another result's."""
    path = target.with_name(f"{target.stem}_{folder}") / f"{name}.{ending}"
    while path.exists() and path.read_bytes() != content:
        path = path.with_stem(f"{path.stem}-{blake3(content).hexdigest(4)}")
    make_folder(path.parent)
    with replacing(path, part_of=target) as output:
        output.write(content)
    return path.relative_to(target.parent)


def _json(document: Any) -> str:
    """The figures' paths have forward slashes on Windows too, so that the result can move to another system."""
    fields = document.model_dump(mode="json", by_alias=True, exclude_none=True)
    for picture, written in zip(document.pictures, fields["pictures"], strict=True):
        if picture.image and isinstance(picture.image.uri, Path):
            written["image"]["uri"] = picture.image.uri.as_posix()
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")) + "\n"
