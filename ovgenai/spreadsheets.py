"""Text for a CSV file, which a spreadsheet must neither run nor change."""

import re

_FORMULA = re.compile(r"^(?=[\t\r]|\s*[-=+@＝＋－＠])|(?<=[;\t])(?=\"*[-=+@＝＋－＠])")
"""Matches where a formula would start: in a cell, or in a part of one if the spreadsheet splits at semicolons or tabs.
"""
LOSSY_NUMBER = re.compile(r"0\d+|\d{16,}|\d+e\d+", re.IGNORECASE)
"""Text that would lose its zeros, its last digits or its E as a number."""


def kept_as_text(text: str) -> str:
    """The text with an apostrophe wherever a spreadsheet would run it as a formula, or lose a part of it."""
    return f"'{text}" if LOSSY_NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
