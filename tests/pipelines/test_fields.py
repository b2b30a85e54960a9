"""A schema about a picture is asked for field by field."""

import json
import threading
from functools import partial

import pydantic
import pytest

import ovgenai
from ovgenai.pipelines import internal
from tests.support.awkward import picture
from tests.support.scripts import prompts, script

PICTURE = picture(64, 64)
FIELDS = {"shopName": {"type": "string", "description": "At the top."}, "total": {"type": "number"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}


@pytest.fixture
def pipe(package):
    return ovgenai.VLMPipeline(package("idefics3"), precision="f32", encoder_cache=0)


@pytest.fixture
def say(pipe, monkeypatch):
    """Scripts the answers, and returns a function that gives the prompts so far."""
    tokenizer = internal.chat_tokenizer(pipe)
    scripted = script(monkeypatch, tokenizer.text, tokenizer.special_id("eos_token"))
    return lambda *texts: partial(prompts, scripted(*texts), tokenizer.text)


def test_each_field_has_its_own_question_over_one_encoding(pipe, say):
    asked = say(' Bell \\"and\\" Sons ", "more": 1', '12.50"}')
    result = pipe.generate("Read it.", PICTURE, schema=SCHEMA)
    assert result.parsed == [{"shopName": 'Bell "and" Sons', "total": 12.5}] == [json.loads(result.texts[0])]
    assert list(result.confidence[0]) == list(FIELDS)
    first, second = asked()
    assert "Read it. What is the shop Name (At the top)? Answer in JSON." in first
    assert second.endswith('{"total": "')
    assert result.perf_metrics.encoded_tiles == pipe.plan(PICTURE)[0].tiles
    assert result.usage.cached_tokens > result.usage.visual_tokens > 0


def test_an_answer_that_does_not_suit_is_made_again_under_its_schema(pipe, say):
    asked = say('Bell"', '580ml"', '{"total": 7.6}')
    assert "".join(pipe.stream("Read it.", PICTURE, schema=SCHEMA)) == '{"shopName": "Bell", "total": 7.6}'
    assert "with the keys total" in asked()[2]


def test_fields_that_may_be_absent_lists_and_definitions(pipe, say):
    class Item(pydantic.BaseModel):
        name: str

    class Receipt(pydantic.BaseModel):
        tax: float | None
        note: str = "none"
        items: list[Item]

    say(" null}", " null, ", '{"items": [{"name": "tea"}]}')
    result = pipe.generate("Read it.", PICTURE, schema=Receipt)
    assert result.instances == [Receipt(tax=None, items=[Item(name="tea")])]
    assert list(result.confidence[0]) == ["tax", "items[0].name"]


@pytest.mark.parametrize(
    "options",
    [
        {"schema": SCHEMA},
        {"schema": SCHEMA, "images": PICTURE, "by_field": False},
        {"schema": SCHEMA | {"dependentRequired": {"total": ["shopName"]}}, "images": PICTURE},
    ],
)
def test_what_stays_one_answer(pipe, say, options):
    asked = say('{"shopName": "Bell", "total": 2}')
    assert pipe.generate("Read it.", **options).parsed == [{"shopName": "Bell", "total": 2}]
    assert len(asked()) == 1


def test_a_cancelled_request_has_no_value(pipe):
    cancel = threading.Event()
    cancel.set()
    assert pipe.generate("Read it.", PICTURE, schema=SCHEMA, cancel=cancel).parsed == [None]


def test_a_video_is_encoded_once_for_all_fields(pipe, say):
    say('Bell"', '12.50"}')
    metrics = pipe.generate("Read it.", videos=[[PICTURE, picture(64, 64)[::-1]]], schema=SCHEMA).perf_metrics
    assert metrics.encoded_tiles == 2
