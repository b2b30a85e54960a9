"""Rewrites the parts of the docs that stand between marker comments."""

import re
from functools import partial
from pathlib import Path

from benchmarks import report, tables
from benchmarks.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "docs" / "performance.md", ROOT / "docs" / "accuracy.md"]
PARTS = {
    "results": tables.comparisons,
    "headlines": tables.headlines,
    "limits": tables.limits,
    "accuracy": tables.accuracy,
    "decoder-error": partial(tables.own_table, case="decoder-error"),
    "pruning": partial(tables.own_table, case="pruning"),
    "documents": partial(tables.own_table, case="document-facts"),
    "invoices": partial(tables.own_table, case="invoices"),
    "receipts": partial(tables.own_table, case="receipts"),
}
_PART = re.compile(r"(<!-- generated: (\S+) -->).*?(<!-- end -->)", re.DOTALL)


def render(results: Path) -> dict[Path, str]:
    """Results other than the project's own get their pages beside them, and leave the docs alone."""
    cases, is_own = report.load(results), results.resolve() == report.RESULTS.resolve()
    return {
        page if is_own else results.with_name(f"{results.stem}-{page.name}"): _PART.sub(
            lambda part: f"{part[1]}\n{PARTS[part[2]](cases)}\n{part[3]}", page.read_text(encoding="utf-8")
        )
        for page in PAGES
    }


def write(results: Path) -> None:
    for path, text in render(results).items():
        path.write_text(text, encoding="utf-8", newline="\n")
