"""Splits a text into parts that the model can take, and puts their translations in their places."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ovgenai.errors import InputError
from ovgenai.runtime.translation.vocabulary import Vocabulary

_BREAKS = (r"[.!?…]['\"”’»)]*\s+|[。！？]", r"[,;:–—،؛]\s+|[，、；：]", r"\s+")
"""Where to split a sentence that is too long, the best first."""
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")
_THREE_LETTERS = (
    "ara:ar bul:bg cat:ca dan:da deu:de ell:el fin:fi fra:fr hin:hi hye:hy ita:it jpn:ja kaz:kk nld:nl pol:pl "
    "por:pt rus:ru slk:sk spa:es ukr:uk zho:zh"
)
_CODES = dict(pair.split(":") for pair in _THREE_LETTERS.split())


@dataclass(frozen=True)
class Part:
    ids: list[int]
    """With its tag and the end token. Empty where there is nothing to translate."""
    after: str
    """The white space that follows it."""
    continues: bool = False
    """Whether its line goes on."""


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
            opening = [] if tag is None else [tag]
            for sentence in sentences(rest, self.language) if self.language else [rest]:
                for part, ids in fitted(sentence, self.vocabulary.encode, self.positions - len(opening) - 1):
                    yield Part(ids and [*opening, *ids, self.vocabulary.end], part[len(part.rstrip()) :], True)
            yield Part([], line[len(indent) + len(body) :])


def sentences(line: str, language: str) -> list[str]:
    """They add up to `line`, and each keeps the white space after it."""
    from sentencex import segment

    code = re.split(r"[-_]", language.lower())[0]
    code, starts, end = _CODES.get(code, code), [], 0
    for sentence in filter(None, map(str.strip, segment(code if len(code) == 2 else "en", line))):
        if (start := line.find(sentence, end)) >= 0:
            starts.append(start)
            end = start + len(sentence)
    return [line[start:stop] for start, stop in pairwise([0, *starts[1:], len(line)])]


def fitted(text: str, encode: Callable[[str], list[int]], room: int) -> Iterator[tuple[str, list[int]]]:
    """Parts of at most `room` tokens, which add up to `text`."""
    body = text.rstrip()
    if len(ids := encode(body)) <= room:
        yield text, ids
        return
    if len(body) == 1:
        raise InputError(f"{body!r} alone takes {len(ids)} tokens, but the model has room for {room}. Remove it.")
    cut = middle = len(body) // 2
    for pattern in _BREAKS:
        ends = [found.end() for found in re.finditer(pattern, body) if abs(found.end() - middle) < 0.8 * middle]
        if ends:
            cut = min(ends, key=lambda end: abs(end - middle))
            break
    yield from fitted(text[:cut], encode, room)
    yield from fitted(text[cut:], encode, room)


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
