"""The options of one translation. Names are transformers' where it has them."""

from dataclasses import dataclass, field
from typing import Self

from ovgenai.errors import InputError, check_count
from ovgenai.package.manifest import TRANSLATION
from ovgenai.runtime.request.config import GenerationConfig, StopCriteria
from ovgenai.runtime.request.config_fields import FLAG, instance, option
from ovgenai.settings import Settings

_FROM_CHECKPOINT = {"max_length": int, "bad_words_ids": list, "forced_eos_token_id": int, "renormalize_logits": bool}
_NOT_IMPLEMENTED = {"forced_bos_token_id": None, "min_length": 0, "encoder_no_repeat_ngram_size": 0}
_STOPPING = {False: StopCriteria.HEURISTIC, True: StopCriteria.EARLY, "never": StopCriteria.NEVER}
_CODE = instance(str, "a code such as 'de'")


@dataclass(init=False)
class TranslationGenerationConfig(GenerationConfig):
    """The token limits count for each sentence."""

    _task = TRANSLATION

    language: str | None = option(None, _CODE)
    """The target of a model that has several, where the text has no `>>tag<<`."""
    source_language: str | None = option(None, _CODE)
    """The language whose abbreviations end no sentence. By default the checkpoint's, or English."""
    split_sentences: bool = option(True, FLAG)
    """Whether lines are split into sentences. If False, a line is split only where it is too long for the model."""
    bad_words_ids: list[list[int]] | None = field(default_factory=list)
    forced_eos_token_id: int | None = None
    renormalize_logits: bool = option(False, FLAG)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        config = cls()
        config._read(settings)
        return config

    def _read(self, settings: Settings) -> None:
        super()._read(settings)
        self._take(settings, _FROM_CHECKPOINT)
        for name, off in _NOT_IMPLEMENTED.items():
            settings.choice(name, off)
        self.stop_criteria = _STOPPING[settings.choice("early_stopping", *_STOPPING)]

    def validate(self) -> None:
        super().validate()
        words = [] if self.bad_words_ids is None else self.bad_words_ids
        if not (isinstance(words, list | tuple) and all(isinstance(word, list | tuple) and word for word in words)):
            raise InputError(f"bad_words_ids is {words!r}; use a list of lists of token ids.")
        for name, token in self.named_tokens():
            check_count(f"A token of {name}", token, least=0)

    def named_tokens(self) -> list[tuple[str, int]]:
        forced = [] if self.forced_eos_token_id is None else [("forced_eos_token_id", self.forced_eos_token_id)]
        return forced + [("bad_words_ids", token) for word in self.bad_words_ids or () for token in word]
