"""Checks a page's Markdown against facts in the form of olmOCR-bench. Formulas are compared as text."""

import re
import unicodedata
from typing import Any

_PLAIN = str.maketrans("‘’‚“”„–—−‑", "'''\"\"\"----")


def _normalised(text: str) -> str:
    text = re.sub(r"\*\*|__|</?[bi]>", "", text.replace("<br>", " ").replace("&amp;", "&"))
    text = re.sub(r"(?<![\w\\])([*_])(\S.*?)\1(?!\w)", r"\2", text)
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(_PLAIN)


def _ends(wanted: str, text: str, edits: int) -> list[int]:
    """Where a stretch of `text` ends that is within so many edits of `wanted`."""
    if not edits:
        return [match.end() for match in re.finditer(re.escape(wanted), text)]
    column, found = list(range(len(wanted) + 1)), []
    for place, letter in enumerate(text, 1):
        before, column = column, [0]
        for index, other in enumerate(wanted):
            column.append(min(before[index] + (letter != other), before[index + 1] + 1, column[index] + 1))
        found += [place] if column[-1] <= edits else []
    return found


def _is_present(fact: dict[str, Any], markdown: str) -> bool:
    wanted, text = _normalised(fact["text"]), _normalised(markdown)
    if not fact.get("case_sensitive", True):
        wanted, text = wanted.lower(), text.lower()
    return bool(_ends(wanted, text[: fact.get("first_n")][-fact.get("last_n", 0) :], fact.get("max_diffs", 0)))


def _is_in_order(fact: dict[str, Any], markdown: str) -> bool:
    text, edits = _normalised(markdown), fact.get("max_diffs", 0)
    before, after = (_ends(_normalised(fact[side]), text, edits) for side in ("before", "after"))
    return bool(before and after) and before[0] < after[-1]


def _is_in_table(fact: dict[str, Any], markdown: str) -> bool:
    for table in re.findall(r"(?:^\|.*\|\n?)+", markdown, re.MULTILINE):
        lines = [line for line in table.splitlines() if not re.fullmatch(r"[|: -]*-[|: -]*", line)]
        rows = [[_normalised(cell) for cell in line.split("|")[1:-1]] for line in lines]
        for down, row in enumerate(rows):
            for across in (index for index, cell in enumerate(row) if cell == fact["cell"]):
                column = [each[across] if across < len(each) else "" for each in rows]
                near = {"up": column[:down][-1:], "down": column[down + 1 :][:1], "top_heading": column[:down]}
                near |= {"left": row[:across][-1:], "right": row[across + 1 :][:1], "left_heading": row[:across]}
                if all(fact[relation] in cells for relation, cells in near.items() if relation in fact):
                    return True
    return False


def _has_formula(fact: dict[str, Any], markdown: str) -> bool:
    def bare(formula: str) -> str:
        return re.sub(r"\\mathbf|\\[,;! ]|[\s{}]", "", formula)

    return any(bare(fact["math"]) in bare(formula) for formula in re.findall(r"\$\$?([^$]+)\$", markdown))


def holds(fact: dict[str, Any], markdown: str) -> bool:
    markdown = re.sub(r"<!--.*?-->|\[Page \d+: [^]]*\]", "", markdown)  # placeholders, and ovgenai's own notes
    if fact["type"] == "baseline":
        return sum(letter.isalnum() for letter in markdown) <= fact["max_length"]
    if fact["type"] == "absent":
        return not _is_present(fact, markdown)
    checks = {"present": _is_present, "order": _is_in_order, "table": _is_in_table, "math": _has_formula}
    return checks[fact["type"]](fact, markdown)
