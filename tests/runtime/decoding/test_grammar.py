"""Structured output by constrained decoding. The model is random, so what is valid here is the grammar's doing."""

import json
import re

import pytest

import ovgenai
from ovgenai import StructuredOutputConfig
from tests.support.awkward import picture

SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "grün"]}, "count": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["colour", "count"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("search", [{}, {"do_sample": True, "num_return_sequences": 4}, {"num_beams": 3}])
@pytest.mark.parametrize("schema", [SCHEMA, "\ufeff" + json.dumps(SCHEMA)], ids=["dict", "text"])
def test_json_about_a_picture(vlm, search, schema):
    structure = StructuredOutputConfig(json_schema=schema)
    result = vlm("qwen2_vl").generate("Hi", picture(60, 40), structured_output_config=structure, **search)
    assert set(result.finish_reasons) == {ovgenai.GenerationFinishReason.STOP}
    for answer in map(json.loads, result.texts):
        assert answer["colour"] in ("red", "grün")
        assert answer["count"] in range(100)


@pytest.mark.parametrize(
    "structure",
    [{"regex": r"(yes|no), [0-9]{3}"}, {"grammar": 'root ::= ("yes" | "no") ", " d d d\nd ::= [0-9]'}],
    ids=["regex", "ebnf"],
)
def test_regex_and_grammar(llm, structure):
    text = llm("llama").generate("Hi", structured_output_config=StructuredOutputConfig(**structure))
    assert re.fullmatch(r"(yes|no), \d{3}", text)


def test_an_open_ended_pattern_may_end_only_once_it_matches(llm):
    stop = llm("llama").get_tokenizer().encode("x", add_special_tokens=False).input_ids.data[0, 0].item()
    structure = StructuredOutputConfig(regex="[ab]{5,}")
    text = llm("llama").generate("Hi", structured_output_config=structure, stop_token_ids={stop}, max_new_tokens=200)
    assert re.fullmatch("[ab]{5,199}", text)


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        ({"json_schema": "{"}, "Cannot use the json_schema"),
        ({"json_schema": {"type": "colour"}}, "Cannot use the json_schema"),
        ({"json_schema": '{"items":' * 5000 + "{}" + "}" * 5000}, "Cannot use the json_schema"),
        ({"regex": "("}, "Cannot use the regex"),
        ({"grammar": "root ::= missing"}, "Cannot use the grammar"),
        ({"regex": "a", "grammar": "b"}, "exactly one"),
        ({"structural_tags_config": "a"}, "Unknown option"),
    ],
    ids=range(7),
)
def test_bad_structured_output_configs(llm, structure, cause):
    with pytest.raises(ovgenai.InputError, match=cause):
        llm("llama").generate("Hi", structured_output_config=StructuredOutputConfig(**structure))
