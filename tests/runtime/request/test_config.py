"""Generation configs: ranges, and the options that each task ignores or refuses."""

import warnings
from dataclasses import fields

import pytest

import ovgenai
from ovgenai.runtime.request.config import OPTION_NAMES, MediaOptions, resolve_config
from ovgenai.runtime.request.config_fields import field_specs
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig

TASKS = {
    "Whisper": ovgenai.WhisperGenerationConfig,
    "Translation": TranslationGenerationConfig,
    "Speech": SpeechGenerationConfig,
}
MEDIA = {"detail": "low", "rotate": 90, "crop": (0, 0, 9, 9), "pan_and_scan": True, "max_visual_tokens": 9}
MEDIA |= {"pages": "1", "fps": 2, "max_frames": 3, "min_frame_change": 8, "static_pruning_ratio": 50}
MEDIA |= {"pruning_ratio": 50, "relevance_weight": 1}


def said(kind, defaults=None, given=None, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        resolve_config(defaults or kind(), given, options)
    return [str(each.message) for each in caught]


def test_every_shared_field_has_a_spec():
    assert tuple(field_specs(ovgenai.GenerationConfig)) == OPTION_NAMES


@pytest.mark.parametrize(("task", "kind"), TASKS.items())
def test_a_task_warns_of_each_option_that_it_ignores(task, kind):
    for name in (*(each.name for each in fields(MediaOptions)), "max_ngram_size"):
        option = {name: MEDIA.get(name, 3)}
        expected = [] if (task, name) == ("Whisper", "track") else [f"{task} ignores {name}. Leave it out."]
        assert said(kind, **option) == said(kind, given=kind(**option)) == expected
    assert said(kind, temperature=0.5, max_new_tokens=9, pruning_ratio=0.0, detail="auto") == []
    assert said(ovgenai.GenerationConfig, **MEDIA) == []


def test_a_checkpoints_own_defaults_cause_no_warning():
    kind, own = SpeechGenerationConfig, SpeechGenerationConfig(length_penalty=2)
    assert said(kind, own) == said(kind, own, kind()) == []
    assert said(kind, own, length_penalty=3, logprobs=1) == ["Speech ignores length_penalty, logprobs. Leave them out."]


@pytest.mark.parametrize(("task", "kind"), TASKS.items())
def test_a_task_refuses_what_would_change_its_result(task, kind):
    for name, value in {"stop_strings": {"a"}, "schema": {"const": 1}, "num_return_sequences": 2}.items():
        with pytest.raises(ovgenai.InputError, match=f"{task} takes no {name}"):
            kind(**{name: value}).validate()


@pytest.mark.parametrize(
    ("kind", "option", "message"),
    [
        (SpeechGenerationConfig, {"temperature": -1}, "temperature is -1; use a number of at least 0"),
        (SpeechGenerationConfig, {"chunk_frames": 513}, "at most 512"),
        (SpeechGenerationConfig, {"num_beams": 2, "do_sample": False}, "Speech takes no num_beams"),
        (ovgenai.WhisperGenerationConfig, {"no_speech_threshold": 2}, "at most 1"),
        (ovgenai.GenerationConfig, {"top_p": None}, "top_p is None"),
        (ovgenai.GenerationConfig, {"pruning_ratio": 0.5}, "it is a percentage"),
    ],
)
def test_ranges(kind, option, message):
    with pytest.raises(ovgenai.InputError, match=message):
        kind(**option).validate()
