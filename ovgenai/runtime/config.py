"""The options of one request. Names and defaults are openvino.genai's."""

import copy
import math
import os
import threading
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from enum import Enum
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

from ovgenai.errors import InputError, check_choice, check_count, unknown_option
from ovgenai.families.base import DETAILS
from ovgenai.media.framing import Framing
from ovgenai.media.pages import Pages
from ovgenai.media.video import MAX_FRAMES
from ovgenai.runtime.adapters import AdapterConfig
from ovgenai.runtime.choices import check_choices
from ovgenai.runtime.grammar import StructuredOutputConfig
from ovgenai.settings import Settings

UNLIMITED = 2**64 - 1
MAX_SEQUENCES = 256
ANSWER_FORMS = ("structured_output_config", "schema", "choices")
DEFAULT_NEW_TOKENS = 1024
"""For commands and batch jobs."""

_FROM_CHECKPOINT = (
    *("max_new_tokens", "min_new_tokens", "do_sample", "temperature", "top_p", "top_k", "min_p"),
    *("repetition_penalty", "no_repeat_ngram_size", "num_beams", "length_penalty"),
)
_NOT_IMPLEMENTED = {
    "assistant_confidence_threshold": 0,
    "branching_factor": 1,
    "tree_depth": 0,
    "parsers": [],
    "return_omni_outputs": False,
}
"""openvino.genai's other fields. Each may be set only to the value that turns it off."""


class StopCriteria(Enum):
    """When beam search ends: with enough finished beams, when better ones are unlikely, or when they are impossible."""

    EARLY = 0
    HEURISTIC = 1
    NEVER = 2


@dataclass(init=False)
class GenerationConfig:
    """Built from keywords, or from the path of a generation_config.json."""

    max_new_tokens: int = UNLIMITED
    max_length: int = UNLIMITED
    min_new_tokens: int = 0
    ignore_eos: bool = False
    eos_token_id: int = -1
    stop_token_ids: set[int] = field(default_factory=set)
    stop_strings: set[str] = field(default_factory=set)
    include_stop_str_in_output: bool = False

    do_sample: bool = False
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = UNLIMITED
    min_p: float = 0.0
    rng_seed: int = 0
    num_return_sequences: int = 1

    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = UNLIMITED

    num_beams: int = 1
    num_beam_groups: int = 1
    diversity_penalty: float = 0.0
    length_penalty: float = 1.0
    stop_criteria: StopCriteria = StopCriteria.HEURISTIC

    num_assistant_tokens: int | None = None
    max_ngram_size: int = 0

    apply_chat_template: bool = True
    echo: bool = False
    logprobs: int = 0
    adapters: AdapterConfig | None = None
    structured_output_config: StructuredOutputConfig | None = None
    schema: Any = None
    """A dict, JSON text, a file's path or a pydantic model."""
    choices: Sequence[str] | None = None

    detail: str = "auto"
    rotate: int = 0
    crop: Sequence[float] | None = None
    pan_and_scan: bool = False
    max_visual_tokens: int | None = None
    pages: Pages | None = None
    fps: float | None = None
    max_frames: int | None = None
    min_frame_change: float = 0
    static_pruning_ratio: float = 0
    pruning_ratio: float = 0
    relevance_weight: float = 0.5

    def __init__(self, json_path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        for option in fields(self):
            setattr(
                self, option.name, option.default if option.default_factory is MISSING else option.default_factory()
            )
        if json_path is not None:
            self._read(Settings.read(Path(json_path)))
        self.update_generation_config(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _NOT_IMPLEMENTED:
            if value not in (None, _NOT_IMPLEMENTED[name]):
                raise InputError(f"{name} is not implemented in ovgenai. Leave it out.")
        elif name not in self.__dataclass_fields__:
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

    def is_beam_search(self) -> bool:
        return self.num_beams > 1

    def is_multinomial(self) -> bool:
        return self.do_sample and self.temperature > 0

    def is_greedy_decoding(self) -> bool:
        return not self.is_beam_search() and not self.is_multinomial()

    def has_one_sequence(self) -> bool:
        return self.num_beams == self.num_return_sequences == 1

    def validate(self) -> None:
        self._check_fields()
        self._check_media_fields()
        self._check_form()
        if self.is_beam_search():
            if self.do_sample:
                raise InputError("Beam search does not sample. Set do_sample=False, or num_beams=1.")
            if self.num_return_sequences > self.num_beams or self.num_beams % self.num_beam_groups:
                raise InputError("num_beams must be at least num_return_sequences, and a multiple of num_beam_groups.")
        elif self.num_return_sequences > 1 and not self.is_multinomial():
            raise InputError("Greedy decoding has one answer. For num_return_sequences, set do_sample or num_beams.")
        if (self.num_beam_groups > 1) != (self.diversity_penalty != 0) or self.num_beam_groups > self.num_beams:
            raise InputError("num_beam_groups and diversity_penalty go together, and need num_beams.")

    def _check_fields(self) -> None:
        for name in ("max_new_tokens", "max_length", "num_return_sequences", "num_beams", "num_beam_groups"):
            check_count(name, getattr(self, name))
        for name in ("min_new_tokens", "top_k", "rng_seed", "no_repeat_ngram_size", "logprobs", "max_ngram_size"):
            check_count(name, getattr(self, name), least=0)
        for name in ("num_return_sequences", "num_beams", "logprobs"):
            self._check_range(name, 0, MAX_SEQUENCES)
        for name in ("ignore_eos", "do_sample", "apply_chat_template", "echo", "include_stop_str_in_output"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("num_assistant_tokens", self.num_assistant_tokens or 0, least=0)
        check_count("eos_token_id", self.eos_token_id, least=-1)
        for name in ("stop_token_ids", "stop_strings"):
            if not isinstance(getattr(self, name), set | frozenset | list | tuple):
                raise InputError(f"{name} is {getattr(self, name)!r}; use a set.")
        for token in self.stop_token_ids:
            check_count("A stop token id", token, least=0)
        if not all(isinstance(text, str) and text for text in self.stop_strings):
            raise InputError(f"stop_strings is {self.stop_strings!r}; use strings that are not empty.")
        self._check_range("temperature", 0, math.inf)
        self._check_range("top_p", 0, 1, low_excluded=True)
        self._check_range("min_p", 0, 1)
        self._check_range("repetition_penalty", 0, math.inf, low_excluded=True)
        self._check_range("presence_penalty", -2, 2)
        self._check_range("frequency_penalty", -2, 2)
        self._check_range("diversity_penalty", 0, math.inf)
        self._check_range("length_penalty", -20, 20)
        check_choice("stop_criteria", self.stop_criteria, list(StopCriteria))
        for name, kind in (("adapters", AdapterConfig), ("structured_output_config", StructuredOutputConfig)):
            if not isinstance(getattr(self, name), kind | None):
                raise InputError(f"{name} is a {type(getattr(self, name)).__name__}; use an ovgenai.{kind.__name__}.")
        if self.structured_output_config:
            self.structured_output_config.validate()

    def _check_form(self) -> None:
        if len(forms := [name for name in ANSWER_FORMS if getattr(self, name) is not None]) > 1:
            raise InputError(f"{forms[0]} and {forms[1]} each say what the answer is like. Give one of them.")
        if self.choices is not None:
            check_choices(self.choices)
            if not self.has_one_sequence():
                raise InputError("choices are scored, not searched for. Set num_beams and num_return_sequences to 1.")

    def _refuse(self, model: str, *names: str) -> None:
        """For the models that have no use for some options."""
        for name in (name for name in (*ANSWER_FORMS, *names) if getattr(self, name)):
            raise InputError(f"{model} takes no {name}. Leave it out.")

    def _check_media_fields(self) -> None:
        Framing(self.rotate, self.crop)
        check_choice("detail", self.detail, DETAILS)
        check_choice("pan_and_scan", self.pan_and_scan, (True, False))
        if self.max_visual_tokens is not None:
            check_count("max_visual_tokens", self.max_visual_tokens)
        if self.max_frames is not None:
            check_count("max_frames", self.max_frames)
            self._check_range("max_frames", 1, MAX_FRAMES)
        if self.fps is not None:
            self._check_range("fps", 0, 10_000, low_excluded=True)
        self._check_range("min_frame_change", 0, 255)
        self._check_range("relevance_weight", 0, 1)
        for name in ("pruning_ratio", "static_pruning_ratio"):
            if 0 < _as_number(getattr(self, name)) < 1:
                raise InputError(f"{name} is {getattr(self, name)}, but it is a percentage. For half, use 50.")
            self._check_range(name, 0, 99)

    def _check_range(self, name: str, low: float, high: float, *, low_excluded: bool = False) -> None:
        value = getattr(self, name)
        if not low <= _as_number(value) <= high or value == math.inf or (low_excluded and value == low):
            upper = f" and at most {high}" if high < math.inf else ""
            raise InputError(
                f"{name} is {value!r}; use a number {'above' if low_excluded else 'of at least'} {low}{upper}."
            )


def _as_number(value: object) -> float:
    return float(value) if isinstance(value, Real) else math.nan


def pop_cancel(options: dict[str, Any]) -> threading.Event | None:
    if not isinstance(cancel := options.pop("cancel", None), threading.Event | None):
        raise InputError(f"cancel is a {type(cancel).__name__}; use a threading.Event.")
    return cancel


Config = TypeVar("Config", bound=GenerationConfig)


def resolve_config(defaults: Config, given: Config | None, options: dict[str, Any]) -> Config:
    """A given config replaces the pipeline's, but for end tokens that it leaves unset. Keywords override both."""
    if given is not None and not isinstance(given, kind := type(defaults)):
        raise InputError(f"generation_config is a {type(given).__name__}; use an ovgenai.{kind.__name__}.")
    config = copy.copy(given or defaults)
    if config.eos_token_id == -1:
        config.eos_token_id = defaults.eos_token_id
    config.stop_token_ids = copy.copy(config.stop_token_ids or defaults.stop_token_ids)
    config.stop_strings = copy.copy(config.stop_strings)
    config.update_generation_config(**options)
    config.validate()
    return config
