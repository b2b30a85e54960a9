"""Finds displayed formulas, whose words a text layer has but whose structure it lacks."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from ovgenai.documents.layer.lines import Line, box_of, words_of
from ovgenai.media.text_layer import PageBox, Word

EQUATION_NUMBER = re.compile(r"\((?:[A-Z]\.?)?\d{1,3}(?:\.\d{1,3})*[a-z]?\)")
_MATH_FONT = re.compile(r"CMMI|CMSY|CMEX|MS[AB]M|Math|STIX|KaTeX|MTMI|MTSY|MT-?Extra|[tp]x(?:mi|sy|ex)|Euclid", re.I)
_FUNCTION = re.compile(
    "(?:arc)?(?:sin|cos|tan|cot)h?|log|exp|lim|max|min|arg|sup|inf|det|mod|dim|gcd|softmax|for|and|where"
)
_OPERATOR = re.compile("[=<>≤≥≠≈≡∼≃∝∈⊂⊆→⇒⇔∫∮∑∏√∂∇]")
_ORDINARY_WORD = re.compile(r"[^\W\d_]{3,}|[\u3040-\u9fff\uac00-\ud7af]+")


def _is_variable(word: Word) -> bool:
    glyphs = [glyph for glyph in word.glyphs if glyph.text.isalpha()]
    is_greek_or_math = any("\u0370" <= glyph.text <= "\u03ff" or glyph.text >= "\U0001d400" for glyph in glyphs)
    is_slanted = any(glyph.style.is_italic or _MATH_FONT.search(glyph.style.font) for glyph in glyphs)
    return (is_greek_or_math or is_slanted) and not _prose_letters(word)


def _prose_letters(word: Word) -> int:
    """The letters of a word that are language, not mathematics."""
    text = "".join(
        " "
        if _MATH_FONT.search(glyph.style.font) or glyph.style.size < word.style.size or glyph.text >= "\U0001d400"
        else glyph.text
        for glyph in word.glyphs
    )
    return sum(len(found) for found in _ORDINARY_WORD.findall(text) if not _FUNCTION.fullmatch(found))


def _prose_share(words: Sequence[Word]) -> float:
    return sum(map(_prose_letters, words)) / sum(len(word.text) for word in words)


def _has_sign(word: Word) -> bool:
    is_large_sign = any(
        "EX" in glyph.style.font.upper() and _MATH_FONT.search(glyph.style.font) for glyph in word.glyphs
    )
    return bool(_OPERATOR.search(word.text)) or is_large_sign


def _wide_gaps(line: Line) -> int:
    pairs = zip(line.words, line.words[1:], strict=False)
    return sum(after.box.left - before.box.right > 1.8 * line.size for before, after in pairs)


def _is_formula(line: Line, column: PageBox) -> bool:
    if not any(map(_has_sign, line.words)) or line.is_fixed_pitch or _wide_gaps(line) > 2:
        return False
    is_set_apart = line.box.left - column.left > 2.5 * line.size
    is_centred = is_set_apart and (
        abs(line.box.centre[0] - column.centre[0]) < line.size or bool(EQUATION_NUMBER.fullmatch(line.words[-1].text))
    )
    return _prose_share(line.words) <= (0.6 if is_centred else 0.25 if is_set_apart else 0.1)


def _is_part(line: Line, formula: PageBox, column: PageBox) -> bool:
    """Whether a line is a formula's numerator, limit or number."""
    if len(line.words) == 1 and EQUATION_NUMBER.fullmatch(line.text):
        return formula.gap_down(line.box) < 0
    gap = formula.gap_down(line.box) / line.size
    starts_with_column = line.box.left - column.left < line.size < formula.left - column.left
    is_short = line.box.width < 1.2 * formula.width
    if starts_with_column and _prose_share(line.words):
        return False
    return (gap < -0.15 and is_short) or (gap < 0.3 and _prose_share(line.words) <= 0.25 and _wide_gaps(line) <= 3)


def formulas(lines: Sequence[Line], column: PageBox) -> Iterator[range]:
    """The places of each formula's lines, among the lines of one column."""
    free = 0
    for index, line in enumerate(lines):
        if index < free or not _is_formula(line, column):
            continue
        start = index
        stop = index + 1
        while start > free and _is_part(lines[start - 1], box_of(lines[start:stop]), column):
            start -= 1
        while stop < len(lines) and stop - start < 24 and _is_part(lines[stop], box_of(lines[start:stop]), column):
            stop += 1
        is_in_paragraph = start > 0 and _runs_into(lines[start - 1], lines[start], column)
        words = words_of(lines[start:stop])
        has_symbols = any(
            unicodedata.category(each) == "Sm" and not each.isascii() for word in words for each in word.text
        )
        if not is_in_paragraph and (
            any(map(_is_variable, words))
            or (has_symbols and not _wide_gaps(line) and (stop - start > 1 or "=" in line.text))
        ):
            free = stop
            yield range(start, stop)


def _runs_into(before: Line, line: Line, column: PageBox) -> bool:
    """Whether a line only carries on the inline mathematics of a paragraph."""
    is_flush = line.box.left - before.box.left < 0.5 * line.size
    is_full = column.right - before.box.right < 2 * line.size
    return is_flush and is_full and line.box.top - before.box.bottom < 0.5 * line.size
