"""Scene change detection, which decides when `watch` runs the model."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.media.change import Scene
from tests.support.scenes import filmed, room

LEVELS = 12
LIGHT = st.one_of(
    st.fixed_dictionaries({"gain": st.floats(0.5, 1.3), "slope": st.floats(-0.1, 0.1), "noise": st.floats(0, 10)}),
    st.fixed_dictionaries({"shift": st.floats(-40, 40), "noise": st.floats(0, 10)}),
)


@given(LIGHT, st.booleans(), st.sampled_from([(64, 48), (320, 240)]))
def test_noise_and_light_are_no_change(light, plain, size):
    rng, pixels = np.random.default_rng(0), room(size, plain=plain)
    before, after = Scene(filmed(pixels, rng)), Scene(filmed(pixels, rng, **light))
    assert not before.differs(after, LEVELS)
    assert not after.differs(before, LEVELS)


@given(LIGHT, st.booleans(), st.integers(0, 300), st.integers(150, 225), st.sampled_from(["red", "black", "#2864c8"]))
def test_a_small_object_that_comes_or_goes_is_a_change_in_any_light(light, plain, left, top, colour):
    rng = np.random.default_rng(0)
    before = Scene(filmed(room(plain=plain), rng))
    after = Scene(filmed(room(parcel=(left, top, 12), colour=colour, plain=plain), rng, **light))
    assert before.differs(after, LEVELS)
    assert after.differs(before, LEVELS)


def test_a_covered_lens_another_colour_and_another_size_are_changes():
    flat = [np.full((240, 320, 3), colour, np.uint8) for colour in (0, 140, (200, 30, 30), (30, 200, 30))]
    for before, after in ((room(), flat[0]), (room(), flat[1]), (flat[2], flat[3]), (room(), room((321, 240)))):
        assert Scene(before).differs(Scene(after), LEVELS)
