"""A page that a model wrote in Markdown, as DocTags without boxes. Tables may be Markdown's, HTML or DocTags' own."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ovgenai.documents import doctags

_PARSER = MarkdownIt("commonmark").enable("table").disable(["code", "reference", "lheading", "html_block"])
_APART = re.compile(
    r"(?P<code>^```.*?(?:^```|\Z))|\$\$(?P<formula>.+?)\$\$|\\\[(?P<bracketed>.+?)\\\]"
    r"|(?P<html><table\b[^<>]*>\s*<(?:t[rdhb]|caption|col).*?(?:</table>|\Z))|(?P<cells>(?:<(?:fcel|ecel)>[^\n]*?<nl>\s*)+)",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
"""What Markdown's own rules would break up. Code is matched only so that nothing is found inside it."""
_INLINE_FORMULA = re.compile(r"\\\(\s*(.+?)\s*\\\)|(?<![\w\\])\$ ?([^$\n]*?[\\^_][^$\n]*?) ?\$(?!\d)")
"""Between dollar signs it must look like LaTeX, since a page may have two prices in a line."""
_NOT_A_TAG = re.compile(
    r"""<(?!/?(?:table|thead|tbody|tfoot|tr|td|th|caption|colgroup|col|br|b|i|u|strong|em|span|p|div)"""
    r"""(?:\s+[\w-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+))*\s*/?>)""",
    re.IGNORECASE,
)
"""In an HTML table, a `<` that opens none of its structure or styling, as in `<LOD`."""
_MOST_SPAN = 64


def as_doctags(text: str) -> str:
    parts, start = [], 0
    for match in _APART.finditer(text):
        if not match["code"]:
            parts += [*_blocks(SyntaxTreeNode(_PARSER.parse(text[start : match.start()]))), _set_apart(match)]
            start = match.end()
    return "".join(["<doctag>", *parts, *_blocks(SyntaxTreeNode(_PARSER.parse(text[start:]))), "</doctag>"])


def _set_apart(match: re.Match[str]) -> str:
    if match["html"]:
        table = _HtmlTable()
        table.feed(_NOT_A_TAG.sub("&lt;", match[0]))
        table.close()
        caption = doctags.escaped(" ".join(table.caption.split()))
        before = doctags.element("caption", None, caption) if caption else ""
        return before + (doctags.element(doctags.TABLE, None, table.cells()) if table.rows else "")
    if match["cells"]:
        cells = re.split(f"(<(?:nl|{'|'.join(doctags.CELLS)})>)", match[0].strip())
        return doctags.element(
            doctags.TABLE, None, "".join(p if at % 2 else doctags.escaped(p) for at, p in enumerate(cells))
        )
    return doctags.element(doctags.FORMULA, None, doctags.escaped((match["formula"] or match["bracketed"]).strip()))


def _blocks(parent: SyntaxTreeNode) -> Iterator[str]:
    for node in parent.children:
        if node.type == "heading":
            label = "title" if node.tag == "h1" else f"section_header_level_{int(node.tag[1]) - 1}"
            yield doctags.element(label, None, doctags.escaped(_text(node)))
        elif node.type == "paragraph":
            yield _paragraph(_text(node))
        elif node.type == "fence":
            yield doctags.element("code", None, doctags.escaped(node.content.rstrip("\n")))
        elif node.type == "table":
            yield doctags.table(
                None, [[_text(cell) for cell in row.children] for row in node.walk() if row.type == "tr"]
            )
        elif node.type.endswith("_list"):
            kind = "ordered_list" if node.type == "ordered_list" else "unordered_list"
            items = [item for item in node.walk() if item.type == "list_item"]
            texts = [
                " ".join(_text(part) for part in item.children if not part.type.endswith("_list")) for item in items
            ]
            numbered = (f"{item.info}. {text}" if item.info else text for item, text in zip(items, texts, strict=True))
            elements = "".join(doctags.element("list_item", None, doctags.escaped(text)) for text in numbered)
            yield f"<{kind}>{elements}</{kind}>"
        else:
            yield from _blocks(node)


def _text(node: SyntaxTreeNode) -> str:
    return " ".join(each.content for each in node.walk() if each.type in ("inline", "fence"))


def _paragraph(text: str) -> str:
    """Formulas become elements of their own, or the writers would escape their underscores."""
    parts = _INLINE_FORMULA.split(text)
    labels = [doctags.FORMULA if at % 3 else doctags.TEXT for at in range(len(parts))]
    pairs = zip(labels, parts, strict=True)
    elements = "".join(doctags.element(label, None, doctags.escaped(part)) for label, part in pairs if part)
    return f"<inline>{elements}</inline>" if parts[1:] else elements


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

    def cells(self) -> str:
        grid: list[dict[int, str]] = [{} for _ in self.rows]
        for top, row in enumerate(self.rows):
            left = 0
            for text, rows, columns in row:
                while left in grid[top]:
                    left += 1
                for y, line in enumerate(grid[top : top + rows]):
                    line |= {left + x: "<xcel>" if x and y else "<ucel>" if y else "<lcel>" for x in range(columns)}
                grid[top][left] = f"<{'fcel' if top else 'ched'}>{doctags.escaped(' '.join(text.split()))}"
        return "".join("".join(line.get(x, "<ecel>") for x in range(max(line) + 1)) + "<nl>" for line in grid if line)
