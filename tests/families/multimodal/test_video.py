"""Video against transformers."""

import numpy as np
import pytest
from transformers.video_utils import VideoMetadata as TheirMetadata

import ovgenai
from ovgenai.families.registry import read_modalities
from ovgenai.media.video import Video, open_video
from tests.support import clips, reference
from tests.support.awkward import picture

PROMPT = "What happens?"
QWENS = ["qwen2_vl", "qwen2_5_vl"]


def expected(folder, frames, fps=None, images=(), numbers=None, duration=None):
    """The video, then the pictures, then the question."""
    model, processor = reference.load(folder)
    content = [{"type": "video"}, *({"type": "image"} for _ in images), {"type": "text", "text": PROMPT}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    options = {"images": list(images)} if images else {}
    if model.config.model_type.startswith("qwen3"):
        options["do_sample_frames"] = False
    if "qwen2" in model.config.model_type:
        fps, numbers = fps or 2.0, None  # the default is the makers'
    if fps:
        numbers = list(range(len(frames))) if numbers is None else numbers
        options["video_metadata"] = [TheirMetadata(len(frames), fps, duration=duration, frames_indices=numbers)]
    inputs = processor(text=[text], videos=[[np.stack(frames)]], return_tensors="pt", **options)
    return reference.greedy_from(model, processor, inputs, 12)


def check(pipe, answer, **request):
    result = pipe.generate(PROMPT, max_new_tokens=12, detail="reference", **request)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)


@pytest.mark.parametrize("name", [*QWENS, "smolvlm"])
@pytest.mark.parametrize(
    ("count", "fps"), [(1, None), (4, None), (5, None), (5, 0.5), (5, 1.0), (4, 4.0), (8, 3.0), (6, 0.7)]
)
def test_video_frames_match_the_reference(checkpoint, vlm, name, count, fps):
    frames = clips.moving(count, *(64, 64) if name == "smolvlm" else (112, 84))
    metadata = [ovgenai.VideoMetadata(fps=fps)] if fps else None
    check(vlm(name), expected(checkpoint(name), frames, fps), videos=[np.stack(frames)], videos_metadata=metadata)


@pytest.mark.parametrize("name", ["qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"])
def test_video_in_the_families_with_qwen3_vls_tower(checkpoint, vlm, name):
    """The frames need no resizing, whose rounding can tip a router's choice."""
    frames, metadata = clips.moving(5, 96, 96), [ovgenai.VideoMetadata(fps=2.0)]
    check(vlm(name), expected(checkpoint(name), frames, 2.0), videos=[np.stack(frames)], videos_metadata=metadata)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "smolvlm"])
def test_the_frame_rate_matters(checkpoint, name):
    assert len({tuple(expected(checkpoint(name), clips.moving(5), fps).tokens) for fps in (0.5, 1.0)}) == 2


@pytest.mark.parametrize("name", ["qwen2_5_vl", "smolvlm"])
@pytest.mark.parametrize("options", [{}, {"preprocess": "host"}], ids=["fused", "host"])
def test_frames_are_resized_as_the_reference_does(checkpoint, vlm, name, options):
    frames, pipe = np.stack(clips.moving(2, 171, 403)), vlm(name, **options)
    theirs = reference.load(checkpoint(name))[1].video_processor([frames], do_normalize=False, do_rescale=False)
    theirs = np.asarray(theirs.get("pixel_values_videos", theirs.get("pixel_values")))
    vision = pipe._model.vision
    [tiles] = vision._tiler.tiles(
        frames, vision.modalities.video.plan(ovgenai.media.images.Size(403, 171), "reference"), is_video=True
    )
    ours = tiles.transpose(0, 3, 1, 2)
    ours = ours if name == "smolvlm" else ovgenai.graphs.pixels.HostOps(None).patches(ours, 14, 2, 2)[0]
    error = np.abs(ours.astype(float) - theirs.reshape(ours.shape))
    assert error.max() <= 2
    assert error.mean() < 0.02


@pytest.mark.parametrize("name", QWENS)
def test_a_video_with_a_picture_and_with_tags(checkpoint, vlm, name):
    frames, still = clips.moving(4), picture(56, 84)
    answer = expected(checkpoint(name), frames, images=[still])
    check(vlm(name), answer, videos=[frames], images=[still])
    for tags in (
        "<ov_genai_video_0><ov_genai_image_0>",
        "<|vision_start|><|video_pad|><|vision_end|><|vision_start|><|image_pad|><|vision_end|>",
    ):
        result = vlm(name).generate(tags + PROMPT, [still], [frames], ovgenai.GenerationConfig(max_new_tokens=12))
        reference.assert_same_tokens(result.token_ids[0], answer)
    content = [{"type": "video", "video": frames}, {"type": "image"}, {"type": "text", "text": PROMPT}]
    result = vlm(name).generate([{"role": "user", "content": content}], [still], max_new_tokens=12)
    reference.assert_same_tokens(result.token_ids[0], answer)


@pytest.mark.parametrize(
    ("name", "taken"), [("qwen2_5_vl", [0, 10, 20, 30, 40, 50]), ("smolvlm", [0, 11, 23, 35, 47, 59])]
)
def test_a_video_file_keeps_its_timestamps(checkpoint, vlm, tmp_path, name, taken):
    path = clips.write(tmp_path / "a.mp4", clips.moving(60, *(64, 64) if name == "smolvlm" else (112, 84)), 5)
    frames = list(open_video(path).read(taken))
    answer = expected(checkpoint(name), frames, 5 if name == "smolvlm" else 0.5, numbers=taken, duration=12)
    check(vlm(name), answer, videos=[path], fps=0.5)
    assert vlm(name).plan(videos=[path], max_frames=4)[0].frames == 4


@pytest.mark.parametrize("name", ["qwen2_vl", "qwen3_vl", "smolvlm"])
@pytest.mark.parametrize(("count", "rate"), [(3, 30), (45, 30), (301, 29.97), (2500, 25), (108_000, 30)])
def test_files_are_sampled_by_the_references_rule(checkpoint, name, count, rate):
    form, theirs = read_modalities(checkpoint(name)).video, reference.load(checkpoint(name))[1].video_processor
    video = Video("", None, np.arange(count), rate, None, count / rate, is_file=True)
    wanted = theirs.sample_frames(
        TheirMetadata(count, rate, duration=count / rate), temporal_patch_size=2, fps=form.fps
    )
    assert form.sample(video, form.fps, form.max_frames).tolist() == wanted.tolist()


def test_a_family_without_video_takes_frames_as_pictures(vlm):
    frames = clips.moving(3)
    as_video, as_pictures = (
        vlm("idefics3").generate(PROMPT, max_new_tokens=8, **media)
        for media in ({"videos": [frames]}, {"images": frames})
    )
    assert as_video.token_ids == as_pictures.token_ids


@pytest.mark.slow
def test_real_smolvlm2_matches_the_reference(tmp_path):
    model, frames = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", [clips.ball("red", x) for x in (20, 200)]
    answer = expected(model, frames, fps=1.0, duration=2.0)
    reference.load.cache_clear()
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, tmp_path, weights="f32", progress=False), precision="f32")
    check(pipe, answer, videos=[frames], videos_metadata=[ovgenai.VideoMetadata(fps=1.0)])
    assert "red" in answer.text
