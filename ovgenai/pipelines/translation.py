"""`TranslationPipeline`: machine translation."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from ovgenai.errors import InputError
from ovgenai.package.manifest import TRANSLATION, Package
from ovgenai.pipelines.base import TaskPipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.request.config import GenerationConfig, pop_cancel, resolve_config
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig
from ovgenai.runtime.tasks.translation.model import TranslationModel
from ovgenai.runtime.tasks.translation.request import TranslationRequest


class TranslationPipeline(TaskPipeline[TranslationModel, TranslationGenerationConfig]):
    """Machine translation: `TranslationPipeline(model, device)`. Safe to call from many threads."""

    _task = TRANSLATION

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        options = keywords(arguments, options)
        defaults = options.pop("generation_config", None)
        self._model = TranslationModel(*open_model(models_path, self._task, options))
        self._defaults = self._model.defaults
        self.set_generation_config(defaults)

    def generate(
        self, inputs: str | Sequence[str], generation_config: GenerationConfig | None = None, **options: Any
    ) -> DecodedResults:
        """One translation for each text, whatever its length."""
        cancel = pop_cancel(options)
        config = self._resolved(generation_config, options)
        return TranslationRequest(self._model, config, cancel).translate(checked_texts(inputs))

    __call__ = generate

    @property
    def languages(self) -> list[str]:
        """What `language` may be. Empty for a model with one target."""
        return sorted(self._model.vocabulary.languages)

    def set_generation_config(self, config: GenerationConfig | None) -> None:
        self._defaults = self._resolved(config, {})

    def _resolved(self, given: Any, options: dict[str, Any]) -> TranslationGenerationConfig:
        """A plain GenerationConfig leaves the options that it lacks, such as the bad words, as they are."""
        if type(given) is GenerationConfig:
            values = {each.name: getattr(given, each.name) for each in fields(given)}
            given = copy.copy(self._defaults)
            given.update_generation_config(**values)
        elif not isinstance(given, TranslationGenerationConfig | None):
            raise InputError(f"generation_config is a {type(given).__name__}; use an ovgenai.GenerationConfig.")
        config = resolve_config(self._defaults, given, options)
        config.bad_words_ids = copy.deepcopy(config.bad_words_ids)
        return config


def checked_texts(inputs: object) -> list[str]:
    texts: list[Any] = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"The text to translate is a {type(text).__name__}; use a string or a list of strings.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The text is not valid Unicode at character {error.start}. Give it as UTF-8.") from error
    return texts
