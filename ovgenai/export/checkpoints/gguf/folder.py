"""Writes the small files of a GGUF model's checkpoint. Its tensors stay in the file, and `INDEX` says where."""

import json
import warnings
from pathlib import Path

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints.gguf import tokenizer
from ovgenai.export.checkpoints.gguf.config import read_config
from ovgenai.export.checkpoints.gguf.header import Header, Tensor
from ovgenai.export.checkpoints.gguf.tensors import GgufTensors
from ovgenai.settings import Settings

INDEX = "gguf.json"


def convert(file: Path, folder: Path) -> None:
    header = Header.read(file)
    files = {
        "config.json": read_config(header),
        "generation_config.json": tokenizer.generation_config(header.settings),
        "tokenizer_config.json": tokenizer.tokenizer_config(header.settings),
        INDEX: {"general.architecture": header.architecture, "tensors": header.tensors},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    try:
        tokenizer.read_tokenizer(header.settings).save(str(folder / "tokenizer.json"))
    except ModelError as error:
        warnings.warn(f"{error} The vocabulary must come from the original model, as --base.", stacklevel=2)


def open_tensors(folder: Path) -> GgufTensors:
    index = Settings.read(folder / INDEX)
    saved = {name: Tensor(*place) for name, place in index.get("tensors", dict).items()}
    tensors = {name: tensor._replace(shape=tuple(tensor.shape)) for name, tensor in saved.items()}
    return GgufTensors(Header(index, tensors), Settings.read(folder / "config.json"))
