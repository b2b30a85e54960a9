"""`GenerationConfig`: sampling parameters and a request's other options. Names and defaults are openvino.genai's."""

import copy
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ovgenai.errors import InputError, check_count, unknown_option
from ovgenai.families.base import DETAILS
from ovgenai.media.framing import Framing
from ovgenai.media.pages import Pages
from ovgenai.media.video import MAX_FRAMES
from ovgenai.package.manifest import GENERATION, SPEECH, TRANSCRIPTION, TRANSLATION
from ovgenai.runtime.request import config_fields
from ovgenai.runtime.request.adapters import AdapterConfig
from ovgenai.runtime.request.config_fields import FLAG, SET, TEXT, count, default_of, instance, number, one_of, option
from ovgenai.runtime.request.structured import StructuredOutputConfig, check_choices
from ovgenai.settings import Settings


def _percentage(name: str, value: Any) -> None:
    if isinstance(value, Real) and 0 < float(value) < 1:
        raise InputError(f"{name} is {value}, but it is a percentage. For half, use 50.")
    number(0, 99)(name, value)


@dataclass
class MediaOptions:
    detail: str = option("auto", one_of(*DETAILS), {GENERATION})
    rotate: int = option(0, tasks={GENERATION})
    crop: Sequence[float] | None = option(None, tasks={GENERATION})
    pan_and_scan: bool = option(False, FLAG, {GENERATION})
    max_visual_tokens: int | None = option(None, count(), {GENERATION})
    pages: Pages | None = option(None, tasks={GENERATION})
    fps: float | None = option(None, number(0, 10_000, low_excluded=True), {GENERATION})
    max_frames: int | None = option(None, count(1, MAX_FRAMES), {GENERATION})
    min_frame_change: float = option(0, number(0, 255), {GENERATION})
    static_pruning_ratio: float = option(0, _percentage, {GENERATION})
    pruning_ratio: float = option(0, _percentage, {GENERATION})
    relevance_weight: float = option(0.5, number(0, 1), {GENERATION})
    track: int | None = option(None, count(1), {GENERATION, TRANSCRIPTION})
    """The sound track of a file to use, from 1. By default all are mixed, or of alternatives the default one is taken.
    """


UNLIMITED = 2**64 - 1
MAX_SEQUENCES = 256
ANSWER_FORMS = ("structured_output_config", "schema", "choices")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
DEFAULT_NEW_TOKENS = 1024
"""The default `max_new_tokens` of commands and batch jobs."""

_FROM_CHECKPOINT = (
    *("max_new_tokens", "min_new_tokens", "do_sample", "temperature", "top_p", "top_k", "min_p"),
    *("repetition_penalty", "no_repeat_ngram_size", "num_beams", "length_penalty"),
)
_NOT_IMPLEMENTED = {
    "branching_factor": 1,
    "tree_depth": 0,
    "parsers": [],
    "return_omni_outputs": False,
}
"""openvino.genai's other fields. Each may be set only to the value that turns it off."""
_TASK_NAMES = {TRANSCRIPTION: "Whisper", TRANSLATION: "Translation", SPEECH: "Speech"}
_CHAT = {GENERATION}
_WRITING = {GENERATION, TRANSCRIPTION, TRANSLATION}
_OTHERS = set(_TASK_NAMES)


class StopCriteria(Enum):
    """When beam search ends: with enough finished beams, when better ones are unlikely, or when they are impossible."""

    EARLY = 0
    HEURISTIC = 1
    NEVER = 2


def _token_ids(name: str, value: Any) -> None:
    SET(name, value)
    for token in value:
        check_count("A stop token id", token, least=0)


def _strings(name: str, value: Any) -> None:
    SET(name, value)
    if not all(isinstance(text, str) and text for text in value):
        raise InputError(f"{name} is {value!r}; use strings that are not empty.")


def _biases(name: str, value: Any) -> None:
    instance(Mapping, "a map from token ids to numbers")(name, value)
    for token, bias in value.items():
        check_count(f"A token id of {name}", int(token) if str(token).isdecimal() else token, least=0)
        number(-100, 100)(f"{name}[{token}]", bias)


@dataclass(init=False)
class GenerationConfig(MediaOptions):
    """A request's options, built from keywords, or from the path of a generation_config.json."""

    _task = GENERATION

    max_new_tokens: int = option(UNLIMITED, count())
    max_length: int = option(UNLIMITED, count(), _WRITING)
    min_new_tokens: int = option(0, count(0))
    ignore_eos: bool = option(False, FLAG)
    eos_token_id: int = option(-1, count(-1))
    stop_token_ids: set[int] = option(set, _token_ids)
    stop_strings: set[str] = option(set, _strings, refused_by=_OTHERS)
    include_stop_str_in_output: bool = option(False, FLAG, _CHAT)
    skip_special_tokens: bool = option(True, FLAG, _CHAT)

    do_sample: bool = option(False, FLAG)
    temperature: float = option(1.0, number(0))
    top_p: float = option(1.0, number(0, 1, low_excluded=True))
    top_k: int = option(UNLIMITED, count(0))
    min_p: float = option(0.0, number(0, 1))
    rng_seed: int = option(0, count(0))
    num_return_sequences: int = option(1, count(1, MAX_SEQUENCES), refused_by=_OTHERS)

    repetition_penalty: float = option(1.0, number(0, low_excluded=True))
    presence_penalty: float = option(0.0, number(-2, 2))
    frequency_penalty: float = option(0.0, number(-2, 2))
    no_repeat_ngram_size: int = option(UNLIMITED, count(0))
    logit_bias: Mapping[int, float] | None = option(None, _biases, _CHAT)
    """A number to add to the logit of each of these token ids."""

    num_beams: int = option(1, count(1, MAX_SEQUENCES))
    num_beam_groups: int = option(1, count(), _WRITING)
    diversity_penalty: float = option(0.0, number(0), _WRITING)
    length_penalty: float = option(1.0, number(-20, 20), _WRITING)
    stop_criteria: StopCriteria = option(StopCriteria.HEURISTIC, one_of(*StopCriteria), _WRITING)

    num_assistant_tokens: int | None = option(None, count(0), _CHAT)
    assistant_confidence_threshold: float = option(0.0, number(0, 1), _CHAT)
    max_ngram_size: int = option(0, count(0), _CHAT)
    prediction: str | None = option(None, TEXT, _CHAT)
    """Text that the answer is expected to follow. It makes that part quicker, and changes no token."""

    thinking: bool | None = option(None, FLAG, _CHAT)
    """Whether a reasoning model thinks before it answers. By default its chat template decides."""
    reasoning_effort: str | None = option(None, one_of(*EFFORTS), _CHAT)
    max_reasoning_tokens: int | None = option(None, count(0), _CHAT)
    """The number of tokens after which the reasoning is closed and the answer begins."""
    chat_template_kwargs: Mapping[str, Any] | None = option(None, instance(Mapping, "an object"), _CHAT)
    tools: Sequence[Mapping[str, Any]] | None = option(None, instance(list | tuple, "a list"), _CHAT)
    tool_choice: str = option("auto", TEXT, _CHAT)
    """ "auto", "none", "required" or a tool's name."""
    parallel_tool_calls: bool = option(True, FLAG, _CHAT)

    continue_final_message: bool = option(False, FLAG, _CHAT)
    """Whether the answer goes on from the last message, which is the assistant's, and opens no new turn."""
    apply_chat_template: bool = option(True, FLAG, _CHAT)
    echo: bool = option(False, FLAG, _CHAT, refused_by={TRANSLATION})
    logprobs: int = option(0, count(0, MAX_SEQUENCES), {GENERATION, TRANSLATION})
    adapters: AdapterConfig | None = option(
        None, instance(AdapterConfig, "an ovgenai.AdapterConfig"), refused_by=_OTHERS
    )
    structured_output_config: StructuredOutputConfig | None = option(
        None, instance(StructuredOutputConfig, "an ovgenai.StructuredOutputConfig"), refused_by=_OTHERS
    )
    schema: Any = option(None, refused_by=_OTHERS)
    """A dict, JSON text, a file's path or a pydantic model."""
    by_field: bool = option(True, FLAG, _CHAT)
    """Whether a `schema` about a picture is asked for field by field."""
    choices: Sequence[str] | None = option(None, refused_by=_OTHERS)

    def __init__(self, json_path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        for each in fields(self):
            setattr(self, each.name, default_of(self, each.name))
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
        self._take(settings, {name: type(getattr(self, name)) for name in _FROM_CHECKPOINT})
        if "eos_token_id" in settings:
            ends = settings.values["eos_token_id"]
            ends = ends if isinstance(ends, list) else [ends]
            self.eos_token_id = (ends or [-1])[0]
            self.stop_token_ids = set(ends)

    def _take(self, settings: Settings, kinds: dict[str, type]) -> None:
        for name, kind in kinds.items():
            if name in settings:
                setattr(self, name, settings.get(name, kind))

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
        for name, spec in config_fields.field_specs(type(self)).items():
            value = getattr(self, name)
            if spec.check:
                spec.check(name, value)
            if self._task in spec.refused_by and value and value != default_of(self, name):
                raise InputError(f"{_TASK_NAMES[self._task]} takes no {name}. Leave it out.")
        Framing(self.rotate, self.crop)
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

    def _check_form(self) -> None:
        forms = [name for name in ANSWER_FORMS if getattr(self, name) is not None]
        if len(forms) > 1:
            raise InputError(f"{forms[0]} and {forms[1]} each say what the answer is like. Give one of them.")
        if self.structured_output_config:
            self.structured_output_config.validate()
        if self.choices is not None:
            check_choices(self.choices)
            if not self.has_one_sequence():
                raise InputError("choices are scored, not searched for. Set num_beams and num_return_sequences to 1.")


OPTION_NAMES = tuple(each.name for each in fields(GenerationConfig))


def with_implied_sampling(options: dict[str, Any]) -> dict[str, Any]:
    """Turns sampling on where one of its options is given, as flags, request bodies and batch rows expect.

    Temperature 0 is greedy.
    """
    is_asked = options.keys() & {"temperature", "top_p", "top_k", "min_p"} or options.get("num_return_sequences", 1) > 1
    is_implied = is_asked and options.get("num_beams", 1) == 1
    return {"do_sample": options.get("temperature") != 0} | options if is_implied else options


def token_limit(config: GenerationConfig, prompt_length: int, room: int) -> int:
    """The most tokens to generate, where the model has `room` for so many."""
    asked = config.max_new_tokens if config.max_new_tokens != UNLIMITED else config.max_length - prompt_length
    return max(1, min(asked, room))


def pop_cancel(options: dict[str, Any]) -> threading.Event | None:
    cancel = options.pop("cancel", None)
    if not isinstance(cancel, threading.Event | None):
        raise InputError(f"cancel is a {type(cancel).__name__}; use a threading.Event.")
    return cancel


Config = TypeVar("Config", bound=GenerationConfig)


def resolve_config(defaults: Config, given: Config | None, options: dict[str, Any]) -> Config:
    """A given config replaces the pipeline's, but for end tokens that it leaves unset. Keywords override both."""
    kind = type(defaults)
    if given is not None and not isinstance(given, kind):
        raise InputError(f"generation_config is a {type(given).__name__}; use an ovgenai.{kind.__name__}.")
    config = copy.copy(given or defaults)
    if config.eos_token_id == -1:
        config.eos_token_id = defaults.eos_token_id
    config.stop_token_ids = copy.copy(config.stop_token_ids or defaults.stop_token_ids)
    config.stop_strings = copy.copy(config.stop_strings)
    config.update_generation_config(**options)
    config.validate()
    if ignored := _ignored(config, defaults):
        task = _TASK_NAMES[config._task]
        names = ", ".join(ignored)
        warnings.warn(f"{task} ignores {names}. Leave {'them' if ignored[1:] else 'it'} out.", stacklevel=4)
    return config


def _ignored(config: GenerationConfig, defaults: GenerationConfig) -> list[str]:
    """The options that the caller has set, and the config's task has no use for."""
    specs = config_fields.field_specs(type(config))
    unused = (name for name, spec in specs.items() if spec.tasks and config._task not in spec.tasks)
    values = ((name, getattr(config, name), default_of(config, name), getattr(defaults, name)) for name in unused)
    return [name for name, value, *unset in values if not any(np.array_equal(value, each) for each in unset)]
