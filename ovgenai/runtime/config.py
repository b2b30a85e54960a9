"""The options of one request. Names and defaults are openvino.genai's."""

import copy
import math
import os
from dataclasses import MISSING, dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any

from ovgenai.errors import InputError, check_choice, check_count, unknown_option
from ovgenai.families.base import DETAILS
from ovgenai.settings import Settings

UNLIMITED = 2**64 - 1

_FROM_CHECKPOINT = (
    "max_new_tokens",
    "min_new_tokens",
    "do_sample",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
)


@dataclass(init=False)
class GenerationConfig:
    """Built from keywords, or from the path of a generation_config.json."""

    max_new_tokens: int = UNLIMITED
    max_length: int = UNLIMITED
    min_new_tokens: int = 0
    ignore_eos: bool = False
    eos_token_id: int = -1
    stop_token_ids: set[int] = field(default_factory=set)

    do_sample: bool = False
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = UNLIMITED
    min_p: float = 0.0
    rng_seed: int = 0
    repetition_penalty: float = 1.0

    apply_chat_template: bool = True
    detail: str = "auto"
    max_visual_tokens: int | None = None

    def __init__(self, json_path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        for option in fields(self):
            setattr(
                self, option.name, option.default if option.default_factory is MISSING else option.default_factory()
            )
        if json_path is not None:
            self._read(Settings.read(Path(json_path)))
        self.update_generation_config(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            raise unknown_option(name, self.__dataclass_fields__)
        super().__setattr__(name, value)

    def _read(self, settings: Settings) -> None:
        for name in _FROM_CHECKPOINT:
            if name in settings:
                setattr(self, name, settings.get(name, type(getattr(self, name))))
        if "eos_token_id" in settings:
            ends = settings.values["eos_token_id"]
            ends = ends if isinstance(ends, list) else [ends]
            self.eos_token_id, self.stop_token_ids = (ends or [-1])[0], set(ends)

    def update_generation_config(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def set_eos_token_id(self, tokenizer_eos_token_id: int) -> None:
        self.eos_token_id = tokenizer_eos_token_id
        self.stop_token_ids = {*self.stop_token_ids, tokenizer_eos_token_id}

    def validate(self) -> None:
        for name in ("max_new_tokens", "max_length"):
            check_count(name, getattr(self, name))
        for name in ("min_new_tokens", "top_k", "rng_seed"):
            check_count(name, getattr(self, name), least=0)
        for name in ("ignore_eos", "do_sample", "apply_chat_template"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("eos_token_id", self.eos_token_id, least=-1)
        if not isinstance(self.stop_token_ids, set | frozenset | list | tuple):
            raise InputError(f"stop_token_ids is {self.stop_token_ids!r}; use a set of token ids.")
        for token in self.stop_token_ids:
            check_count("A stop token id", token, least=0)
        self._check_range("temperature", 0, math.inf)
        self._check_range("top_p", 0, 1, low_excluded=True)
        self._check_range("min_p", 0, 1)
        self._check_range("repetition_penalty", 0, math.inf, low_excluded=True)
        check_choice("detail", self.detail, DETAILS)
        if self.max_visual_tokens is not None:
            check_count("max_visual_tokens", self.max_visual_tokens)

    def _check_range(self, name: str, low: float, high: float, *, low_excluded: bool = False) -> None:
        value = getattr(self, name)
        if (
            not isinstance(value, Real)
            or not low <= float(value) <= high
            or value in (math.inf, low if low_excluded else None)
        ):
            bounds = f"{'above' if low_excluded else 'of at least'} {low}" + (
                f" and at most {high}" if high < math.inf else ""
            )
            raise InputError(f"{name} is {value!r}; use a number {bounds}.")


def resolve_config(
    defaults: GenerationConfig, given: GenerationConfig | None, options: dict[str, Any]
) -> GenerationConfig:
    """A given config replaces the pipeline's, but for end tokens that it leaves unset. Keywords override both."""
    if given is not None and not isinstance(given, GenerationConfig):
        raise InputError(f"generation_config is a {type(given).__name__}; use an ovgenai.GenerationConfig.")
    config = copy.copy(given or defaults)
    if config.eos_token_id == -1:
        config.eos_token_id = defaults.eos_token_id
    config.stop_token_ids = config.stop_token_ids or defaults.stop_token_ids
    config.update_generation_config(**options)
    config.validate()
    return config
