"""Rewrites the parts of docs/performance.md that stand between marker comments, and its chart."""

import re
from functools import partial
from pathlib import Path

from benchmarks import chart, report, tables
from benchmarks.processes import ROOT

PAGE = ROOT / "docs" / "performance.md"
PARTS = {
    "same-work": partial(tables.targets, less_work=False),
    "less-work": partial(tables.targets, less_work=True),
    "accuracy": tables.accuracy,
    "limits": tables.limits,
    "pruning": partial(tables.own_table, case="pruning"),
    "documents": partial(tables.own_table, case="document-facts"),
    "invoices": partial(tables.own_table, case="invoices"),
    "figures": tables.figures,
    "setup": tables.setup,
}


def render(results: Path) -> dict[Path, str]:
    """Results other than the project's own get their page and chart beside them, and leave the docs alone."""
    cases, text = report.load(results), PAGE.read_text(encoding="utf-8")
    for name, part in PARTS.items():
        before, _, after = re.split(f"(<!-- generated: {name} -->.*?<!-- end -->)", text, flags=re.DOTALL)
        text = f"{before}<!-- generated: {name} -->\n{part(cases)}\n<!-- end -->{after}"
    page = PAGE if results.resolve() == report.RESULTS.resolve() else results.with_suffix(".md")
    picture = page.with_suffix(".svg")
    return {page: text.replace(f"({PAGE.stem}.svg)", f"({picture.name})"), picture: chart.draw(cases)}


def write(results: Path) -> None:
    for path, text in render(results).items():
        path.write_text(text, encoding="utf-8", newline="\n")
