"""What /v1/models says of a model, read from its package without loading it."""

from contextlib import suppress
from typing import Any

from ovgenai.errors import ModelError
from ovgenai.families.registry import read_modalities
from ovgenai.families.scoring.pooling import Pooling
from ovgenai.package.manifest import EMBEDDING, GENERATION, RERANKING, TRANSCRIPTION, Package
from ovgenai.runtime.tasks.scoring.texts import usual_length
from ovgenai.settings import Settings


def describe(package: Package | None, task: str | None) -> dict[str, Any]:
    card: dict[str, Any] = {"task": task, "context_length": None, "input_modalities": [], "dimensions": None}
    card |= {"chat": task == GENERATION, "parse": False}
    with suppress(ModelError):  # loading it will say what is damaged
        return card | (_facts(package) if package else {})
    return card


def _facts(package: Package) -> dict[str, Any]:
    length = usual_length(package) if package.task in (EMBEDDING, RERANKING) else package.decoder.context_length
    facts = {"context_length": length, "input_modalities": ["audio" if package.task == TRANSCRIPTION else "text"]}
    if package.task == GENERATION and (modalities := read_modalities(package.folder)):
        return facts | {"input_modalities": ["text", *modalities.tags], "parse": bool(modalities.page_reader)}
    if package.task == EMBEDDING:
        width = Settings.read(package.folder / "config.json").count("hidden_size")
        return facts | {"dimensions": width * len(Pooling.read(package.folder).modes)}
    return facts
