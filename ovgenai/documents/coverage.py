"""Compares a page's result with its text layer: a small model can skip a column, or make a number up."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ovgenai.documents.blocks import Block
from ovgenai.media.text_layer import Word, joined

_LEAST_LAYER = 0.2
"""A layer with a smaller share of the result's words is a stamp on a scan, and says nothing about the page."""
_NOT_TRANSCRIBED = ("picture", "formula")
_SHINGLE, _MOST_OF_A_LINE = 6, 0.6
_WORD, _NUMBER = re.compile(r"[^\W\d_]+|\d+"), re.compile(r"\d+(?:[.,]\d+)*")


def compare(blocks: Sequence[Block], words: Sequence[Word]) -> tuple[float | None, list[str]]:
    """The share of the layer's characters whose words the result has, and the result's numbers that the layer lacks."""
    expected = _words(joined(_outside(words, blocks)))
    written = _words(all_text(blocks))
    if not expected or expected.total() < _LEAST_LAYER * written.total():
        return None, []
    known = set(_NUMBER.findall(_normalised(joined(words))))
    transcribed = [block for block in blocks if block.label not in _NOT_TRANSCRIBED]
    numbers = dict.fromkeys(_NUMBER.findall(_normalised(all_text(transcribed))))
    return _characters(expected & written) / _characters(expected), [each for each in numbers if each not in known]


def all_text(blocks: Sequence[Block]) -> str:
    return " ".join(
        text for block in blocks for text in (block.marker, block.text, *(cell.text for cell in block.cells))
    )


def missing(blocks: Sequence[Block], lines: Sequence[Sequence[Word]]) -> list[Word]:
    """The words of the lines that the result lacks. Each stretch of the result counts for one line."""
    text = "".join(_WORD.findall(_normalised(all_text(blocks))))
    written = _shingles(text)
    found: list[Word] = []
    for line in lines:
        letters = "".join(_WORD.findall(_normalised(joined(_outside(line, blocks)))))
        expected = _shingles(letters)
        if (expected & written).total() >= _MOST_OF_A_LINE * expected.total() and (expected or letters in text):
            written -= expected
        else:
            found += line
    return found


def _outside(words: Sequence[Word], blocks: Sequence[Block]) -> list[Word]:
    boxes = [block.box for block in blocks if block.box and block.label in _NOT_TRANSCRIBED]
    return [word for word in words if not any(box.holds(word.box) for box in boxes)]


def _shingles(letters: str) -> Counter[str]:
    return Counter(letters[start : start + _SHINGLE] for start in range(len(letters) - _SHINGLE + 1))


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words(text: str) -> Counter[str]:
    """A word that a line's end broke counts whole, however the hyphen was written."""
    return Counter(_WORD.findall(re.sub(r"(?<=[^\W\d])-\s*", "", _normalised(text))))


def _characters(words: Counter[str]) -> int:
    return sum(len(word) * count for word, count in words.items())
