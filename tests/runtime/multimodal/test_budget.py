"""The visual token budget, shared between pictures and videos."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.families.registry import read_modalities
from ovgenai.media.images import Picture, Size
from ovgenai.media.video import Video
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.multimodal.budget import plan_media

sizes = st.builds(Size, st.integers(20, 2000), st.integers(20, 2000))


def planned(folder, visuals, limit, **options):
    return plan_media(read_modalities(folder), [Attachment(visuals, ovgenai.GenerationConfig(**options))], limit)


def film(seconds, size=Size(720, 1280)):  # noqa: B008
    return Video("film", size, np.arange(30 * seconds), 30, None, seconds, is_file=True)


@pytest.mark.parametrize("name", ["qwen2_vl", "smolvlm", "idefics3"])
@given(st.lists(sizes, max_size=5), st.lists(st.integers(1, 600), max_size=2), st.integers(120, 3000))
def test_a_budget_holds_and_shrinks_plans_only_when_exceeded(checkpoint, name, pictures, films, limit):
    visuals = [*(Picture("", size, None) for size in pictures), *map(film, films)]
    free, held = (planned(checkpoint(name), visuals, budget, detail="reference") for budget in (None, limit))
    assert sum(item.tokens for item in held) <= limit
    assert all(0 < ours.tokens <= theirs.tokens for ours, theirs in zip(held, free, strict=True))
    if sum(item.tokens for item in free) <= limit:
        assert [item.plan for item in held] == [item.plan for item in free]


def test_a_small_picture_leaves_its_share_to_the_large_ones_in_any_order(checkpoint):
    visuals = [Picture("", Size(side, side), None) for side in (900, 56, 900)]
    assert [item.tokens for item in planned(checkpoint("qwen2_vl"), visuals, 204)] == [100, 4, 100]


def test_a_long_video_is_sampled_more_sparsely_with_a_warning(checkpoint):
    with pytest.warns(UserWarning, match="budget of 4096"):
        video, photo = planned(checkpoint("qwen2_vl"), [film(3600), Picture("", Size(900, 900), None)], None)
    assert 3500 < video.tokens + photo.tokens <= 4096
    assert photo.tokens >= video.plan.tokens >= 48
    assert video.visual.times[-1] > 3500
