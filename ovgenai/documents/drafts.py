"""Drafts for a page's DocTags: the fixed parts of its tags, and the words of its text layer.

The words are followed by what the model has written, and not by its boxes, which can be far off on a page with wide
margins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, chain, takewhile
from typing import Self

from ovgenai.documents import doctags, layout
from ovgenai.media.text_layer import SOFT_HYPHEN, Word, joined
from ovgenai.runtime.engine.speculative import Guess, Prediction
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

_CERTAIN, _LIKELY, _EVEN = 0.99, 0.8, 0.5
_CELL, _LINE, _BLOCK = "cell", "line", "block"
_LONGEST_WORD = 12
"""In tokens."""


def _segments(words: Sequence[Word]) -> Iterator[tuple[str, str]]:
    """The layer's text between its breaks, each with the kind of break that follows."""
    pending: list[Word] = []
    for block in layout.blocks(words):
        for line in block:
            *others, last = layout.cells(line) if layout.is_table_row(line) else [line]
            for cell, kind in [*((cell, _CELL) for cell in others), (last, _BLOCK if line is block[-1] else _LINE)]:
                pending += cell
                if not pending[-1].text.endswith(SOFT_HYPHEN):
                    yield f" {joined(pending)}", kind
                    pending = []


class _Page:
    """What all the places in one page's answer share."""

    def __init__(self, tokenizer: TextTokenizer, words: Sequence[Word]) -> None:
        self._tokenizer = tokenizer
        tags = {label: [tokenizer.token_id(f"<{end}{label}>") for end in ("", "/")] for label in doctags.ELEMENTS}
        self.labels = {opening: label for label, (opening, _) in tags.items()}
        self.closing = {opening: closing for opening, closing in tags.values() if closing is not None}
        self.cell_tags = {tokenizer.token_id(f"<{name}>") for name in doctags.CELLS} - {None}
        self.newline, self.text_tag, self.cell_tag, self.row_end = self._encode("\n<text><fcel><nl>")[:4]
        *self.box_tokens, self.box_end = self._encode("<loc_1>" * 4)
        self.sides = [place for place, token in enumerate(self.box_tokens) if tokenizer.decode([token]) == "1"]
        segments = list(_segments(words))
        encoded = [ids.tolist() for ids in tokenizer.encode_plain([text for text, _ in segments])]
        self.breaks = dict(zip(accumulate(map(len, encoded)), (kind for _, kind in segments), strict=True))
        self.text = Prediction.of(list(chain.from_iterable(encoded)))
        self.first_word = cache(self._first_word)

    def _encode(self, markup: str) -> list[int]:
        return self._tokenizer.encode(markup, add_special_tokens=False).tolist()

    def _first_word(self, place: int, before: str) -> tuple[tuple[int, ...], int]:
        """The tokens of the word at `place` as it stands after a tag, without its space, and the place after it."""
        decode, tokens = self._tokenizer.decode, self.text.tokens[place : place + _LONGEST_WORD]
        word = [*tokens[:1], *takewhile(lambda token: not decode([token]).startswith(" "), tokens[1:])]
        return tuple(self._tokenizer.encode_plain([before + decode(word).lstrip()])[0].tolist()), place + len(word)


@dataclass(frozen=True)
class PageDraft:
    """A place in a page's DocTags: between two elements, in a box, or in an element's content."""

    page: _Page
    text: Prediction
    opening: int
    """The tag of this element, or of the last one."""
    is_open: bool = False
    box: tuple[int, ...] | None = None
    """The tokens since that tag, until the box is whole."""
    last_box: tuple[int, ...] = ()
    word: tuple[int, ...] = ()
    """What is left of the first word after a tag."""
    word_end: int = 0
    previous: int = -1
    row_tag: int = -1
    """That of the last row's first cell."""

    @classmethod
    def start(cls, tokenizer: TextTokenizer, words: Sequence[Word]) -> Self:
        """A scan has no `words`, and gets the drafts of its tags alone."""
        return cls(page := _Page(tokenizer, words), page.text, page.text_tag, row_tag=page.cell_tag)

    @property
    def _label(self) -> str:
        return self.page.labels[self.opening]

    @property
    def guess(self) -> Guess | None:
        if self.box is not None:
            return self._box_guess(len(self.box))
        if self.word:
            return Guess(self.word[0], ("word", self.previous in self.page.cell_tags), _LIKELY)
        if self.is_open:
            return None if self._label in doctags.NOT_TRANSCRIBED else self._break_guess() or self.text.guess
        if self.previous != self.page.newline:
            return Guess(self.page.newline, "newline", _LIKELY)
        return Guess(self.opening if self._label in doctags.IN_SERIES else self.page.text_tag, "tag", _EVEN)

    def _box_guess(self, place: int) -> Guess | None:
        """Elements of one column share their left and right sides."""
        if place not in self.page.sides:
            return Guess(self.page.box_tokens[place], "fixed", _CERTAIN)
        side = self.page.sides.index(place)
        return Guess(self.last_box[place], ("side", side), _EVEN) if self.last_box and side % 2 == 0 else None

    def _break_guess(self) -> Guess | None:
        page, kind = self.page, self.page.breaks.get(self.text.place)
        if self._label != doctags.TABLE:
            return Guess(page.closing[self.opening], "end", _LIKELY) if kind == _BLOCK else None
        if self.previous in (page.row_end, page.box_end):
            return Guess(self.row_tag, "row", _LIKELY)
        return Guess(page.cell_tag if kind == _CELL else page.row_end, kind == _CELL, _LIKELY) if kind else None

    def after(self, token: int) -> Self:
        page, state = self.page, replace(self, previous=token, word=())
        if token in page.closing:
            return replace(state, opening=token, is_open=True, box=())
        if token in page.closing.values():
            return replace(state, is_open=False, box=None)
        if self.box is not None:
            if len(box := (*self.box, token)) < len(page.box_tokens):
                return replace(state, box=box)
            state = replace(state, box=None, last_box=box)
            has_words = self._label not in (*doctags.NOT_TRANSCRIBED, doctags.TABLE)
            return state._before_word(">") if has_words else replace(state, word=(page.box_end,), word_end=-1)
        if token in page.cell_tags:
            is_first = self.previous == page.row_end
            return replace(state, row_tag=token if is_first else self.row_tag)._before_word("")
        if self.word[:1] == (token,):
            is_done = len(self.word) == 1 and self.word_end >= 0
            return replace(state, word=self.word[1:], text=self.text.at(self.word_end) if is_done else self.text)
        is_text = self.is_open and token != page.row_end and self._label not in doctags.NOT_TRANSCRIBED
        return replace(state, text=self.text.after(token)) if is_text else state

    def _before_word(self, before: str) -> Self:
        word, end = self.page.first_word(self.text.place, before)
        return replace(self, word=word, word_end=end)
