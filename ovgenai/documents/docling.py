"""Blocks as a `DoclingDocument`, from which docling-core writes Markdown, HTML and JSON."""

import base64
import html
import io
import mimetypes
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from docling_core.types import doc as docling
from docling_core.types.doc import DocItemLabel, DoclingDocument, ImageRefMode
from docling_core.types.doc.document import BaseMeta, FloatingMeta, Formatting, PictureMeta
from PIL import Image

from ovgenai.documents import joining
from ovgenai.documents.blocks import FURNITURE, Block, Cell, Run, Sheet, Text, enclosed, merged, plain

SOURCE_FIELD = ("ovgenai", "source")
"""The namespace and the name under which an item's `meta` has its source."""
_MARKDOWN_SYNTAX = re.compile(
    r"\\(?=[!-/:-@\[-`{-~])|`|~(?=~)|(?<=~)~|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|^#", re.MULTILINE
)
"""What Markdown would swallow."""
_BLOCK_START = re.compile(r"^(?:(\d{1,9})(?=[.)](?:\s|$))|(?=[-+*](?:\s|$)|[-=]{3,}$))")
_LINK_TARGET = re.compile(r"(?<=\])[(:]")
_TAG_IN_FORMULA = re.compile(r"<(?=(?:[/!?]|[a-zA-Z][\w-]*(?=[\s/>])|[\w.+-]+[:@])[^>]*>)|\](?=[(:])")
_LINK_IN_MATHML = re.compile(r'(<m\w+[^<>]*?) href="[^"]*"')
_LANGUAGES = {label.value.casefold(): label for label in docling.CodeLanguageLabel}
_MOST_CAPTION_GAP = 0.08

Style = Literal["markdown", "groups", "plain"]
"""How styled text is kept: written as Markdown, as inline groups, or as plain text."""


def as_markdown(document: DoclingDocument, has_figures: bool) -> str:
    """The document must have the style "markdown"."""
    mode = ImageRefMode.REFERENCED if has_figures else ImageRefMode.PLACEHOLDER
    return document.export_to_markdown(
        image_mode=mode,
        escape_html=False,
        escape_underscores=False,
        include_annotations=False,
        allowed_meta_names={"tabular_chart"},
    )


def as_html(document: DoclingDocument, has_figures: bool) -> str:
    """The document as one page, on which a formula cannot make a link."""
    mode = ImageRefMode.REFERENCED if has_figures else ImageRefMode.PLACEHOLDER
    return _LINK_IN_MATHML.sub(r"\1", document.export_to_html(image_mode=mode))


def formulas_in_mathml(blocks: Iterable[Block]) -> dict[str, str]:
    """Each formula as Markdown has it, with its MathML. One that is no valid LaTeX is left out."""
    from latex2mathml.converter import convert

    found = {}
    for block in blocks:
        runs = (run for text in (block.runs, *(cell.runs for cell in block.cells)) for run in text)
        formulas = [("$", run.text, "inline") for run in runs if run.is_formula]
        formulas += [("$$", _numbered(block), "block")] * (block.label == "formula" and not block.doubt)
        for mark, latex, display in formulas:
            with suppress(Exception):  # the library has no common base for its errors
                mathml = convert(latex.replace("{aligned}", "{align*}"), display=display)
                ElementTree.fromstring(mathml)
                found[f"{mark}{_latex(latex)}{mark}"] = mathml
    return found


def _numbered(formula: Block) -> str:
    return formula.text + (rf" \quad {formula.marker}" if formula.marker else "")


def markdown_of(text: Text) -> str:
    """Styled text as Markdown, in which the text itself is no tag, no link and no emphasis."""
    parts = []
    for link, linked in groupby(text, lambda run: run.safe_link):
        words = _styled(list(linked), ("is_struck", "is_bold", "is_italic"))
        address = re.sub(r"[\s()<>\\|]", lambda found: f"%{ord(found[0]) & 255:02X}", link or "")
        parts.append(enclosed(re.sub(r"[\[\]]", r"\\\g<0>", words), "[", f"]({address})") if link else words)
    return "".join(parts)


def _styled(runs: list[Run], styles: tuple[str, ...]) -> str:
    if not styles:
        unstyled = merged(Run(run.text, run.script, is_formula=run.is_formula) for run in runs)
        return "".join(map(_markdown_run, unstyled))
    mark = {"is_struck": "~~", "is_bold": "**", "is_italic": "*"}[styles[0]]
    groups = [
        (is_on, _styled(list(group), styles[1:])) for is_on, group in groupby(runs, lambda run: getattr(run, styles[0]))
    ]
    parts = []
    for index, (is_on, words) in enumerate(groups):
        before = groups[index - 1][1][-1:] if index else ""
        after = groups[index + 1][1][:1] if index + 1 < len(groups) else ""
        is_clear = not (before.isalnum() and not words[:1].isspace()) and not (
            after.isalnum() and not words[-1:].isspace()
        )
        if is_on and is_clear and (mark == "~~" or any(map(str.isalnum, words))):
            words = enclosed(words, mark)
        elif is_on and mark == "~~":  # within a word, Markdown may not take the marks
            words = enclosed(words, "<del>", "</del>")
        parts.append(words)
    return "".join(parts)


def _markdown_run(run: Run) -> str:
    if run.is_formula:
        return f"${_latex(run.text)}$"
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", run.in_unicode or run.text)
    text = html.escape(_LINK_TARGET.sub(r"\\\g<0>", text), quote=False)
    tag = {"super": "sup", "sub": "sub"}.get(run.script or "")
    return f"<{tag}>{text}</{tag}>" if run.in_unicode is None else text


def _latex(text: str) -> str:
    return _TAG_IN_FORMULA.sub(r"\g<0> ", text.replace("\n", " "))  # LaTeX ignores the spaces


class Assembler:
    """Adds sheets to one document. `save_figure` takes a PNG file and a name, and gives its path."""

    def __init__(
        self,
        file: str,
        style: Style,
        digest: str = "",
        save_figure: Callable[[bytes, str], Path] | None = None,
        has_sources: bool = False,
    ) -> None:
        self.document = DoclingDocument(name=Path(file).stem)
        if digest:
            kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
            self.document.origin = docling.DocumentOrigin(
                mimetype=kind, binary_hash=int(digest[:16], 16), filename=Path(file).name
            )
        self._style = style
        self._save_figure = save_figure
        self._has_sources = has_sources
        self._lists: list[tuple[Any, Any, bool]] = []
        """For each open list: its group, its last item, and whether it is numbered."""
        self._last_table: Any = None

    def add_markdown(self, text: str) -> None:
        self.document.add_text(DocItemLabel.TEXT, text)

    def add(self, sheet: Sheet, rest_of_table: Block | None = None) -> None:
        """`rest_of_table` is the sheet's block whose rows belong to the last table that was added."""
        self._sheet = sheet
        self._figures = 0
        width, height = sheet.size or (1, 1)
        self.document.add_page(sheet.number, docling.Size(width=width, height=height))
        blocks = sheet.blocks
        owners = {
            index: owner for index, owner in _caption_owners(blocks).items() if blocks[owner] is not rest_of_table
        }
        captions = {owner: blocks[index] for index, owner in owners.items()}
        last: tuple[Block, Any] | None = None
        for index, block in enumerate(blocks):
            if block.label not in ("list_item", *FURNITURE):
                self._lists = []
            if block is rest_of_table:
                self._extend_table(block)
            elif last and joining.goes_on(last[0], block) and hasattr(last[1], "text"):
                self._extend_text(last[1], block)
                last = block, last[1]
            elif index not in owners:
                item = self._add(block, captions.get(index))
                last = last if block.label == "footnote" else (block, item)

    def _add(self, block: Block, caption: Block | None = None) -> Any:
        document = self.document
        place = self._place(block)
        title = caption and document.add_text(DocItemLabel.CAPTION, self._text(caption.runs), prov=self._place(caption))
        if block.label == "table":
            item = self._last_table = document.add_table(self._table(block), caption=title, prov=place)
        elif block.label == "picture":
            item = self._add_picture(block, title, place)
        elif block.label == "code":
            item = document.add_code(block.text, _LANGUAGES.get(block.kind.casefold()), prov=place)
        elif block.label == "formula" and not block.doubt:
            latex = _numbered(block)
            item = document.add_formula(_latex(latex) if self._style == "markdown" else latex, prov=place)
        else:
            item = self._add_text(block, place)
        for each, source in ((item, block), (title, caption)):
            if self._has_sources and each and source and hasattr(each, "prov"):
                each.meta = (
                    each.meta
                    or (
                        PictureMeta
                        if source.label == "picture"
                        else FloatingMeta
                        if source.label in ("table", "code")
                        else BaseMeta
                    )()
                )
                each.meta.set_custom_field(*SOURCE_FIELD, source.source)
        if title and caption:
            self._adopt(title, item)
        return item

    def _adopt(self, caption: Any, owner: Any) -> None:
        self.document.body.children.remove(caption.get_ref())
        caption.parent = owner.get_ref()
        owner.children.append(caption.get_ref())

    def _add_text(self, block: Block, place: Any) -> Any:
        document = self.document
        runs = (*block.runs, Run(f" {block.marker}")) if block.label == "formula" and block.marker else block.runs
        is_group = self._style == "groups" and any(run.is_struck or run.safe_link or run.is_formula for run in runs)
        is_group = is_group and block.label in ("text", "list_item", "footnote")
        text = "" if is_group else self._text(runs)
        if block.label == "title":
            return document.add_title(text, prov=place)
        if block.label == "section_header":
            return document.add_heading(text, level=block.level, prov=place)
        if self._style == "markdown":
            text = _BLOCK_START.sub(r"\1\\", text)
        if block.label == "list_item":
            item = self._add_list_item(block, text, place)
            return self._add_group(block, item) if is_group else item
        if is_group:
            return self._add_group(block, None)
        label = DocItemLabel.TEXT if block.label == "formula" else DocItemLabel(block.label)
        if self._style != "markdown" and self._has_no_ticks(block):
            text = f"{'☒' if block.label == 'checkbox_selected' else '☐'} {text}"
            label = DocItemLabel.TEXT
        layer = docling.ContentLayer.FURNITURE if block.label in FURNITURE else None
        return document.add_text(label, text, prov=place, content_layer=layer)

    def _has_no_ticks(self, block: Block) -> bool:
        """Whether a check box goes to a writer that would show its label alone, as docling-core's of HTML does."""
        return block.label.startswith("checkbox") and self._style == "groups" and not self._has_sources

    def _add_list_item(self, block: Block, text: str, place: Any) -> Any:
        is_numbered = bool(re.fullmatch(r"\d+[.)]", block.marker))
        depth = min(block.level, len(self._lists) + 1)
        del self._lists[depth:]
        if len(self._lists) == depth and self._lists[-1][2] != is_numbered:
            self._lists.pop()
        if len(self._lists) < depth:
            parent = self._lists[-1][1] if self._lists else None
            self._lists.append((self.document.add_list_group(parent=parent), None, is_numbered))
        group = self._lists[-1][0]
        if block.marker and not is_numbered:  # Markdown has no lists of letters
            text = f"{self._text((Run(block.marker),))} {text}"
        marker = f"{block.marker[:-1]}." if is_numbered else None
        item = self.document.add_list_item(text, is_numbered, marker, prov=place, parent=group)
        self._lists[-1] = group, item, is_numbered
        return item

    def _add_group(self, block: Block, parent: Any) -> Any:
        group = self.document.add_inline_group(parent=parent)
        for (is_struck, link, is_formula), runs in groupby(
            block.runs, lambda run: (run.is_struck, run.safe_link, run.is_formula)
        ):
            text = plain(tuple(replace(run, is_struck=False, is_formula=False) for run in runs)).strip()
            if not text:
                continue
            item = self.document.add_text(
                DocItemLabel.FORMULA if is_formula else DocItemLabel.TEXT,
                text,
                prov=self._place(block, len(text)),
                parent=group,
                formatting=Formatting(strikethrough=True) if is_struck else None,
                hyperlink=_address(link),
            )
            if self._has_sources:
                item.meta = BaseMeta()
                item.meta.set_custom_field(*SOURCE_FIELD, block.source)
        return parent or group

    def _add_picture(self, block: Block, caption: Any, place: Any) -> Any:
        image = None
        if block.picture and (self._save_figure or self._has_sources):
            self._figures += 1
            name = f"page-{self._sheet.number}-{self._figures}"
            uri = self._save_figure(block.picture, name) if self._save_figure else data_url(block.picture)
            width, height = Image.open(io.BytesIO(block.picture)).size
            image = docling.ImageRef(
                mimetype="image/png", dpi=72, size=docling.Size(width=width, height=height), uri=uri
            )
        item = self.document.add_picture(image=image, caption=caption, prov=place)
        if block.kind and self._has_sources:
            classes = docling.PictureClassificationMetaField(
                predictions=[docling.PictureClassificationPrediction(class_name=block.kind)]
            )
            item.meta = PictureMeta(classification=classes)
        if block.cells:
            self._add(replace(block, label="table"))
        if block.runs:  # the words in a drawing
            self._add(replace(block, label="text"))
        return item

    def _text(self, runs: Text) -> str:
        return markdown_of(runs) if self._style == "markdown" else plain(runs)

    def _cells(self, cells: Iterable[Cell], first_row: int = 0) -> list[Any]:
        return [
            docling.TableCell(
                text=self._text(cell.runs),
                start_row_offset_idx=first_row + cell.row,
                end_row_offset_idx=first_row + cell.row + cell.rows,
                start_col_offset_idx=cell.column,
                end_col_offset_idx=cell.column + cell.columns,
                row_span=cell.rows,
                col_span=cell.columns,
                column_header=cell.is_header,
            )
            for cell in cells
        ]

    def _table(self, block: Block) -> Any:
        rows, columns = block.shape
        return docling.TableData(num_rows=rows, num_cols=columns, table_cells=self._cells(block.cells))

    def _extend_table(self, block: Block) -> None:
        data = self._last_table.data
        data.table_cells += self._cells(block.cells, data.num_rows)
        data.num_rows += block.shape[0]
        self._last_table.prov.append(self._place(block))

    def _extend_text(self, item: Any, block: Block) -> None:
        text = self._text(block.runs)
        start = item.text[:-1] if item.text.endswith("-") else f"{item.text} "
        item.text = item.orig = start + text
        item.prov.append(self._place(block).model_copy(update={"charspan": (len(start), len(item.text))}))

    def _place(self, block: Block, length: int | None = None) -> Any:
        """Boxes are in the page's own units. A block without one, in a file that has no geometry, has no place."""
        if not block.box:
            return None
        left, top, right, bottom = block.box.scaled(*self._sheet.size or (1, 1))
        box = docling.BoundingBox(l=left, t=top, r=right, b=bottom)
        return docling.ProvenanceItem(
            page_no=self._sheet.number, bbox=box, charspan=(0, len(block.text) if length is None else length)
        )


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _address(link: str | None) -> Any:
    from pydantic import AnyUrl, ValidationError

    try:
        return link and AnyUrl(link)
    except ValidationError:
        return None


def _caption_owners(blocks: tuple[Block, ...]) -> dict[int, int]:
    """For the place of each caption, that of the nearer table or figure beside it."""
    owners: dict[int, int] = {}
    for index, caption in enumerate(blocks):
        if caption.label != "caption":
            continue
        places = [at for at in (index + 1, index - 1) if 0 <= at < len(blocks) and at not in owners.values()]
        gaps = {
            at: max(caption.box.gap_down(box), 0) if caption.box and (box := blocks[at].box) else 0
            for at in places
            if blocks[at].label in ("table", "picture")
        }
        if gaps and min(gaps.values()) <= _MOST_CAPTION_GAP:
            owners[index] = min(gaps, key=gaps.__getitem__)
    return owners
