"""Scoring requests: parsing, rendering and batching."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai import InputError
from ovgenai.json_input import Json
from ovgenai.runtime.tasks.scoring.encoder import batches
from ovgenai.runtime.tasks.scoring.heads import clm_text, kev_text
from ovgenai.runtime.tasks.scoring.questions import read_request

_SCALARS = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    _SCALARS | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"candidates": {"a": 1, "a": 2}}', "$.candidates.a appears twice"),
        ('{"state": [{"x y": 1, "x y": 2}], "candidates": ["a"]}', '$.state[0]["x y"] appears twice'),
        ('{"candidates": ["a", null]}', "$.candidates[1] is null"),
        ('{"candidates": {}}', "$.candidates is empty"),
        ('{"candidates": {"a\\u0000": 1}}', "has a NUL"),
        ('{"state": "x"}', "$.candidates is null or missing"),
        ('{"candidate": ["a"]}', "$.candidate is unknown; use candidates"),
        ('{"questions": {}}', "$.questions is empty"),
        ('{"questions": {"q": null}}', "$.questions.q is null"),
        ('{"questions": {"q": {"type": "vote"}}}', "$.questions.q.type is 'vote'"),
        ('{"questions": {"q": {"type": "score", "criteria": ["a", null]}}}', "$.questions.q.criteria[1] is null"),
        ('{"questions": {"q": {"type": "noul", "criteria": {"yes": 1}}}}', "$.questions.q.criteria.yes is unknown"),
        ('{"temperature": 0, "candidates": ["a"]}', "$.temperature is 0"),
        ('{"temperature": true, "candidates": ["a"]}', "$.temperature is true"),
        ('{"state": NaN}', "$.state is not a finite number"),
        ('{"state": [9223372036854775808]}', "$.state[0] is a whole number of more than 64 bits"),
        ('{"state": "\\ud800"}', "$.state is not valid Unicode"),
        ('{"state": ' + "[" * 32 + "]" * 32 + "}", "$.state" + "[0]" * 31 + " is nested more than 32 deep"),
        ("[" * 100_000, "$ is nested more than 32 deep"),
        ("[]", "$ is []; use an object"),
        ('{"candidates": ["a"]} x', "not valid JSON"),
        (" " * (17 << 20), "larger than 16 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_request_is_refused_with_its_path(text, message):
    with pytest.raises(InputError) as refusal:
        read_request(Json.parse(text))
    assert message in str(refusal.value)


def test_a_cyclic_or_non_json_dict_is_refused():
    loop = {}
    loop["state"] = loop
    for request, message in ((loop, "nested more than 32"), ({"state": {1}}, r"\$\.state is a set"), ({1: 2}, "key 1")):
        with pytest.raises(InputError, match=message):
            Json.of(request)


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_valid_json_round_trips(value, encoding):
    assert repr(Json.parse(json.dumps(value, ensure_ascii=False).encode(encoding)).value) == repr(value)
    assert isinstance(clm_text(value) + kev_text(value), str)


@pytest.mark.parametrize(
    ("value", "for_clm", "for_kev"),
    [
        (
            {"a": 1, "b": {"c": True, "d": ["x"]}},
            "a: 1\n\nb:\n  c: true\n  d:\n    - x",
            "a: 1\nb:\n  c: True\n  d:\n    - x",
        ),
        ([{"k": 1, "m": 2}], "-\n  k: 1\n  m: 2", "- k: 1\n  m: 2"),
        ({"k": []}, "k: ", "k:\n"),
        ([1.0, 1e-5, None], "- 1.0\n- 1e-05\n- ", "- 1.0\n- 1e-05\n- "),
    ],
)
def test_rendering(value, for_clm, for_kev):
    assert (clm_text(value), kev_text(value)) == (for_clm, for_kev)


@given(st.lists(st.integers(1, 1500), max_size=40))
def test_batches_hold_each_row_once_with_little_padding(lengths):
    groups = list(batches(lengths))
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    for sizes in ([lengths[index] for index in group] for group in groups):
        assert len(sizes) == 1 or 0.9 * len(sizes) * max(sizes) <= sum(sizes) <= 1024
