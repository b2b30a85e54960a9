"""Splits text at the ends of sentences, and further where one is too long."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from ovgenai.errors import InputError

_BREAKS = (r"[.!?…]['\"”’»)]*\s+|[。！？]", r"[,;:–—،؛]\s+|[，、；：]", r"\s+")
"""Where to split a sentence that is too long, the best first."""
_THREE_LETTERS = (
    "ara:ar bul:bg cat:ca dan:da deu:de ell:el fin:fi fra:fr hin:hi hye:hy ita:it jpn:ja kaz:kk nld:nl pol:pl "
    "por:pt rus:ru slk:sk spa:es ukr:uk zho:zh"
)
_CODES = dict(pair.split(":") for pair in _THREE_LETTERS.split())


def sentences(line: str, language: str) -> list[str]:
    """Splits a line into sentences. They add up to `line`, and each keeps the white space after it."""
    from sentencex import segment

    code = re.split(r"[-_]", language.lower())[0]
    code = _CODES.get(code, code)
    starts = []
    end = 0
    for sentence in filter(None, map(str.strip, segment(code if len(code) == 2 else "en", line))):
        start = line.find(sentence, end)
        if start >= 0:
            starts.append(start)
            end = start + len(sentence)
    return [line[start:stop] for start, stop in pairwise([0, *starts[1:], len(line)])]


def fitted(text: str, encode: Callable[[str], list[int]], room: int) -> Iterator[tuple[str, list[int]]]:
    """Parts of at most `room` tokens, which add up to `text`."""
    body = text.rstrip()
    ids = encode(body)
    if len(ids) <= room:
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
