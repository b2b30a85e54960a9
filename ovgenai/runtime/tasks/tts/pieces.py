"""Splits a long text into the pieces that are synthesised one at a time."""

import re

from ovgenai.errors import InputError
from ovgenai.runtime.text.sentences import fitted, sentences

_SHORT, _LONGEST_WHOLE, _LONGEST = 300, 2000, 1_000_000
"""In characters: what is spoken in one piece, what can be, and what is taken at all."""


def pieces_of(text: object, *, is_whole: bool, language: str = "en") -> list[str]:
    """With `is_whole` there is one. Otherwise a line break alone ends no piece, since text is often wrapped."""
    if not isinstance(text, str):
        raise InputError(f"The text is a {type(text).__name__}; give a string, or a list of them.")
    if not (text := text.removeprefix("\ufeff").strip()):
        raise InputError("The text is empty. Give some words to say.")
    if len(text) > (most := _LONGEST_WHOLE if is_whole else _LONGEST):
        raise InputError(f"The text has {len(text)} characters, but this model takes {most}. Split it.")
    if is_whole or len(text) <= _SHORT:
        return [text]
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    found = (sentence for paragraph in paragraphs for sentence in sentences(paragraph, language))
    pieces = [piece.strip() for each in found for piece, _ in fitted(each, lambda part: [0] * len(part), _SHORT)]
    return [piece for piece in pieces if any(map(str.isalnum, piece))] or pieces[:1]
