"""Words into lines, lines into spans, and either into styled text. Lengths are in points, or in ems of the type."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Literal

from ovgenai.documents.blocks import Run, Text, merged
from ovgenai.media.text_layer import RIGHT_TO_LEFT, SOFT_HYPHEN, Glyph, PageBox, Word

BULLET = re.compile(r"[•◦▪▫■●○‣⁃∙·➢➤►▶✓✔❖◆◇*\x01-\x1f\x7f-\x9f\ue000-\uf8ff]|[-–—]")
NUMBERING = re.compile(r"\(?(?:\d{1,3}|[a-z]|[ivx]{1,5})[.)]|\[\d{1,3}\]|[①-⑳]")
NUMBER = re.compile(r"[(<>≤≥~≈]?\s*[-+−–±]?\s*[$€£¥₹]?\s*[-−(]?\d[\d.,'’ ]*\)?\s*(?:[%€$£¥]|[kKMx×])?\)?\**")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CURRENCY = re.compile("[$€£¥₹]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3001-\u30ff\u3400-\u9fff\uff01-\uff60]{2}")
"""Letters of scripts that put no space where a line ends."""
_SUFFIX = re.compile(r"(?:\w{0,2}[ts]ion|ment|ness|\w?ing|\w?[ai]ble|\w?[ae]nce|tive|ture|\w?ity|\w?ally)s?\W*")
_WORD_GAP = 0.7
_FIXED_PITCH_GAP = 1.0
_JUSTIFIED_GAP = 2.5
_SCRIPT_SIZE = 0.9


class Line:
    """Words on one baseline, from left to right. A span is a line that has no wide gap."""

    def __init__(self, words: Iterable[Word]) -> None:
        self.words = sorted(words, key=lambda word: word.box.left)
        self.box = PageBox.around(word.box for word in self.words)
        sizes = Counter[float]()
        for word in self.words:
            sizes[word.style.size] += len(word.text)
        self.size = max(sizes, key=lambda size: sizes[size] * size**2)
        self.baseline = next(word.style.baseline for word in self.words if word.style.size == self.size)
        self.order = min(word.order for word in self.words)

    @cached_property
    def text(self) -> str:
        return " ".join(word.text for word in self.reading).replace(SOFT_HYPHEN, "-")

    @cached_property
    def is_right_to_left(self) -> bool:
        letters = [word.text for word in self.words if any(map(str.isalpha, word.text))]
        return 2 * sum(bool(RIGHT_TO_LEFT.search(text)) for text in letters) >= max(len(letters), 1)

    @cached_property
    def reading(self) -> list[Word]:
        """Its words in reading order."""
        if not any(RIGHT_TO_LEFT.search(word.text) for word in self.words):
            return self.words
        words = self.words[::-1] if self.is_right_to_left else self.words

        def runs_against(word: Word) -> bool:
            return any(map(str.isalpha, word.text)) and bool(RIGHT_TO_LEFT.search(word.text)) != self.is_right_to_left

        groups = [(is_against, list(group)) for is_against, group in groupby(words, runs_against)]
        return [word for is_against, group in groups for word in (group[::-1] if is_against else group)]

    @cached_property
    def is_bold(self) -> bool:
        return all(word.style.is_bold for word in self.words if any(map(str.isalnum, word.text))) and any(
            word.style.is_bold for word in self.words
        )

    @cached_property
    def is_fixed_pitch(self) -> bool:
        first, *others = self.words
        return first.style.is_fixed_pitch and all(word.style.is_fixed_pitch for word in others if word.text.isascii())

    @property
    def is_number(self) -> bool:
        return bool(NUMBER.fullmatch(self.text))

    def script_of(self, glyph: Glyph) -> Literal["super", "sub"] | None:
        if glyph.style.size > _SCRIPT_SIZE * self.size or glyph.style.angle:
            return None
        rise = (self.baseline - glyph.style.baseline) / self.size
        return "super" if rise > 0.2 else "sub" if rise < -0.08 else None


def words_of(lines: Iterable[Line]) -> list[Word]:
    return [word for line in lines for word in line.words]


def box_of(items: Iterable[Line | Word]) -> PageBox:
    return PageBox.around(item.box for item in items)


def lines_of(words: Iterable[Word]) -> list[Line]:
    """The lines from top to bottom. A superscript or a subscript joins the line of the word beside it."""
    groups: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.style.baseline):
        first = groups[-1][0].style if groups else None
        if first and word.style.baseline - first.baseline <= 0.3 * min(word.style.size, first.size):
            groups[-1].append(word)
        else:
            groups.append([word])
    for pair in pairwise(groups):
        for own, other in (pair, pair[::-1]):
            largest = max((word.style.size for word in other), default=0)
            if own and other and abs(own[0].style.baseline - other[0].style.baseline) < 0.8 * largest:
                _move_scripts(own, other, largest)
    return [Line(group) for group in groups if group]


def _move_scripts(own: list[Word], other: list[Word], size: float) -> None:
    small = [word for word in own if 0.4 * size < word.style.size < _SCRIPT_SIZE * size]
    for word in sorted(small, key=lambda word: word.box.left):
        if any(-0.3 * size < word.box.gap_across(each.box) < 0.5 * size for each in other):
            own.remove(word)
            other.append(word)


def spans_of(lines: Sequence[Line]) -> list[list[Line]]:
    """Each line's spans. A gap in justified text is none, since the lines beside it have words there."""
    found = []
    for index, line in enumerate(lines):
        near = [
            other
            for other in lines[max(index - 3, 0) : index + 4]
            if other is not line and 0.8 * line.size < abs(other.baseline - line.baseline) < 1.8 * line.size
        ]
        groups = [line.words[:1]]
        gaps = [after.box.left - before.box.right for before, after in pairwise(line.words)]
        for place, word in enumerate(line.words[1:]):
            beside = max(
                [*gaps[max(place - 1, 0) : place], *gaps[place + 1 : place + 2]],
                key=lambda gap: -abs(gap - gaps[place]),
                default=0,
            )
            is_even = gaps[place] < 1.6 * beside or line.words[place].text[-1] in ".,;:?!"
            if _is_apart(groups[-1], word, near, line.baseline, is_even):
                groups.append([])
            groups[-1].append(word)
        found.append([line] if len(groups) == 1 else [Line(group) for group in groups])
    return found


def _is_apart(span: list[Word], word: Word, near: list[Line], baseline: float, is_even: bool) -> bool:
    """`is_even` says that the gap before the word is like the line's others, as it is in justified text."""
    before = span[-1]
    size = min(before.style.size, word.style.size)
    gap = (word.box.left - before.box.right) / size
    if gap < (_FIXED_PITCH_GAP if before.style.is_fixed_pitch else _WORD_GAP):
        return False
    if len(span) == 1 and _CURRENCY.fullmatch(before.text) and NUMBER.fullmatch(word.text):
        return False
    is_marker = BULLET.fullmatch(before.text) or NUMBERING.fullmatch(before.text)
    if len(span) == 1 and is_marker and gap < _JUSTIFIED_GAP and not NUMBER.fullmatch(word.text):
        return before.text in "-–—" and gap > 1.5
    if gap > _JUSTIFIED_GAP or not is_even or (NUMBER.fullmatch(before.text) and NUMBER.fullmatch(word.text)):
        return True
    sides = [[line for line in near if (line.baseline < baseline) == is_above] for is_above in (True, False)]
    clear = [_widest_clearing(words_of(side), before.box.right, word.box.left, 3 * size) for side in sides]
    return max((width for width in clear if width is not None), default=gap * size / 2) > _WORD_GAP * size


def _widest_clearing(words: list[Word], left: float, right: float, reach: float) -> float | None:
    """The widest stretch from `left` to `right` under which no word lies, if words lie on both its sides."""
    if not (any(word.box.left < left for word in words) and any(word.box.right > right for word in words)) or not any(
        word.box.left < right + reach and word.box.right > left - reach for word in words
    ):
        return None
    widest = 0.0
    for word in sorted(words, key=lambda word: word.box.left):
        if word.box.right > left and word.box.left < right:
            widest = max(widest, word.box.left - left)
            left = word.box.right
    return max(widest, right - left)


def text_of(lines: Sequence[Line], *, has_emphasis: bool = True) -> Text:
    """The styled text of lines. A word that a line's end divides is whole again."""
    runs: list[Run] = []
    before = None
    ends = [line.box.right for line in lines[:-1]]
    is_ragged = bool(ends) and max(ends) - min(ends) > 0.3 * lines[0].size
    for line in lines:
        for word in line.reading:
            own = _runs(word, line, has_emphasis)
            if before and runs and own:
                separator = _separator(before, word, starts_line=word is line.reading[0], is_ragged=is_ragged)
                runs.append(_between(runs[-1], own[0], separator))
            runs += own
            before = word
    if before and runs and before.text.endswith(SOFT_HYPHEN):
        runs.append(replace(runs[-1], text="-"))
    return merged(runs)


def _runs(word: Word, line: Line, has_emphasis: bool) -> list[Run]:
    def style(glyph: Glyph) -> tuple:
        emphasis = (has_emphasis and glyph.style.is_bold, has_emphasis and glyph.style.is_italic)
        return line.script_of(glyph), *emphasis, glyph.is_struck, False, glyph.link

    glyphs = word.glyphs[:-1] if word.text.endswith(SOFT_HYPHEN) else word.glyphs
    return [
        Run(_CONTROL.sub("\ufffd", "".join(glyph.text for glyph in group)), *key)
        for key, group in groupby(glyphs, style)
    ]


def _separator(before: Word, word: Word, *, starts_line: bool, is_ragged: bool) -> str:
    if before.text.endswith(SOFT_HYPHEN):
        return "-" if _is_compound(before.text[:-1], word.text, is_ragged) else ""
    if starts_line and before.text[1:].endswith("-"):
        return ""
    if starts_line:
        return "" if _UNSPACED.match(before.text[-1:] + word.text[:1]) else " "
    is_typed_apart = before.box.gap_across(word.box) > 0.08 * min(before.style.size, word.style.size)
    return " " if is_typed_apart or word.order == before.order + 1 else ""


def _is_compound(start: str, end: str, is_ragged: bool) -> bool:
    """Whether the hyphen at a line's end is the word's own. Programs that leave lines ragged seldom divide words."""
    if "-" in start + end or not start[-1:].isalpha() or end[:1].islower() != start[-1:].islower():
        return True
    return is_ragged and min(len(start), len(end)) >= 4 and not _SUFFIX.fullmatch(end)


def _between(before: Run, after: Run, text: str) -> Run:
    """A separator, in the styles that its neighbours share."""
    return Run(
        text,
        is_bold=before.is_bold and after.is_bold,
        is_italic=before.is_italic and after.is_italic,
        is_struck=before.is_struck and after.is_struck,
        link=before.link if before.link == after.link else None,
    )
