"""Backward compatibility of the public surface and of stored packages."""

import pytest

from ovgenai.families.registry import VISION_FAMILIES, read_vision_family
from tests.promises import plans, stored, surface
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


def test_every_vision_family_has_recorded_plans(package):
    assert {type(read_vision_family(package(name))) for name in plans.recorded()} == set(VISION_FAMILIES.values())
