"""Passages for retrieval, by docling-core's chunker. Each lies on one page, and says where."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from ovgenai.documents import joining
from ovgenai.documents.blocks import HEADINGS, Block, Sheet
from ovgenai.errors import InputError, check_count

CHUNK_TOKENS = 512
_LEAST_TOKENS = 16


class ChunkBox(TypedDict):
    page: int
    box: list[float]
    """The left, top, right and bottom, in shares of the page."""


class Chunk(TypedDict):
    text: str
    """With its headings in front, as it is to be embedded."""
    file: str
    pages: list[int]
    headings: list[str]
    boxes: list[ChunkBox]


@dataclass(frozen=True)
class Chunking:
    max_tokens: int = CHUNK_TOKENS
    count_tokens: Callable[[str], int] | None = None

    def __post_init__(self) -> None:
        check_count("The limit of a chunk's tokens", self.max_tokens, _LEAST_TOKENS)


def chunks_of(sheets: Iterable[Sheet], file: str, chunking: Chunking) -> Iterator[Chunk]:
    """A page's chunks have the headings of the pages before it, and the header of a table that began there."""
    from ovgenai.documents.docling import Assembler

    chunker = _chunker(chunking)
    open_headings: list[Block] = []
    for sheet, rest, header in joining.continued(sheets):
        blocks = [_under(header, block) if block is rest else block for block in sheet.blocks]
        assembler = Assembler(file, "plain")
        assembler.add(replace(sheet, blocks=(*open_headings, *blocks)))
        carried = {item.self_ref for item in assembler.document.texts[: len(open_headings)]}
        width, height = sheet.size or (1, 1)
        for chunk in chunker.chunk(assembler.document):
            items = [item for item in chunk.meta.doc_items if item.self_ref not in carried]
            shares = [place.bbox.as_tuple() for item in items for place in item.prov]
            boxes = [
                [round(side / length, 4) for side, length in zip(box, (width, height) * 2, strict=True)]
                for box in shares
            ]
            if items:
                yield {
                    "text": chunker.contextualize(chunk).strip(),
                    "file": file,
                    "pages": [sheet.number],
                    "headings": chunk.meta.headings or [],
                    "boxes": [{"page": sheet.number, "box": box} for box in boxes],
                }
        for heading in (block for block in blocks if block.label in HEADINGS):
            open_headings = [
                *(each for each in open_headings if _depth(each) < _depth(heading)),
                replace(heading, box=None),
            ]


def _depth(heading: Block) -> int:
    return 0 if heading.label == "title" else heading.level


def _under(header: tuple[Any, ...], table: Block) -> Block:
    rows = replace(table, cells=header).shape[0]
    return replace(table, cells=(*header, *(replace(cell, row=cell.row + rows) for cell in table.cells)))


def _chunker(chunking: Chunking) -> Any:
    from docling_core.transforms.chunker.hybrid_chunker import HybridChunker
    from docling_core.transforms.chunker.tokenizer.base import BaseTokenizer

    if chunking.count_tokens is None:
        raise InputError("Chunks need a tokenizer. Give count_tokens.")
    count = chunking.count_tokens

    class Counter(BaseTokenizer):  # type: ignore[misc]
        def count_tokens(self, text: str) -> int:
            return count(text)

        def get_max_tokens(self) -> int:
            return chunking.max_tokens

        def get_tokenizer(self) -> Any:
            return count

    return HybridChunker(tokenizer=Counter(), always_emit_headings=True, repeat_table_header=False)
