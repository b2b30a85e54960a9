"""Opens SentencePiece models."""

from pathlib import Path

from sentencepiece import SentencePieceProcessor

from ovgenai.errors import ModelError


def read_pieces(path: Path) -> SentencePieceProcessor:
    model = SentencePieceProcessor()
    try:
        model.LoadFromSerializedProto(path.read_bytes())  # the library cannot open every Windows path itself
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{path} is missing or not a SentencePiece model. Copy or download it again.") from error
    return model
