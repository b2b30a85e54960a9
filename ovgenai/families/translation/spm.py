"""Opens SentencePiece models."""

from pathlib import Path
from typing import TYPE_CHECKING

from ovgenai.errors import ModelError

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor


def read_pieces(path: Path) -> "SentencePieceProcessor":
    from sentencepiece import SentencePieceProcessor  # a bundle of other tasks lacks it

    model = SentencePieceProcessor()
    try:
        model.LoadFromSerializedProto(path.read_bytes())  # the library cannot open every Windows path itself
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{path} is missing or not a SentencePiece model. Copy or download it again.") from error
    return model
