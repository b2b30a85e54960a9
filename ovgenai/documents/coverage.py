"""Compares a page's result with its text layer: a small model can skip a column, or make a number up."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ovgenai.documents import doctags
from ovgenai.media.text_layer import Word, joined

_LEAST_LAYER = 0.2
"""A layer with a smaller share of the result's words is a stamp on a scan, and says nothing about the page."""
_SHINGLE, _MOST_OF_A_LINE = 6, 0.6
_WORD, _NUMBER = re.compile(r"[^\W\d_]+|\d+"), re.compile(r"\d+(?:[.,]\d+)*")


def compare(markup: str, words: Sequence[Word]) -> tuple[float | None, list[str]]:
    """The share of the layer's characters whose words the result has, and the result's numbers that the layer lacks."""
    skipped = _not_transcribed(markup)
    expected = _words(joined(_outside(words, skipped)))
    text = doctags.plain_text(markup)
    if not expected or expected.total() < _LEAST_LAYER * (written := _words(text)).total():
        return None, []
    for each in skipped:
        markup = markup[: each.start] + " " * (each.end - each.start) + markup[each.end :]
    known = set(_NUMBER.findall(_normalised(joined(words))))
    numbers = dict.fromkeys(_NUMBER.findall(_normalised(doctags.plain_text(markup))))
    return _characters(expected & written) / _characters(expected), [each for each in numbers if each not in known]


def missing(markup: str, lines: Sequence[Sequence[Word]]) -> list[Word]:
    """The words of the lines that the result lacks. Each stretch of the result counts for one line."""
    text, found = "".join(_WORD.findall(_normalised(doctags.plain_text(markup)))), list[Word]()
    written, skipped = _shingles(text), _not_transcribed(markup)
    for line in lines:
        letters = "".join(_WORD.findall(_normalised(joined(_outside(line, skipped)))))
        expected = _shingles(letters)
        if (expected & written).total() >= _MOST_OF_A_LINE * expected.total() and (expected or letters in text):
            written -= expected
        else:
            found += line
    return found


def _not_transcribed(markup: str) -> list[doctags.Element]:
    return [each for each in doctags.elements(markup) if each.label in doctags.NOT_TRANSCRIBED]


def _outside(words: Sequence[Word], elements: list[doctags.Element]) -> list[Word]:
    return [word for word in words if not any(each.box and each.box.holds(word.box) for each in elements)]


def _shingles(letters: str) -> Counter[str]:
    return Counter(letters[start : start + _SHINGLE] for start in range(len(letters) - _SHINGLE + 1))


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words(text: str) -> Counter[str]:
    """A word that a line's end broke counts whole, however the hyphen was written."""
    return Counter(_WORD.findall(re.sub(r"(?<=[^\W\d])-\s*", "", _normalised(text))))


def _characters(words: Counter[str]) -> int:
    return sum(len(word) * count for word, count in words.items())
