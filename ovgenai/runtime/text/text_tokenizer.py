"""Tokenization and incremental detokenization, keeping what a user typed apart from special tokens.

The `tokenizers` library runs the checkpoint's own tokenizer, so the ids are the reference's. Its matching of control
tokens is switched off. Each one has a secret alias instead, which `encode` puts in wherever the special token is not
marked as typed. A prompt is thus always encoded in one piece, and no id changes at a seam.
"""

import re
import secrets
from collections.abc import Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Protocol

import numpy as np
from tokenizers import AddedToken, Tokenizer

from ovgenai.errors import InputError, ModelError

MAX_CHARACTERS = 10_000_000
_PIECE = 100_000
"""A long text is counted in pieces of so many characters."""
_SEAM_TOKENS = 32
"""A cut changes no token further from it than this."""
_CHARACTERS_A_TOKEN = (8, 32, 128)

_SECRET = f"\ufdd0{secrets.randbits(96)}"  # a noncharacter, and digits, which no template filter alters
_TYPED = f"{_SECRET}\ufdd1"
SLOT = f"{_SECRET}\ufdd2"
"""Stands in a prompt's text where rows of media go. It encodes to `SLOT_ID`."""
SLOT_ID = -1


def _any_of(strings: Sequence[str]) -> str:
    return "|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)"


class Detokenizer(Protocol):
    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str: ...


class TextTokenizer:
    def __init__(self, path: Path, reserved: Sequence[str] = ()) -> None:
        """`reserved` are further strings that typed text must not be taken for."""
        try:
            self.source = path.read_bytes()
            """The file as it was loaded, which an export may since have replaced."""
            self._tokenizer = tokenizer = Tokenizer.from_str(self.source.decode("utf-8-sig"))
        except Exception as error:  # the library raises plain Exception
            raise ModelError(f"Cannot read {path}: {error}. Copy it from the model's checkpoint.") from error
        self.path = path
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        controls = {index: token for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self._aliases = {token.content: f"{_SECRET}\ufdd3{index}\ufdd3" for index, token in controls.items()}
        tokenizer.add_tokens([AddedToken(SLOT, normalized=False), *map(self._alias, controls.values())])
        self._real_ids = {tokenizer.token_to_id(self._aliases[token.content]): i for i, token in controls.items()}
        self._real_ids[tokenizer.token_to_id(SLOT)] = SLOT_ID
        self._control = re.compile(_any_of(list(self._aliases)))
        guarded = [*self._aliases, *reserved]
        self._guarded_start = re.compile(f"(?={_any_of(guarded)})(.)", re.DOTALL)
        self._unfinished = {text[:length] for text in guarded for length in range(1, len(text))}
        self._longest = max(map(len, guarded), default=0)

    def _alias(self, token: AddedToken) -> AddedToken:
        flags = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
        return AddedToken(self._aliases[token.content], special=False, **flags)

    def as_typed(self, text: str) -> str:
        """Mark `text` so that no special token is found in it, or begins in it and ends in what follows."""
        _check_length(text)
        end = len(text.rstrip())
        if any(text[start:end] in self._unfinished for start in range(max(0, end - self._longest), end)):
            text = text[:end] + _TYPED + text[end:]
        return self._guarded_start.sub(lambda match: match[1] + _TYPED, text)

    def as_special(self, marker: str) -> str:
        """What stays this special token even within typed text. Anything else is returned as it is."""
        return self._aliases.get(marker, marker)

    def special_tokens_in(self, markers: Sequence[str]) -> dict[int, str]:
        return {self._tokenizer.token_to_id(token): token for each in markers for token in self._control.findall(each)}

    def encode_marker(self, marker: str) -> list[int]:
        """A marker's token ids as it stands within a text, without the space that some tokenizers put in front."""
        ids = self.encode(marker, add_special_tokens=False).tolist()
        return (
            ids[1:]
            if ids[1:] and marker[0].strip() and not self.decode(ids[:1], skip_special_tokens=False).strip()
            else ids
        )

    def encode(self, text: str, *, add_special_tokens: bool, limit: int | None = None) -> np.ndarray:
        """A text's token ids. `limit` cuts the end of the text, and spares the tokens that the tokenizer adds."""
        text = unmarked(self._control.sub(lambda match: self._aliases[match[0]], text))
        _check_text(text)
        encoding = self._tokenizer.encode(self._cut(text, limit), add_special_tokens=False)
        if limit is not None:
            encoding.truncate(max(0, limit - add_special_tokens * self._tokenizer.num_special_tokens_to_add(False)))
        ids = self._tokenizer.post_process(encoding, add_special_tokens=add_special_tokens).ids
        return np.array([self._real_ids.get(index, index) for index in ids], np.int64)

    def encode_plain(self, texts: Sequence[str], needed: int | None = None, *, last: bool = False) -> list[np.ndarray]:
        """Encodes texts with no special token found in them or added.

        Of a long text only the first or `last` tokens are `needed`.
        """
        for text in texts:
            _check_text(text)
        cut = [self._cut(text, needed, last) for text in texts]
        ids = []
        for _, group in groupby(zip(accumulate(map(len, cut)), cut, strict=True), lambda pair: pair[0] // _PIECE):
            encodings = self._tokenizer.encode_batch_fast([text for _, text in group], add_special_tokens=False)
            ids += [np.array(each.ids, np.int64) for each in encodings]
        return ids

    def _cut(self, text: str, needed: int | None, last: bool = False) -> str:
        """As much of a text as the `needed` tokens take. Encoding takes hundreds of bytes a character."""
        if needed is None:
            return text
        for length in ((needed + _SEAM_TOKENS) * each for each in _CHARACTERS_A_TOKEN):
            part = text[-length:] if last else text[:length]
            if part == text or self._count(part) > needed + _SEAM_TOKENS:
                break
        return part

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0])

    def frame(self, count: int) -> list[tuple[int | None, int, int]]:
        """Where one text or a pair stands among the added tokens: which text, or else which token, and its type."""
        probe = self._tokenizer.encode(*[SLOT] * count)
        texts = iter(range(count))
        return [
            (next(texts) if self._real_ids.get(token) == SLOT_ID else None, token, kind)
            for token, kind in zip(probe.ids, probe.type_ids, strict=True)
        ]

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        """The text of some ids. Those that the vocabulary lacks give none: a model's table is often padded past it."""
        known = [index for index in ids if index >= 0 and index not in self._real_ids]
        return self._tokenizer.decode(known, skip_special_tokens=skip_special_tokens)

    def fewest_tokens(self, text: str, most: int) -> int:
        """A lower bound for a long text, in little memory. It stops counting once that passes `most`."""
        _check_text(text)
        plain = self._control.sub("", text.replace(SLOT, ""))
        count = 0
        for start in range(0, len(plain) if len(plain) > _PIECE else 0, _PIECE):
            count = count + self._count(plain[start : start + _PIECE]) - _SEAM_TOKENS
            if count > most:
                break
        return count

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def vocabulary(self) -> dict[str, int]:
        return {token: index for token, index in self._tokenizer.get_vocab().items() if index not in self._real_ids}


def unmarked(text: str) -> str:
    return text.replace(_TYPED, "")


def _check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The text has {len(text)} characters; the limit is {MAX_CHARACTERS}. Shorten it.")


def _check_text(text: str) -> None:
    _check_length(text)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The text is not valid Unicode at {text[error.start]!a}. Use UTF-8.") from None


class IncrementalDetokenizer:
    """Turns tokens into text as they come, in whole characters."""

    def __init__(self, tokenizer: Detokenizer, *, skip_special_tokens: bool = True) -> None:
        self._tokenizer = tokenizer
        self._skip = skip_special_tokens
        self._ids: list[int] = []
        self._context = 0  # how many of `_ids` are already out: a token's text can depend on the one before it

    def add(self, token: int) -> str:
        self._ids = [*self._ids, token]  # a new list, so that a shallow copy of this decoder is a fork
        text = self._pending()
        if not text or text.endswith("\ufffd"):
            return ""
        self._ids = self._ids[self._context :]
        self._context = len(self._ids)
        return text

    def end(self) -> str:
        text = self._pending()
        self._ids = []
        self._context = 0
        return text

    def _pending(self) -> str:
        old = self._tokenizer.decode(self._ids[: self._context], skip_special_tokens=self._skip)
        return self._tokenizer.decode(self._ids, skip_special_tokens=self._skip)[len(old) :]
