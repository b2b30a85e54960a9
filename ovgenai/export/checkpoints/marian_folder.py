"""Marian's own layout: finds a model's files, and writes them as transformers would."""

import json
import re
import shutil
from pathlib import Path, PureWindowsPath
from typing import Any

from ovgenai.errors import ModelError
from ovgenai.families.translation import SOURCE_IDS, SOURCE_PIECES, TARGET_IDS, TARGET_PIECES, read_pieces
from ovgenai.settings import Settings

BINARIES = ("*intgemm*.bin", "*intgemm*.bin.gz", "model.bin")
_DECODER_FILES = ("decoder.yml", "*.decoder.yml", "config*.yml")
_SIDES = ("src|source", "trg|tgt|target")
_SUPPRESSED = ("<unk>", *(f"<0x{byte:02X}>" for byte in range(32)))
"""The tokens that Marian's decoder suppresses."""


def convert(folder: Path, target: Path) -> None:
    # A machine that only runs packages lacks the libraries that this needs.
    from ovgenai.export.checkpoints.checkpoint import write_checkpoint
    from ovgenai.export.checkpoints.marian_npz import Archive, read_yaml

    path = next((path for pattern in _DECODER_FILES for path in sorted(folder.glob(pattern))), None)
    decoder = read_yaml(path.read_bytes(), str(path)) if path else Settings({}, str(folder / _DECODER_FILES[0]))
    with Archive.open(_model(folder, decoder)) as archive:
        config = archive.config
        is_recurrent = archive.is_recurrent
        pieces, lists = _vocabulary_files(folder, decoder)
        sizes = config["vocab_size"], config["decoder_vocab_size"]
        source_ids, target_ids = (_read_ids(path, size) for path, size in zip(lists, sizes, strict=True))
        write_checkpoint(archive, target)
    for path, name in zip(pieces, (SOURCE_PIECES, TARGET_PIECES), strict=True):
        read_pieces(path)
        shutil.copyfile(path, target / name)
    ends = dict.fromkeys(("eos_token_id", "forced_eos_token_id", "decoder_start_token_id"), target_ids["</s>"])
    generation = {
        "num_beams": decoder.count("beam-size", 1 if is_recurrent else 4),
        "length_penalty": decoder.get("normalize", float, 1.0),
        "bad_words_ids": [[target_ids[piece]] for piece in _SUPPRESSED if piece in target_ids],
    }
    files: dict[str, Any] = {
        "config.json": config | ends,
        "generation_config.json": generation | ends,
        "tokenizer_config.json": {"separate_vocabs": source_ids != target_ids},
        SOURCE_IDS: source_ids,
        TARGET_IDS: target_ids,
    }
    for name, values in files.items():
        (target / name).write_text(json.dumps(values, indent=1), encoding="utf-8")


def _named(folder: Path, decoder: Settings, key: str) -> list[Path]:
    """The files that a setting of the decoder file names.

    Such a file often has the paths of the training machine, so only the names count, and only if all are here.
    """
    paths = [folder / PureWindowsPath(str(name)).name for name in decoder.get(key, list, [])]
    return paths if all(path.is_file() for path in paths) else []


def _model(folder: Path, decoder: Settings) -> Path:
    named = [path for path in _named(folder, decoder, "models") if path.suffix == ".npz"]
    if len(named) > 1:
        raise decoder.error("models", "lists an ensemble, which ovgenai does not run. Keep one of them")
    found = named or sorted(path for path in folder.glob("*.npz") if not path.name.endswith(".optimizer.npz"))
    if len(found) > 1:
        raise ModelError(
            f"{folder} has several models ({', '.join(path.name for path in found)}). "
            f"Keep one, or name it under `models` in {decoder.origin}."
        )
    if not found and (binary := next((path for pattern in BINARIES for path in sorted(folder.glob(pattern))), None)):
        raise ModelError(
            f"{binary} has no config.json beside it, and ovgenai does not read Marian's binary (intgemm) models. "
            "Use the .npz that it was made from, with --weights int8."
        )
    if not found:
        raise ModelError(f"{folder} has only an optimiser's state. Copy the model's own .npz there.")
    return found[0]


def _vocabulary_files(folder: Path, decoder: Settings) -> tuple[list[Path], list[Path]]:
    """The SentencePiece models of the source and the target, and the files that number their pieces."""

    def pair(paths: list[Path], kind: str) -> list[Path]:
        sides = [[path for path in paths if re.search(side, path.name)] for side in _SIDES]
        if len(paths) != 1 and [*map(len, sides)] != [1, 1]:
            raise ModelError(
                f"{folder} has {', '.join(path.name for path in paths) or 'no file'} as its {kind}. It needs one "
                "for both languages, or two with src and trg in their names. Models that use BPE codes do not run."
            )
        return paths * 2 if len(paths) == 1 else [side[0] for side in sides]

    named = _named(folder, decoder, "vocabs")
    if len(named) == 2 and all(path.suffix == ".spm" for path in named):
        return named, named
    pieces = pair(sorted(folder.glob("*.spm")), "SentencePiece model (.spm)")
    lists = sorted(folder.glob("*vocab*.yml")) or [*folder.glob("*.src.vocab"), *folder.glob("*.trg.vocab")]
    return pieces, named if len(named) == 2 else pair(lists, "vocabulary") if lists else pieces


def _read_ids(path: Path, size: int) -> dict[str, int]:
    from ovgenai.export.checkpoints.marian_npz import read_yaml

    try:
        if path.suffix == ".spm":
            model = read_pieces(path)
            ids = {model.id_to_piece(index): index for index in range(model.get_piece_size())}
        elif path.suffix in (".yml", ".yaml", ".json"):
            entries = read_yaml(path.read_bytes(), str(path), as_strings=True).values
            ids = {piece: int(index) for piece, index in entries.items()}
        else:
            lines = path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
            ids = {piece: index for index, piece in enumerate(lines)}
    except ModelError:
        raise
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not a vocabulary ({error}). Copy it again.") from error
    if not ids.keys() >= {"</s>", "<unk>"} or not all(0 <= index < size for index in ids.values()):
        raise ModelError(
            f"{path} has {len(ids)} pieces, but the model needs at most {size}, with </s> and <unk> among them. "
            "Use the vocabulary that it was trained with."
        )
    return ids
