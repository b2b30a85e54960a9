"""The `draft_model` option of the generating pipelines."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ovgenai.errors import InputError
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import open_model
from ovgenai.runtime.tasks.generation.model import GenerationModel

_INHERITED = ("device", "progress", "threads", "prefix_cache")


@dataclass(frozen=True)
class DraftModel:
    model: Model
    options: Mapping[str, Any]


def draft_model(models_path: Model, device: str = "", **options: Any) -> DraftModel:
    """A pipeline's `draft_model`, with options of its own. Without a device it runs on the pipeline's."""
    return DraftModel(models_path, options | ({"device": device} if device else {}))


def open_draft_model(given: object, options: Mapping[str, Any]) -> GenerationModel:
    """Loads the draft model. `options` are the pipeline's."""
    draft = draft_model(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(draft, DraftModel):
        raise InputError(f"draft_model is {given!r}; give a hub id, a folder or the result of ovgenai.draft_model().")
    inherited = {name: options[name] for name in _INHERITED if name in options}
    return GenerationModel(*open_model(draft.model, GENERATION, {**inherited, **draft.options}))
