"""Backward compatibility of the public surface and of stored packages."""

import pytest

from ovgenai.families.registry import VISION_FAMILIES, read_vision_family
from ovgenai.package.manifest import GRAPH_REVISION
from tests.promises import graphs, plans, stored, surface
from tests.support import catalogue


def test_no_name_signature_flag_or_route_is_lost_or_added_unnoticed():
    now, recorded = surface.surface(), surface.recorded()
    assert sorted(recorded - now) == [], "Programs rely on these. Keep them working."
    assert sorted(now - recorded) == [], "If these are meant to be public, run `python -m tests.promises.surface`."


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
