"""Splits a text into parts that the model can take, and puts their translations in their places."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ovgenai.runtime.tasks.translation.vocabulary import Vocabulary
from ovgenai.runtime.text.sentences import fitted, sentences

_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")


@dataclass(frozen=True, eq=False)
class Part:
    ids: list[int]
    """With its tag and the end token. Empty where there is nothing to translate."""
    after: str
    """The white space that follows it."""
    continues: bool = False
    """Whether its line goes on."""
    text: str = ""
    tag: int | None = None


@dataclass(frozen=True)
class Splitter:
    vocabulary: Vocabulary
    positions: int
    language: str | None
    """Of the text. With None, lines are not split by sentence."""

    def split(self, text: str, tag: int | None) -> Iterator[Part]:
        """A tag at the start of a line holds until the next one."""
        for line in text.splitlines(keepends=True):
            indent, body = line[: len(line) - len(line.lstrip())], line.strip()
            typed, rest = self.vocabulary.take_tag(body)
            tag = tag if typed is None else typed
            yield Part([], indent)
            for sentence in sentences(rest, self.language) if self.language else [rest]:
                yield from self._fitted(sentence, tag, self.positions)
            yield Part([], line[len(indent) + len(body) :])

    def divided(self, part: Part) -> Iterator[Part]:
        """Two or more shorter parts in its place."""
        return self._fitted(part.text, part.tag, len(part.ids) - 1)

    def _fitted(self, sentence: str, tag: int | None, positions: int) -> Iterator[Part]:
        opening = [] if tag is None else [tag]
        for text, ids in fitted(sentence, self.vocabulary.encode, positions - len(opening) - 1):
            yield Part(ids and [*opening, *ids, self.vocabulary.end], text[len(text.rstrip()) :], True, text, tag)


def rejoined(parts: Sequence[Part], translations: Sequence[str]) -> str:
    """Chinese and Japanese put no space between sentences, so the translation decides on that."""
    pieces: list[str] = []
    gap: str | None = None  # after the last words of this line
    for part, text in zip(parts, translations, strict=True):
        if not part.continues:
            pieces.append(part.after)
            gap = None
        elif text:
            if gap is not None:
                is_unspaced = _UNSPACED.search(pieces[-1].rstrip("”’")[-1:])
                pieces.append(gap if "\t" in gap else "" if is_unspaced else gap.replace("\u3000", " ") or " ")
            pieces.append(text)
            gap = part.after
    return "".join(pieces)
