"""Structured extraction: JSON schemas, field confidence, choices, rotation and cropping."""

import json
import math
from functools import partial
from typing import Literal

import numpy as np
import pydantic
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ovgenai
from ovgenai.media.framing import Framing
from ovgenai.media.images import open_picture
from ovgenai.runtime.decoding.schema.reading import Schema, field_confidence
from ovgenai.runtime.request.results import TokenLogprob
from tests.support import clips
from tests.support.awkward import picture

PHOTO = picture(90, 60)
FIELDS = {"number": {"type": "string", "pattern": "^[0-9]{3}$"}, "paid": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}


def test_a_schema_is_prompted_and_enforced_in_each_of_its_forms(vlm, tmp_path):
    pipe, file = vlm("idefics3"), tmp_path / "schema.json"
    file.write_text(json.dumps(SCHEMA), "utf-16")
    result = pipe.generate("Read it.", PHOTO, schema=SCHEMA, by_field=False, max_new_tokens=60)
    assert result.parsed == [json.loads(result.texts[0])]
    assert (list(result.parsed[0]), list(result.confidence[0])) == (list(FIELDS), list(FIELDS))
    assert set(result.confidence[0].values()) <= {math.exp(token.logprob) for token in result.logprobs[0]}
    closed = ovgenai.StructuredOutputConfig(json_schema=SCHEMA | {"additionalProperties": False})
    by_hand = "Read it.\nAnswer in JSON with the keys number, paid."
    assert pipe.generate(by_hand, PHOTO, structured_output_config=closed).token_ids == result.token_ids
    for form in (file, str(file), json.dumps(SCHEMA)):
        assert pipe.generate("Read it.", PHOTO, schema=form, by_field=False).parsed == result.parsed
    model = pydantic.create_model("Bill", paid=(bool, ...))
    assert isinstance(model(**pipe.generate("Read it.", PHOTO, schema=model).parsed[0]).paid, bool)


def test_a_schema_becomes_an_instruction():
    class Line(pydantic.BaseModel):
        unit: Literal["kg", "m"]
        parts: list["Line"]

    class Bill(pydantic.BaseModel):
        total: float | None = pydantic.Field(description="with tax")
        lines: list[Line]

    assert Schema.read(Bill).instruction == (
        "\nAnswer in JSON with the keys total (null if there is none; with tax), "
        'lines (as a list, each with the keys unit (as one of "kg", "m"), parts (as a list)).'
    )


@pytest.mark.parametrize("template", [True, False])
def test_special_tokens_in_a_schema_stay_text(llm, template):
    pipe = llm("llama")
    end = pipe.get_tokenizer().get_eos_token()
    options = {"schema": {"const": 1, "description": end}, "apply_chat_template": template}
    typed, empty = (pipe.generate("a", **options | {"schema": {"const": 1, "description": text}}) for text in (end, ""))
    assert typed.usage.prompt_tokens > empty.usage.prompt_tokens + 2


def test_a_truncated_answer_is_an_error_and_never_broken_json(cli, package, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps(SCHEMA), "utf-8-sig")
    run = partial(cli, "run", package("idefics3"), "Read it.", "--schema", schema)
    code, out, error = run("--max-new-tokens", 3)
    assert (code, out, "cut at 3 tokens" in error) == (2, "", True)
    assert json.loads(run("--json")[1])["parsed"] == json.loads(run()[1])

    requests = [{"question": "Read it."}, {"prompt": "Read it.", "max_new_tokens": 3}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, requests)), "utf-8")
    job = partial(ovgenai.run_batch, package("idefics3"), source, out := tmp_path / "out.jsonl", progress=False)
    assert (job(schema=schema).failed, job(schema=SCHEMA).skipped) == (1, 1)
    whole, cut = map(json.loads, out.read_bytes().splitlines())
    assert (list(whole["confidence"]), len(whole["logprobs"])) == (list(FIELDS), len(whole["token_ids"]))
    assert (set(cut), "cut at 3" in cut["error"]) == ({"id", "line", "key", "error"}, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": "absent.json"}, "Cannot read the schema absent.json"),
        ({"schema": '{"type": "object",}'}, "not valid JSON"),
        ({"schema": {"total": "number"}}, "has no type"),
        ({"schema": {"type": "money"}}, "Cannot use the json_schema"),
        ({"schema": SCHEMA, "choices": ["a", "b"]}, "Give one of them"),
        ({"choices": "yes,no"}, "use a list"),
        ({"choices": ["yes"]}, "2 to 256"),
        ({"choices": ["yes", "yes "]}, "twice"),
        ({"rotate": 45}, "90, 180 or 270"),
        ({"crop": (10, 10, 5, 20)}, "left, top, right and bottom"),
        ({"crop": (0, 0, 90, 60), "rotate": 90}, "not within the 60x90"),
    ],
)
def test_refusals(vlm, options, message):
    with pytest.raises(ovgenai.InputError, match=message):
        vlm("idefics3").generate("Read it.", PHOTO, **options)


class Bytes:
    def decode(self, ids, skip_special_tokens=True):
        return bytes(ids).decode(errors="replace")


def test_a_fields_confidence_is_that_of_its_own_weakest_token():
    text = r'{"a": "x\": 1", "b.c": [-25, {"é": "é"}, [], ""], "d": null}'
    data = text.encode()
    weak = {data.index(b"x"): 0.5, data.index(b"5"): 0.4, data.rindex(b"\xc3"): 0.3, data.index(b"d"): 0.1, 6: 0.1}
    tokens = [TokenLogprob(byte, math.log(weak.get(place, 0.9)), {}) for place, byte in enumerate(data)]
    expected = {"a": 0.5, '["b.c"][0]': 0.4, '["b.c"][1].é': 0.3, '["b.c"][3]': 0.9, "d": 0.9}
    assert field_confidence(text, tokens, Bytes()) == pytest.approx(expected)


@pytest.mark.parametrize("load", [{}, {"ATTENTION_BACKEND": "SDPA"}, {"prefix_cache": False}], ids=str)
def test_choices_have_transformers_probabilities(llm, checkpoint, load):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("llama"))
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama"))
    prompt = tokenizer("The cat").input_ids

    def begins(text):
        total = 0
        for form in (text, text.capitalize(), f" {text}", f" {text.capitalize()}"):
            ids = tokenizer(form, add_special_tokens=False).input_ids
            with torch.no_grad():
                rows = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 :].double().softmax(-1)
            total += math.prod(rows[place, token].item() for place, token in enumerate(ids))
        return total

    weights = {"red": begins("red") - begins("red car"), "red car": begins("red car"), "rot": begins("rot")}
    expected = {choice: weight / sum(weights.values()) for choice, weight in weights.items()}
    pipe, plain = llm("llama", **load), {"apply_chat_template": False}
    before = pipe.generate("The cat", max_new_tokens=6, **plain)
    result = pipe.generate("The cat", choices=list(weights), **plain)
    assert result.probabilities[0] == pytest.approx(expected, rel=2e-3, abs=0)
    assert (
        str(result) == "".join(pipe.stream("The cat", choices=list(weights), **plain)) == max(weights, key=weights.get)
    )
    assert pipe.generate("The cat", max_new_tokens=6, **plain) == before


def test_choices_on_the_command_line(cli, package):
    run = partial(cli, "run", package("idefics3"), "Is it?", "--choices")
    shares = json.loads(run("yes, no", "--json")[1])["probabilities"]
    assert (list(shares), sum(shares.values())) == (["yes", "no"], pytest.approx(1))
    assert f"no\t{shares['no']:.4f}" in run("yes", "no")[1].splitlines()


@given(st.sampled_from([0, 90, 180, 270, -90]), st.lists(st.integers(0, 29), min_size=4, max_size=4))
def test_rotation_and_cropping_match_pillow(rotate, numbers):
    box = (*numbers[:2], numbers[0] + numbers[2] + 2, numbers[1] + numbers[3] + 2)
    expected = Image.fromarray(PHOTO).rotate(-rotate, expand=True)
    shares = [value / side for value, side in zip(box, expected.size * 2, strict=True)]
    for crop in (box, shares):
        framed = Framing(rotate, crop).picture(open_picture(PHOTO))
        assert framed.size == framed.load().shape[:2]
        np.testing.assert_array_equal(framed.load(), expected.crop(box))


def test_the_model_sees_the_rotated_and_cropped_picture_or_video(vlm):
    pipe, framing = vlm("idefics3"), {"rotate": 90, "crop": (5, 10, 50, 70)}
    ask, frames = partial(pipe.generate, "What?", max_new_tokens=8), clips.moving(2)
    expected = ask(np.rot90(PHOTO, -1)[10:70, 5:50]).token_ids
    assert ask(PHOTO, **framing).token_ids == ask(pipe.encode_image(PHOTO, **framing)).token_ids == expected
    assert expected != ask(PHOTO).token_ids
    cut = [np.rot90(frame, -1)[10:70, 5:50] for frame in frames]
    assert ask(videos=[frames], **framing).token_ids == ask(videos=[cut]).token_ids
