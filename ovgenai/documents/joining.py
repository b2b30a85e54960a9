"""What a page break or a column break has cut in two: tables and paragraphs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ovgenai.documents.blocks import FURNITURE, Block, Cell, Sheet
from ovgenai.documents.layer.lines import NUMBER

_SAME_SIDE = 0.06
"""The most by which a table's sides move from page to page, as a share of the page's width."""


def _body(sheet: Sheet) -> list[Block]:
    return [block for block in sheet.blocks if block.label not in (*FURNITURE, "footnote")]


def open_table(sheet: Sheet) -> Block | None:
    """The table that ends a page, if that is near the page's foot."""
    last = next(reversed(_body(sheet)), None)
    return last if last and last.label == "table" and last.box and last.box.bottom > 0.7 else None


def header_of(table: Block) -> tuple[Cell, ...]:
    rows = 1 + max((cell.row + cell.rows - 1 for cell in table.cells if cell.is_header), default=0)
    return tuple(cell for cell in table.cells if cell.row < min(rows, 4))


def rest_of_table(table: Block, header: tuple[Cell, ...], sheet: Sheet) -> tuple[Block, tuple[Cell, ...]] | None:
    """The table with which a page goes on from `table`, and its cells without any repeated `header`."""
    first = next(iter(_body(sheet)), None)
    if not (first and first.label == "table" and first.box and table.box) or first.shape[1] != table.shape[1]:
        return None
    rows = 1 + max((cell.row for cell in header), default=0)
    is_repeated = first.grid[:rows] == replace(table, cells=header).grid
    if not is_repeated:
        is_aligned = (
            abs(first.box.width - table.box.width) < _SAME_SIDE
            and abs(first.box.left - table.box.left) < 2 * _SAME_SIDE
        )
        pairs = zip(table.grid[-1], first.grid[0], strict=True)
        has_own_header = any(
            NUMBER.fullmatch(above) and any(map(str.isalpha, below)) and not any(map(str.isdigit, below))
            for above, below in pairs
        )
        if not is_aligned or has_own_header:
            return None
    skipped = rows if is_repeated else 0
    return first, tuple(
        replace(cell, row=cell.row - skipped, is_header=False) for cell in first.cells if cell.row >= skipped
    )


def continued(sheets: Iterable[Sheet]) -> Iterator[tuple[Sheet, Block | None, tuple[Cell, ...]]]:
    """Each sheet, with its first table if that goes on from the page before, and then that table's header.

    Such a table is given without its own header, in the sheet too.
    """
    before: Sheet | None = None
    header: tuple[Cell, ...] = ()
    for sheet in sheets:
        table = open_table(before) if before and before.number + 1 == sheet.number else None
        rest = table and rest_of_table(table, header, sheet)
        part = None
        if rest and rest[1]:
            part = replace(rest[0], cells=rest[1])
            sheet = replace(sheet, blocks=tuple(part if block is rest[0] else block for block in sheet.blocks))
        yield sheet, part, header if part else ()
        last = open_table(sheet)
        header = header if last is part else header_of(last) if last else ()
        before = sheet


def goes_on(before: Block, block: Block) -> bool:
    """Whether a paragraph at the top of a column is the rest of the one at the foot of the column before."""
    if not (before.label == block.label == "text" and before.box and block.box and before.source == block.source):
        return False
    is_next_column = block.box.top < before.box.bottom and block.box.left >= before.box.right
    return is_next_column and block.text[:1].islower() and (before.text[-1:].isalnum() or before.text[-1:] in ",-")
