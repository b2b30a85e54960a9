"""Backward compatibility of the public surface and of stored packages."""

import pytest

from tests.promises import stored, surface


def test_no_name_signature_flag_or_route_is_lost_or_added_unnoticed():
    now, recorded = surface.surface(), surface.recorded()
    assert sorted(recorded - now) == [], "Programs rely on these. Keep them working."
    assert sorted(now - recorded) == [], "If these are meant to be public, run `python -m tests.promises.surface`."


@pytest.mark.parametrize("archive", sorted(stored.HERE.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_package_opens_and_gives_its_answer(archive, tmp_path):
    expected = stored.restore(archive, tmp_path)
    assert len(expected) > 1
    assert stored.answer(tmp_path) == pytest.approx(expected, abs=2e-3)
