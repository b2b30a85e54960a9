"""A page that a model wrote in Markdown, as blocks without boxes. Tables may be Markdown's, HTML or DocTags' own."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ovgenai.documents import doctags
from ovgenai.documents.blocks import Block, Cell, as_text

_PARSER = MarkdownIt("commonmark").enable("table").disable(["code", "reference", "lheading", "html_block"])
_APART = re.compile(
    r"(?P<code>^```.*?(?:^```|\Z))|\$\$(?P<formula>.+?)\$\$|\\\[(?P<bracketed>.+?)\\\]"
    r"|(?P<html><table\b[^<>]*>\s*<(?:t[rdhb]|caption|col).*?(?:</table>|\Z))|(?P<cells>(?:<(?:fcel|ecel)>[^\n]*?<nl>\s*)+)",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
"""What Markdown's own rules would break up. Code is matched only so that nothing is found inside it."""
_NOT_A_TAG = re.compile(
    r"""<(?!/?(?:table|thead|tbody|tfoot|tr|td|th|caption|colgroup|col|br|b|i|u|strong|em|span|p|div)"""
    r"""(?:\s+[\w-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+))*\s*/?>)""",
    re.IGNORECASE,
)
"""In an HTML table, a `<` that opens none of its structure or styling, as in `<LOD`."""
_MOST_SPAN = 64


def read(text: str) -> list[Block]:
    blocks: list[Block] = []
    start = 0
    for match in _APART.finditer(text):
        if not match["code"]:
            blocks += [*_blocks(SyntaxTreeNode(_PARSER.parse(text[start : match.start()]))), *_set_apart(match)]
            start = match.end()
    return [*blocks, *_blocks(SyntaxTreeNode(_PARSER.parse(text[start:])))]


def _set_apart(match: re.Match[str]) -> Iterator[Block]:
    if match["html"]:
        table = _HtmlTable()
        table.feed(_NOT_A_TAG.sub("&lt;", match[0]))
        table.close()
        if caption := " ".join(table.caption.split()):
            yield Block("caption", None, "model", doctags.styled(caption))
        cells = table.cells()
    elif match["cells"]:
        parts = re.split(f"(<(?:nl|{'|'.join(doctags.CELLS)})>)", match[0].strip())
        cells = doctags.read_cells("".join(part if at % 2 else doctags.escaped(part) for at, part in enumerate(parts)))
    else:
        yield Block("formula", None, "model", as_text((match["formula"] or match["bracketed"]).strip()))
        return
    if cells:
        yield Block("table", None, "model", cells=cells)


def _blocks(parent: SyntaxTreeNode, depth: int = 0) -> Iterator[Block]:
    for node in parent.children:
        if node.type == "heading":
            level = int(node.tag[1]) - 1
            yield Block(
                "section_header" if level else "title", None, "model", doctags.styled(_text(node)), level=max(level, 1)
            )
        elif node.type == "paragraph":
            yield Block("text", None, "model", doctags.styled(_text(node)))
        elif node.type == "fence":
            yield Block("code", None, "model", as_text(node.content.rstrip("\n")), kind=node.info.strip())
        elif node.type == "table":
            rows = enumerate(row for row in node.walk() if row.type == "tr")
            cells = (
                Cell(doctags.styled(_text(cell)), down, across, is_header=not down)
                for down, row in rows
                for across, cell in enumerate(row.children)
            )
            yield Block("table", None, "model", cells=tuple(cells))
        elif node.type == "list_item":
            text = " ".join(_text(part) for part in node.children if not part.type.endswith("_list"))
            yield Block(
                "list_item",
                None,
                "model",
                doctags.styled(text),
                level=depth,
                marker=f"{node.info}." if node.info else "",
            )
            for inner in (part for part in node.children if part.type.endswith("_list")):
                yield from _blocks(inner, depth + 1)
        else:
            yield from _blocks(node, depth + node.type.endswith("_list"))


def _text(node: SyntaxTreeNode) -> str:
    return " ".join(each.content for each in node.walk() if each.type in ("inline", "fence"))


class _HtmlTable(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[list]] = []
        """Each cell is its text and how many rows and columns it spans."""
        self.caption = ""

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        if tag == "tr" or (tag in ("td", "th") and not self.rows):
            self.rows.append([])
        if tag in ("td", "th"):
            spans = (dict(attributes).get(name) or "" for name in ("rowspan", "colspan"))
            self.rows[-1].append(
                ["", *(min(max(int(span[:3]), 1), _MOST_SPAN) if span.isdecimal() else 1 for span in spans)]
            )
        elif tag == "br":
            self.handle_data(" ")

    def handle_data(self, data: str) -> None:
        if self.rows and self.rows[-1]:
            self.rows[-1][-1][0] += data
        else:
            self.caption += data

    def cells(self) -> tuple[Cell, ...]:
        taken: set[tuple[int, int]] = set()
        cells = []
        for top, row in enumerate(self.rows):
            left = 0
            for text, most_rows, columns in row:
                while (top, left) in taken:
                    left += 1
                rows = min(most_rows, len(self.rows) - top)
                taken |= {(top + down, left + across) for down in range(rows) for across in range(columns)}
                cells.append(Cell(doctags.styled(" ".join(text.split())), top, left, rows, columns, not top))
        return tuple(cells)
