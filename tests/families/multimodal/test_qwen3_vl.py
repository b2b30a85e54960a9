"""Qwen3-VL: resizing, DeepStack features and timestamped video."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as video_resize

import ovgenai
from ovgenai.errors import ModelError
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL
from ovgenai.families.multimodal.qwen3_vl import Qwen3VL
from ovgenai.families.text import llama
from ovgenai.media.images import Size
from ovgenai.media.video import open_video
from ovgenai.settings import Settings
from tests.families.multimodal.test_parity import assert_answers_as_reference, assert_rows_close
from tests.families.multimodal.test_video import PROMPT, check, expected
from tests.support import clips, reference
from tests.support.awkward import picture

NAME = "qwen3_vl"
ROPE = {"mrope_interleaved": True, "mrope_section": [24, 20, 20], "rope_type": "default"}
sizes = st.builds(Size, st.integers(32, 6000), st.integers(32, 6000))


def released(rope=ROPE, family=Qwen3VL, **vision):
    """Qwen3-VL-4B-Instruct."""
    text = {"head_dim": 128, "hidden_size": 2560, "max_position_embeddings": 262144, "rope_scaling": rope}
    tower = {"depth": 24, "hidden_size": 1024, "deepstack_visual_indexes": [5, 11, 17]} | vision
    return family(Settings({"text_config": text, "vision_config": tower}, "config"), limits(65536, 16777216))


def limits(least, most):
    return Settings({"size": {"shortest_edge": least, "longest_edge": most}}, "processor")


def test_released_token_counts():
    family = released()
    assert family.columns.width(llama.QWEN3_VL(family.text_config).hidden_size) == 4 * 2560
    assert [family.plan(Size(540, 768), detail).tokens for detail in ("reference", "low")] == [408, 117]
    video = family.video_format(limits(4096, 25165824))
    assert [video.plan(Size(720, 1280), "reference", None, frames).tokens for frames in (8, 768)] == [880, 28]
    assert video.plan(Size(720, 1280), "low", None, 8).tokens == 120


@given(sizes)
def test_pictures_are_resized_as_the_reference_does(size):
    assert released().plan(size, "reference").sizes == (smart_resize(*size, 32, 65536, 16777216),)


@pytest.mark.parametrize("least", [4096, 2**22])
@given(size=sizes, frames=st.integers(2, 768))
@example(size=Size(1792, 3200), frames=5)  # beyond the limit, since five frames count as six
@example(size=Size(12, 700), frames=4)
def test_a_video_shares_its_pixels_between_its_frames(least, size, frames):
    ours = released().video_format(limits(least, 25165824)).plan(size, "reference", None, frames)
    assert ours.sizes == (video_resize(frames, *size, 2, 32, least, 25165824),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"deepstack_visual_indexes": [5, 24]}, "deepstack_visual_indexes"),
        ({"deepstack_visual_indexes": [11, 5]}, "deepstack_visual_indexes"),
        ({"num_position_embeddings": 2000}, "num_position_embeddings is 2000"),
        ({"rope": ROPE | {"mrope_interleaved": False}}, "rope_scaling.mrope_interleaved is False"),
        ({"family": Qwen2VL}, "rope_scaling.mrope_interleaved is True"),
    ],
)
def test_refused_settings(changes, message):
    with pytest.raises(ModelError, match=message):
        released(**changes)


@pytest.mark.parametrize(("width", "height"), [(320, 192), (128, 32), (64, 1024)])
@torch.no_grad()
def test_deepstack_features(checkpoint, vlm, width, height):
    image, (model, processor) = picture(width, height), reference.load(checkpoint(NAME))
    theirs = model.get_image_features(**processor.image_processor([image], return_tensors="pt")).deepstack_features
    ours = vlm(NAME).encode_image(image, detail="reference").extra_columns
    for columns, [features] in zip(np.split(ours, 2, 1), theirs, strict=True):
        assert_rows_close(columns, features.numpy(), 1e-4)


@pytest.mark.parametrize("stages", [2, 3])
def test_a_split_decoder_takes_deepstack_features(checkpoint, tmp_path, stages):
    package = ovgenai.export_model(checkpoint(NAME), tmp_path, weights="f32", stages=stages, progress=False)
    assert_answers_as_reference(ovgenai.VLMPipeline(package, precision="f32"), checkpoint(NAME), "two")


@pytest.mark.parametrize(("count", "fps"), [(2, None), (4, 4.0), (5, None), (5, 0.5), (7, 1.0), (12, 0.3)])
def test_video_frames_match_the_reference(checkpoint, vlm, count, fps):
    """From seven frames on, they are shrunk."""
    frames, metadata = clips.moving(count, 128, 96), [ovgenai.VideoMetadata(fps=fps)] if fps else None
    check(vlm(NAME), expected(checkpoint(NAME), frames, fps), videos=[frames], videos_metadata=metadata)


def test_a_video_with_a_picture_on_the_stateful_backend(checkpoint, vlm):
    frames, still = clips.moving(4, 128, 96), picture(64, 96)
    pipe = vlm(NAME, preprocess="host", ATTENTION_BACKEND="SDPA", prefill_chunk=7)
    check(pipe, expected(checkpoint(NAME), frames, images=[still]), videos=[frames], images=[still])


def test_a_single_frame_is_repeated_to_fill_a_temporal_patch(vlm):
    frame = clips.moving(1, 128, 96)
    one, two = (vlm(NAME).generate(PROMPT, videos=[frame * count], max_new_tokens=8) for count in (1, 2))
    assert one.token_ids == two.token_ids


def test_a_video_file_keeps_its_timestamps(checkpoint, vlm, tmp_path):
    path, taken = clips.write(tmp_path / "a.mp4", clips.moving(50, 128, 96), 5), [0, 12, 24, 37, 49]
    answer = expected(checkpoint(NAME), list(open_video(path).read(taken)), 5, numbers=taken)
    check(vlm(NAME), answer, videos=[path], fps=0.5)


@pytest.mark.parametrize("budget", [20, 40])
def test_a_video_file_stays_within_the_token_budget(vlm, tmp_path, budget):
    path = clips.write(tmp_path / "a.mp4", clips.moving(50, 128, 96), 5)
    assert (
        0
        < vlm(NAME).generate(PROMPT, videos=[path], max_visual_tokens=budget, max_new_tokens=1).usage.visual_tokens
        <= budget
    )
