"""JSON schemas beyond llguidance's keywords. Answers are sampled from the grammar, and validated by other libraries."""

import collections
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from llguidance import LLMatcher, LLTokenizer
from pydantic import Field

import ovgenai
from ovgenai.runtime.decoding.grammar import Grammar
from ovgenai.runtime.decoding.schema.reading import Schema

BYTES = LLTokenizer("byte")
Colour = enum.Enum("Colour", {name: name for name in ("red", "green", "blue")})
Level = enum.IntEnum("Level", ["low", "high"])
Cat = pydantic.create_model("Cat", kind=(Literal["cat"], "cat"), lives=(Annotated[int, Field(ge=0, le=9)], ...))
Dog = pydantic.create_model("Dog", kind=(Literal["dog"], ...), tags=(set[Colour], ...))


class Tree(pydantic.BaseModel):
    kind: Literal["tree"] = "tree"
    parts: dict[Literal["top"], Annotated["Tree | Cat", Field(discriminator="kind")]]


def model_of(kind):
    return pydantic.create_model("Form", field=(kind, ...))


def answers(grammar, count=12):
    """Random ones, with a leaning to end."""
    rng, start = np.random.default_rng(0), LLMatcher(BYTES, grammar.text, log_level=0)
    for _ in range(count):
        matcher, text = start.deep_copy(), b""
        while not matcher.is_stopped():
            allowed = np.flatnonzero(
                np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            )
            weights = np.where(np.isin(allowed, list(b'",]}@<')), 4 + len(text) / 4, 1) * np.where(
                allowed < 128, 1, 0.01
            )
            weights *= np.where(np.isin(allowed, list(b"eE")), 1e-3, 1)  # exponents overflow
            token = int(rng.choice(allowed, p=weights / weights.sum()))
            assert matcher.consume_token(token)
            text += bytes([token])
        yield text.decode()


def allows(grammar, text):
    matcher = LLMatcher(BYTES, grammar.text, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


ENFORCED = [
    (Tree, '{"kind": "tree", "parts": {"top": {"kind": "cat", "lives": 9}}}'),
    (set[Colour], '["blue", "red"]'),
    (frozenset[Literal[1, 2, 3, 4, 5, 6]], "[2, 5, 6]"),
    (pydantic.conset(Colour, min_length=2), '["green", "red"]'),
    (set[bool], "[false, true]"),
    (dict[Colour, list[set[Colour]]], '{"green": [["red"]]}'),
    (dict[Level, bool], '{"1": true, "2": false}'),
    (dict[Literal["1", "é ~"], dict[Literal["a/b"], bool]], '{"é ~": {"a/b": true}}'),
    (collections.Counter[Colour], '{"red": 2}'),
    (dict[int, bool], '{"-12": true}'),
    (dict[float, bool], '{"1.5": true}'),
    (dict[bool, bool], '{"false": true}'),
    (dict[uuid.UUID, bool], f'{{"{uuid.UUID(int=7)}": true}}'),
    (dict[pydantic.constr(pattern="^[a-c]{2}$"), bool], '{"ab": true}'),
    (dict[pydantic.constr(max_length=2), bool], '{"é!": true}'),
    (pydantic.UUID1, '"c232ab00-9414-11ec-b3c8-9f6bdeced846"'),
    (pydantic.UUID4, '"919108f7-52d1-4320-9bac-f847db4148a8"'),
    (pathlib.Path, '"/a b/c.txt"'),
    (bytes, '"abc"'),
    (pydantic.Base64Bytes, '"aGk="'),
    (pydantic.Base64UrlBytes, '"-_8="'),
    (pydantic.SecretStr, '"x"'),
    (ipaddress.IPv4Address, '"10.0.0.255"'),
    (pydantic.IPvAnyAddress, '"2001:db8::1"'),
    (ipaddress.IPv4Network, '"172.16.0.0/12"'),
    (ipaddress.IPv4Interface, '"10.0.0.7/8"'),
    (ipaddress.IPv6Interface, '"fe80::1/64"'),
    (pydantic.IPvAnyInterface, '"::/0"'),
    (decimal.Decimal, "12.50"),
    (pydantic.condecimal(max_digits=5, decimal_places=2), "-120.5"),
    (pydantic.condecimal(decimal_places=2, ge=0), "12.50"),
    (pydantic.condecimal(decimal_places=2), "12"),
    (fractions.Fraction, '"-3/4"'),
    (tuple[bool, pydantic.UUID4 | None], "[true, null]"),
    (pydantic.conint(multiple_of=5, ge=0, le=99), "35"),
    (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind": "dog", "tags": ["red"]}'),
]


@pytest.mark.parametrize(("kind", "example"), ENFORCED, ids=[example for _, example in ENFORCED])
def test_pydantic_takes_whatever_the_grammar_allows(kind, example):
    grammar = Schema.read(model := model_of(kind)).grammar
    example = f'{{"field": {example}}}'
    assert allows(grammar, example)
    for text in (example, *answers(grammar)):
        model.model_validate_json(text)
        if grammar.checker:
            grammar.checker.check(text)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (set[str], '["b", "a"]', '["a", "a"]'),
        (set[tuple[int, int]], "[[1, 2], [2, 1]]", "[[1, 2], [1, 2]]"),
        (ipaddress.IPv6Network, '"2001:db8::/32"', '"2001:db8::1/32"'),
        (pydantic.IPvAnyNetwork, '"10.0.0.0/8"', '"10.0.0.1/8"'),
        (dict[datetime.date, bool], '{"2024-02-29": true}', '{"2023-02-29": true}'),
        (tuple[datetime.timedelta, bytes], '["P1DT2H", ""]', '["soon", ""]'),
        (tuple[pydantic.HttpUrl, bytes], '["https://example.org/a?b=1", ""]', '["a b", ""]'),
        (tuple[pydantic.AnyUrl, pydantic.PostgresDsn], '["ftp://a", "postgres://a:1,b:2/c"]', '["ftp://a", "c"]'),
        (pydantic.Json[int], '"12"', '"{"'),
    ],
    ids=range(9),
)
def test_what_the_grammar_cannot_enforce_is_validated_afterwards(kind, good, bad):
    grammar = Schema.read(model_of(kind)).grammar
    good = f'{{"field": {good}}}'
    assert allows(grammar, good)
    grammar.checker.check(good)
    with pytest.raises(ovgenai.InputError, match="of the field field"):
        grammar.checker.check(f'{{"field": {bad}}}')


DIGIT, FLAG = {"type": "integer", "minimum": 0, "maximum": 9}, {"type": "boolean"}
PAIR = {"type": "object", "properties": {"a": FLAG, "b": DIGIT}}
KEYWORDS = {
    "oneOf": {"oneOf": [DIGIT | {"multipleOf": 2}, DIGIT | {"multipleOf": 3}]},
    "uniqueItems": {"type": "array", "items": DIGIT, "minItems": 4, "maxItems": 4, "uniqueItems": True},
    "not": DIGIT | {"not": {"maximum": 4}},
    "contains": {"type": "array", "items": FLAG, "maxItems": 2, "contains": {"const": True}},
    "maximum": PAIR
    | {"required": ["a", "b"], "if": {"properties": {"a": {"const": True}}}}
    | {"then": {"properties": {"b": {"maximum": 2}}}},
    "required": PAIR | {"dependentRequired": {"b": ["a"]}},
    "propertyNames": PAIR | {"propertyNames": {"not": {"const": "a"}}},
    "minProperties": PAIR | {"minProperties": 2, "additionalProperties": False},
    "pattern": {"type": "string", "pattern": "^(?=.*a)(?!b)[ab]{2}$"},
}


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_an_answer_passes_exactly_if_it_suits_the_schema(keyword):
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": KEYWORDS[keyword]}}}
    schema["properties"]["rows"] |= {"minItems": 1, "maxItems": 1}
    grammar, verdicts = Schema.read(schema := schema | {"required": ["rows"]}).grammar, set()
    for text in answers(grammar, 40):
        verdicts.add(is_valid := jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)))
        if is_valid:
            grammar.checker.check(text)
        else:
            with pytest.raises(ovgenai.InputError, match=rf"the rule {keyword} of the field rows\[0\]"):
                grammar.checker.check(text)
    assert verdicts == {True, False}


def test_an_answer_too_large_to_check_is_an_input_error():
    checker = Schema.read({"type": "array", "uniqueItems": True}).grammar.checker
    for text in (f"[{'1' * 5000}]", "[" * 5000 + "]" * 5000):
        with pytest.raises(ovgenai.InputError, match="cannot be checked"):
            checker.check(text)


def test_a_key_that_only_a_condition_demands_can_be_written():
    schema = PAIR | {"if": {"required": ["a"]}, "then": {"required": ["c"]}}
    assert allows(Schema.read(schema).grammar, '{"a": true, "c": 1}')


def test_the_instruction_describes_sets_and_keys():
    assert Schema.read(model_of(tuple[()] | set[int] | dict[Colour, int])).instruction.endswith(
        'as a list without repeats or as an object, each key as one of "red", "green", "blue").'
    )


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"type": "money"}, "the type of the field lines.price is wrong"),
        ({"type": "string", "pattern": "("}, "the pattern of the field lines.price is wrong"),
        ({"$ref": "#/$defs/absent"}, "the field lines.price refers to #/.defs/absent"),
        (DIGIT | {"minimum": 10}, "no answer can be held to the field lines.price .*Correct or simplify"),
        ({"patternProperties": {"a": FLAG, "b": DIGIT}}, "no answer can be held to the field lines.price"),
    ],
    ids=range(5),
)
def test_a_refusal_names_the_field(part, message):
    lines = {"type": "object", "properties": {"name": FLAG, "price": part}, "required": ["price"]}
    with pytest.raises(ovgenai.InputError, match=message):
        Schema.read({"type": "object", "properties": {"paid": FLAG, "lines": lines}, "required": ["lines"]})


def test_no_reference_is_ever_fetched(tmp_path):
    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    asked = []
    (file := tmp_path / "part.json").write_text("{}", "utf-8")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/part.json"
        try:
            for part in ({"$ref": url}, {"not": {"$ref": url}}, {"not": {"$ref": file.as_uri()}}):
                with pytest.raises(ovgenai.InputError, match=r"the field a refers to .* nothing is fetched"):
                    Schema.read({"properties": {"a": part}})
            Grammar.of(ovgenai.StructuredOutputConfig(json_schema={"$schema": url, "not": FLAG})).checker.check("1")
        finally:
            server.shutdown()
    assert asked == []


def test_api_cli_batch_and_server_enforce_and_validate(llm, cli, package, tmp_path):
    from fastapi.testclient import TestClient

    from ovgenai.server.app import create_app

    def served(schema, **more):
        form = {"type": "json_schema", "json_schema": {"schema": schema}}
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "response_format": form} | more
        return client.post("/v1/chat/completions", json=body)

    def batch_row(schema):
        (source := tmp_path / "in.jsonl").write_text(json.dumps({"prompt": "Hi", "schema": schema}), "utf-8")
        (output := tmp_path / "out.jsonl").unlink(missing_ok=True)
        ovgenai.run_batch(package("llama"), source, output, progress=False)
        return json.loads(output.read_bytes())

    def structured(schema):
        return pipe.generate("Hi", structured_output_config=ovgenai.StructuredOutputConfig(json_schema=schema))

    pipe, model = llm("llama"), model_of(tuple[pydantic.conset(Colour, min_length=3), pydantic.UUID4])
    good = model.model_json_schema() | {"additionalProperties": False}
    bad = model_of(pydantic.conset(pydantic.conint(ge=0, le=1), min_length=3, max_length=3)).model_json_schema()
    bad, message = bad | {"additionalProperties": False}, "broke the rule uniqueItems of the field field"
    with TestClient(create_app({"m": pipe}), base_url="http://localhost") as client:
        texts = [served(good).json()["choices"][0]["message"]["content"], structured(good), batch_row(good)["text"]]
        errors = [served(bad).json()["error"]["message"], served(bad, stream=True).text, batch_row(bad)["error"]]
    texts += [
        pipe.generate("Hi", schema=model).texts[0],
        cli("run", package("llama"), "Hi", "--schema", json.dumps(good))[1],
    ]
    assert [model.model_validate_json(text).field[0] for text in texts] == [set(Colour)] * 5
    code, out, error = cli("run", package("llama"), "Hi", "--schema", json.dumps(bad))
    assert (code, out, [message in each for each in (error, *errors)]) == (2, "", [True] * 4)
    for ask in (structured, lambda schema: pipe.generate("Hi", schema=schema)):
        with pytest.raises(ovgenai.InputError, match=message):
            ask(bad)
