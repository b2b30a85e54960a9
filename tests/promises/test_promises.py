"""Backward compatibility of the public surface and of stored packages."""

import pytest

from ovgenai.families.registry import VISION_FAMILIES, read_vision_family
from ovgenai.package.manifest import GRAPH_REVISION
from tests.promises import graphs, plans, stored, surface
from tests.support import catalogue


def test_no_promised_name_signature_flag_or_route_is_lost():
    assert sorted(surface.recorded() - surface.offered()) == [], "Programs rely on these. Keep them working."


def test_what_the_docs_name_is_recorded():
    promised = surface.promised(surface.documented_names())
    assert sorted(promised - surface.recorded()) == [], "Run `python -m tests.promises.surface`."


def test_a_new_member_is_a_promise_only_once_it_is_documented(monkeypatch, tmp_path):
    monkeypatch.setattr("ovgenai.LLMPipeline.warm_up", lambda self: None, raising=False)
    (tmp_path / "README.md").write_text("The word warm_up, and `other` code.", "utf-8")
    promised = surface.promised(surface.documented_names(tmp_path))
    assert "LLMPipeline.warm_up()" not in promised
    assert "PerfMetrics.get_ipot()" in promised, "openvino.genai's names are promised in bulk."
    (tmp_path / "README.md").write_text("Call `pipe.warm_up()`.", "utf-8")
    assert "LLMPipeline.warm_up()" in surface.promised(surface.documented_names(tmp_path))


@pytest.mark.parametrize("archive", sorted(stored.HERE.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_package_opens_and_gives_its_answer(archive, tmp_path):
    expected = stored.restore(archive, tmp_path)
    assert len(expected) > 1
    assert stored.answer(tmp_path) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", catalogue.VISION)
def test_resize_plans_and_prompt_layouts_are_those_that_stored_packages_expect(package, name):
    now, recorded = plans.samples(package(name)), plans.recorded().get(name, {})
    assert {case: now.get(case) for case in recorded} == recorded, "Stored packages rely on these. Keep them."
    assert now.keys() == recorded.keys(), "Run `python -m tests.promises.plans` to record the new samples."


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] if "tts" in case else []) for case in graphs.CASES]
)
def test_saved_graphs_change_only_with_the_graph_revision(checkpoint, case, tmp_path):
    name, weights = case.split()
    record = graphs.recorded()
    assert record["revision"] == GRAPH_REVISION, "Run `python -m tests.promises.graphs`."
    assert case in record["graphs"], f"Run `python -m tests.promises.graphs {name}`."
    now = graphs.sample(checkpoint(name), weights, tmp_path / "package")
    assert graphs.is_same(now, record["graphs"][case]), "Raise GRAPH_REVISION; run `python -m tests.promises.graphs`."


@pytest.mark.parametrize(
    ("target", "change"),
    [("position_ids", lambda patches, _: list(range(patches**2))[::-1]), ("layer_norm", lambda x, *_: x)],
)
def test_other_values_and_other_nodes_are_noticed(checkpoint, monkeypatch, target, change, tmp_path):
    monkeypatch.setattr(f"ovgenai.families.multimodal.idefics3.{target}", change)
    monkeypatch.setattr("ovgenai.export.checkpoints.checkpoint.Checkpoint.check_all_read", lambda *_: None)
    now = graphs.sample(checkpoint("idefics3"), "auto", tmp_path / "package")
    assert not graphs.is_same(now, graphs.recorded()["graphs"]["idefics3 auto"])


def test_every_vision_family_has_recorded_plans(package):
    assert {type(read_vision_family(package(name))) for name in plans.recorded()} == set(VISION_FAMILIES.values())
