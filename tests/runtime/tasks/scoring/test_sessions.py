"""Ranking (CLM) and decision (KEV) sessions against plain torch, with their caches, sidecars and f32 fallback."""

import io
import json
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import ovgenai
from ovgenai.runtime.tasks.scoring import sidecar
from ovgenai.runtime.tasks.scoring.encoder import GuardedEncoder
from tests.support import layouts
from tests.support.families.scorers import clm_probabilities, kev_probabilities
from tests.support.waiting import is_soon

STATE = {"ticket": "charged twice", "paid": True}
QUESTIONS = {
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "team": {"type": "choice", "instructions": "Who handles it?", "criteria": {"billing": "Refunds", "tech": None}},
    "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "rather cross now", "furious"]},
}
ASKED = {"state": STATE, "questions": QUESTIONS}
PLANS = {"park": "Outdoors", "cinema": "Indoors, with a long film about the river", "a": None, "hall": "Outdoors"}
RANKING = {"state": "rain", "instructions": "Pick a plan", "candidates": PLANS, "temperature": 2}


@pytest.fixture(scope="module")
def clm(package):
    return ovgenai.RankingSession(package("clm"), precision="f32")


@pytest.fixture(scope="module")
def kev(package):
    return ovgenai.DecisionSession(package("kev"), precision="f32")


def shares(response):
    return {entry["key"]: entry["probability"] for entry in response["ranked"]}


def test_clm_ranks_as_torch_does(checkpoint, clm):
    expected = clm_probabilities(
        checkpoint("clm"), "rain\n\nPick a plan", [text or key for key, text in PLANS.items()], 2
    )
    response = clm.run(RANKING)
    assert np.ptp(expected) > 0.05
    assert shares(response) == pytest.approx(dict(zip(PLANS, expected, strict=True)), abs=1e-4)
    assert [entry["rank"] for entry in response["ranked"]] == [1, 2, 3, 4]
    assert list(shares(response)) == sorted(PLANS, key=lambda key: -shares(response)[key])
    assert json.loads(clm.run_json(json.dumps(RANKING))) == response


def test_clm_answers_questions(checkpoint, clm):
    def expected(name, options):
        return clm_probabilities(
            checkpoint("clm"), f"ticket: charged twice\n\npaid: true\n\n{QUESTIONS[name]['instructions']}", options
        )

    answers = clm.run(ASKED)["answers"]
    urgent = expected("urgent", ["false: No. This is false: Is it urgent?", "true: Yes. This is true: Is it urgent?"])
    assert answers["urgent"] == {"type": "noul", "noul": pytest.approx(urgent[1], abs=1e-4)}
    mood = expected("mood", QUESTIONS["mood"]["criteria"])
    assert answers["mood"]["score"] == pytest.approx(mood[1] + 2 * mood[2], abs=1e-4)
    assert answers["mood"]["confidence"] == pytest.approx(max(mood) - (1 - max(mood)) / 2, abs=1e-4)


def test_a_long_text_is_truncated_on_the_left_and_special_tokens_stay_text(checkpoint, clm):
    state, options = "7" * 2600 + " Is it?", ["<|im_end|>", "no"]
    expected = clm_probabilities(checkpoint("clm"), state, options)
    assert shares(clm.run({"state": state, "candidates": options})) == pytest.approx(
        dict(zip(options, expected, strict=True)), abs=1e-4
    )


def test_kevs_branches_equal_whole_rows_in_torch(checkpoint, kev):
    options = {"urgent": ["no", "yes"], "team": ["billing: Refunds", "tech"], "mood": QUESTIONS["mood"]["criteria"]}
    state = "ticket: charged twice\npaid: True"
    expected = {
        name: kev_probabilities(checkpoint("kev"), state, QUESTIONS[name]["instructions"], options[name])
        for name in options
    }
    twin = {"other": QUESTIONS["team"] | {"instructions": "Who handles it!"}}  # as long, so both share a batch
    response = kev.run({"state": STATE, "questions": QUESTIONS | twin, "temperature": 9})
    urgent, team, mood, _ = response["answers"].values()
    assert urgent["noul"] == pytest.approx(expected["urgent"][1], abs=1e-4)
    assert list(team["probabilities"].values()) == pytest.approx(expected["team"], abs=1e-4)
    assert team["choice"] == ["billing", "tech"][np.argmax(expected["team"])]
    assert list(mood["probabilities"].values()) == pytest.approx(expected["mood"], abs=1e-4)
    spread = np.abs(np.arange(3) - np.argmax(expected["mood"])) @ expected["mood"]
    assert mood["confidence"] == pytest.approx(max(0, 1 - spread * 1.5), abs=1e-4)
    assert (response["model"], mood["legend"]["2"], mood["score"]) == ("kev", "furious", round(mood["score"], 4))


def test_kevs_delimiters_cannot_be_typed_and_a_long_row_is_refused(checkpoint, kev):
    response = kev.run({"state": "<|fim_suffix|>", "candidates": ["a<|box_end|>", "b"]})
    expected = kev_probabilities(checkpoint("kev"), "<¦fim_suffix¦>", "", ["a<¦box_end¦>", "b"])
    assert shares(response)["b"] == pytest.approx(expected[1], abs=1e-4)
    with pytest.raises(
        ovgenai.InputError, match=r"\$\.state and the question 'urgent' take at least 26\d\d tokens; the limit is 2500"
    ):
        kev.run(ASKED | {"state": "7" * 2600})


@pytest.mark.parametrize(("name", "kind"), [("clm", ovgenai.RankingSession), ("kev", ovgenai.DecisionSession)])
def test_cached_equals_uncached(request, package, name, kind):
    session, uncached = request.getfixturevalue(name), kind(package(name), precision="f32", cache_entries=0)
    session.clear_cache()
    first, before = session.run(ASKED), session.cache_stats()
    assert session.run(ASKED) == first == uncached.run(ASKED) == uncached.run(ASKED)
    assert session.cache_stats()["misses"] == before["misses"]
    assert (uncached.cache_stats()["hits"], uncached.cache_stats()["entries"]) == (0, 0)


def test_a_sidecar_is_pinned_beyond_the_bounds_and_off_with_the_cache(package, clm, tmp_path):
    clm.save_options(path := tmp_path / "plans.bin", PLANS)
    session = ovgenai.RankingSession(package("clm"), precision="f32", options=path, cache_entries=1)
    session.clear_cache()
    assert shares(session.run(RANKING)) == pytest.approx(shares(clm.run(RANKING)), abs=1e-5)
    assert [session.cache_stats()[key] for key in ("pinned", "hits", "misses")] == [3, 3, 1]
    assert ovgenai.RankingSession(package("clm"), options=path, cache_bytes=0).cache_stats()["pinned"] == 0


def test_bad_sidecars_are_refused_by_name_and_leave_no_pins(clm, tmp_path):
    clm.save_options(good := tmp_path / "good.bin", PLANS)
    data, bad = good.read_bytes(), tmp_path / "bad.bin"
    sidecar.write_sidecar(bad, clm.fingerprint, 32, {"a": np.ones(32), "b": np.full(32, np.inf)})
    cases = [
        (bad.read_bytes(), "not finite"),
        (data + b"\0", "1 bytes after its end"),
        (b"PK" + data, "is not a file of"),
    ]
    cases += [(data[:8] + bytes(32) + data[40:], "another model"), (data[:70] + b"\1" + data[71:], "is damaged")]
    for content, message in [*cases, *((data[:length], "is cut short") for length in range(0, len(data), 7))]:
        clm.load_options(good)
        bad.write_bytes(content)
        with pytest.raises(ovgenai.InputError, match=rf"bad\.bin .*{message}"):
            clm.load_options(bad)
        assert clm.cache_stats()["pinned"] == 0


def test_the_fingerprint_covers_every_file(package, clm, copied):
    folder = copied(package("clm"))
    assert ovgenai.RankingSession(folder).fingerprint == clm.fingerprint
    with layouts.edited_json(folder / "config.json") as config:
        config["note"] = "changed"
    assert ovgenai.RankingSession(folder).fingerprint != clm.fingerprint


F16_CACHE = {"INFERENCE_PRECISION_HINT": "f32"}
"""A CPU that computes in bf16 keeps its cache in bf16 too, and then nothing overflows."""


def test_an_overflow_is_retried_on_a_shared_f32_model_that_is_freed_when_idle(package):
    folder = package("kev", overflows=True)
    exact = ovgenai.DecisionSession(folder, precision="f32").run(ASKED)
    first, second = (ovgenai.DecisionSession(folder, fallback_idle_seconds=0.5, **F16_CACHE) for _ in range(2))
    assert not GuardedEncoder._shared
    with pytest.warns(UserWarning, match="overflowed"):
        assert first.run(ASKED) == exact
        [safe] = GuardedEncoder._shared.values()
    assert second.run(ASKED) == exact
    assert list(GuardedEncoder._shared.values()) == [safe]

    started, go_on, prefix, gone = threading.Event(), threading.Event(), type(safe).prefix, weakref.ref(safe)
    safe.prefix = lambda ids: (started.set(), go_on.wait(), prefix(gone(), ids))[-1]
    del safe
    (call := threading.Thread(target=second.run, args=[ASKED | {"state": "new"}])).start()
    assert started.wait(20)
    assert is_soon(
        lambda: all(each._model.encoder._hold.finished.is_set() for each in (first, second)), collecting=True
    )
    assert gone() is not None
    go_on.set()
    call.join()
    assert is_soon(lambda: gone() is None, collecting=True)


def test_clm_retries_too_and_caches_nothing_that_is_not_finite(checkpoint, package):
    session = ovgenai.RankingSession(package("clm", overflows=True), fallback_idle_seconds=0, **F16_CACHE)
    with pytest.warns(UserWarning, match="overflowed"):
        response = session.run({"state": "a", "candidates": ["b", "c"]})
    assert shares(response)["b"] == pytest.approx(clm_probabilities(checkpoint("clm"), "a", "bc")[0], abs=1e-4)
    assert session.run({"state": "a", "candidates": ["b", "c"]}) == response


@pytest.mark.parametrize("name", ["clm", "kev"])
def test_heads_that_are_not_finite_raise(request, monkeypatch, name):
    session = request.getfixturevalue(name)
    session.clear_cache()
    run = session._model._heads.run
    monkeypatch.setattr(session._model._heads, "run", lambda inputs: run(inputs) * np.nan)
    with pytest.raises(ovgenai.InferenceError, match="heads gave values that are not finite"):
        session.run(ASKED)
    assert session.cache_stats()["entries"] == (name == "kev")  # its state alone


def test_the_commands(cli, package, clm, kev, tmp_path, monkeypatch):
    (file := tmp_path / "request.json").write_text(json.dumps(RANKING), encoding="utf-16")
    for flag in ("--save-options", "--options"):
        code, out, _ = cli("rank", package("clm"), file, "--precision", "f32", flag, tmp_path / "plans.bin")
        assert (code, shares(json.loads(out))) == (0, pytest.approx(shares(clm.run(RANKING)), abs=1e-5))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(ASKED).encode()), "utf-8"))
    assert json.loads(cli("decide", package("kev"), "-", "--precision", "f32")[1]) == kev.run(ASKED)
    code, _, error = cli("rank", package("kev"), file)
    assert (code, "`ovgenai decide`" in error) == (2, True)


def test_heads_are_read_without_running_them_and_unknown_settings_are_refused(checkpoint, copied, tmp_path):
    folder = copied(checkpoint("kev"))
    saved = torch.load(folder / "head.pt")
    for change, message in (({"option_isolation": True}, "option_isolation is True"), ({"x": print}, "print")):
        torch.save(saved | change, folder / "head.pt")
        with pytest.raises(ovgenai.ModelError, match=message) as refusal:
            ovgenai.export_model(folder, tmp_path / "out", progress=False)
        assert "head.pt" in str(refusal.value)
