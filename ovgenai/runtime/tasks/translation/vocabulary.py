"""Marian's tokens: SentencePiece cuts the text, and a table numbers the pieces."""

import re
from collections.abc import Sequence
from pathlib import Path

from ovgenai.errors import InputError
from ovgenai.families.translation import SOURCE_IDS, SOURCE_PIECES, TARGET_IDS, TARGET_PIECES, Marian, read_pieces
from ovgenai.settings import Settings

_TAG = re.compile(r">>([^\s<>]+)<<")
_CONTROLS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}


class Vocabulary:
    def __init__(self, folder: Path, family: Marian) -> None:
        self._source = read_pieces(folder / SOURCE_PIECES)
        self._target = read_pieces(folder / TARGET_PIECES)
        source = Settings.read(folder / SOURCE_IDS)
        target = Settings.read(folder / TARGET_IDS) if TARGET_IDS in family.tokenizer_files else source
        end, unknown, _ = self._controls = [_control(family.tokenizer_config, key) for key in _CONTROLS]
        ids = _checked(source, family.source_words)
        self.end = source.get(end, int)
        self._unknown = source.get(unknown, int)
        self.languages = {tag[1]: index for piece, index in ids.items() if (tag := _TAG.fullmatch(piece))}
        reserved = {*self._controls, *(f">>{code}<<" for code in self.languages)}
        self._ids = {piece: index for piece, index in ids.items() if piece not in reserved}
        self._pieces = {index: piece for piece, index in _checked(target, None).items()}

    def encode(self, text: str) -> list[int]:
        """A text's token ids: never a special token or a tag, whatever was typed."""
        return [self._ids.get(piece, self._unknown) for piece in self._source.encode(text, out_type=str)]

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        pieces = [self._pieces[index] for index in ids if index in self._pieces]
        kept = [piece for piece in pieces if not (skip_special_tokens and piece in self._controls)]
        return self._target.decode_pieces(kept).replace("▁", " ").strip() if kept else ""

    def tag(self, language: str) -> int:
        code = language.removeprefix(">>").removesuffix("<<")
        if not self.languages:
            raise InputError(f"language is {language!r}, but this model has one target and no tags. Leave it out.")
        if code not in self.languages:
            raise InputError(f"This model has no language {code!r}. Use one of {', '.join(sorted(self.languages))}.")
        return self.languages[code]

    def take_tag(self, line: str) -> tuple[int | None, str]:
        """The tag that `line` starts with, and the rest. To a model without tags, it is all text."""
        if self.languages and (found := _TAG.match(line)):
            return self.tag(found[1]), line[found.end() :].lstrip()
        return None, line


def _control(config: Settings, key: str) -> str:
    if isinstance(config.values.get(key), dict):
        return config.section(key).get("content", str)
    return config.get(key, str, _CONTROLS[key])


def _checked(table: Settings, size: int | None) -> dict[str, int]:
    for piece, index in table.values.items():
        if type(index) is not int or index < 0 or (size is not None and index >= size):
            raise table.error(piece, f"is {index!r}, which is not a token of this model. Use the model's own file")
    return dict(table.values)
