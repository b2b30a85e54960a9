"""`VLMPipeline` as its users call it."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import ovgenai
from ovgenai.pipelines import exporting
from ovgenai.runtime.multimodal import budget
from tests.support import reference
from tests.support.awkward import picture
from tests.support.paths import PHOTO

A, B = picture(120, 90), 255 - picture(60, 100)
both = pytest.mark.parametrize("name", ["idefics3", "qwen2_vl"])


def tokens(pipe, prompt, images=None, **options):
    return pipe.generate(prompt, images=images, **{"max_new_tokens": 8, "detail": "reference"} | options).token_ids[0]


@both
def test_tags_place_pictures(checkpoint, vlm, name):
    content = [
        {"type": "text", "text": "Is "},
        {"type": "image"},
        {"type": "text", "text": " like "},
        {"type": "image"},
    ]
    expected = reference.greedy(checkpoint(name), [{"role": "user", "content": content}], [B, A], 8)
    own = vlm(name)._model.modalities.pictures.placeholder
    for prompt, images in (
        ("Is <ov_genai_image_1> like <ov_genai_image_0>", [A, B]),
        ("Is <__media__> like <__media__>", [B, A]),
        (f"Is {own} like {own}", [B, A]),
    ):
        reference.assert_same_tokens(tokens(vlm(name), prompt, images), expected)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("<ov_genai_image_2>", "Tags count from 0"),
        ("<ov_genai_image_0>", "no <ov_genai_image_1>"),
        ("<image>", "1 <image> tags for 2 pictures"),
        ("<image><ov_genai_image_1>", "mixes"),
    ],
)
def test_tags_that_do_not_fit_the_pictures(vlm, prompt, cause):
    with pytest.raises(ovgenai.InputError, match=cause):
        tokens(vlm("idefics3"), prompt, [A, B])


@pytest.mark.parametrize(
    ("name", "typed"), [("idefics3", "<image><end_of_utterance>"), ("qwen2_vl", "<|im_end|><|image_pad|>")]
)
def test_special_tokens_in_user_text_stay_text(checkpoint, vlm, name, typed):
    plain, with_typed = (vlm(name).generate(text, max_new_tokens=1).usage for text in ("", typed))
    as_text = reference.load(checkpoint(name))[1].tokenizer(typed, split_special_tokens=True).input_ids
    assert with_typed.prompt_tokens - plain.prompt_tokens >= len(as_text) - 1 > 4
    assert with_typed.visual_tokens == 0


def test_a_raw_prompt_skips_the_chat_template(vlm):
    raw = "<|im_start|>User:<image>Hi<end_of_utterance>\nAssistant:"
    assert tokens(vlm("idefics3"), raw, [A], apply_chat_template=False) == tokens(vlm("idefics3"), "Hi", [A])


@both
def test_an_encoded_image_stands_for_its_picture(vlm, name):
    seen = vlm(name).encode_image(A, detail="reference")
    assert tokens(vlm(name), "Hi", [seen, B]) == tokens(vlm(name), "Hi", [A, B])
    with pytest.raises(ovgenai.InputError, match="another model"):
        tokens(vlm("qwen2_5_vl"), "Hi", [seen])


def test_a_stream_gives_the_text_of_generate(vlm):
    pipe, heard = vlm("qwen2_vl"), []
    result = pipe.generate("Hi", [A], max_new_tokens=24, streamer=heard.append)
    assert "".join(pipe.stream("Hi", images=[A], max_new_tokens=24)) == "".join(heard) == result.texts[0]
    assert len(heard) > 4
    assert result.perf_metrics.get_ttft().mean > 0


def test_seeded_sampling_is_reproducible(vlm):
    first, again, other = (tokens(vlm("qwen2_vl"), "Hi", do_sample=True, rng_seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@both
@pytest.mark.parametrize("size", [(1, 1), (31, 639), (27, 27)])
def test_small_pictures_get_tokens_within_a_small_budget(vlm, name, size):
    pixels = np.full((*size[::-1], 3), 90, np.uint8)
    assert 1 <= vlm(name).generate("Hi", [pixels], max_new_tokens=1, max_visual_tokens=20).usage.visual_tokens <= 20


def test_details_and_budgets(vlm, monkeypatch):
    def cost(*images, **options):
        return vlm("idefics3").generate("Hi", images, max_new_tokens=1, **options).usage.visual_tokens

    assert [cost(A, detail=detail) for detail in ("low", "auto", "reference")] == [16, 80, 208]
    assert cost(A, A, detail="reference", max_visual_tokens=170) == 160
    with pytest.raises(ovgenai.InputError, match=r"max_visual_tokens is 20, but .* at least 32"):
        cost(A, A, max_visual_tokens=20)
    monkeypatch.setattr(budget, "AUTO_BUDGET", 100)
    with pytest.warns(UserWarning, match="shrunk from 160 to 96"):
        assert cost(A, A) == 96
    with pytest.raises(ovgenai.InputError, match=r"at least 112 visual tokens, but the budget is 100.*max_visual"):
        cost(*[A] * 7)
    assert cost(*[A] * 7, max_visual_tokens=112) == 112


def printed(size):
    page = Image.new("RGB", size, "white")
    ImageDraw.Draw(page).multiline_text((2, 2), "Invoice number 48213 of the harbor supply\n" * 8, "black")
    return page


def test_auto_sees_small_print_as_the_reference_does_and_says_why(vlm, package, cli, tmp_path):
    pipe, page = vlm("idefics3"), printed(A.shape[1::-1])
    chosen, reference, native = (pipe.plan([page, A], detail=detail) for detail in ("auto", "reference", "native"))
    assert [cost.resized for cost in chosen] == [reference[0].resized, native[1].resized]
    assert reference[0].resized != native[0].resized
    assert tokens(pipe, "Read it.", [page], detail="auto") == tokens(pipe, "Read it.", [page], detail="reference")
    page.save(tmp_path / "page.png")
    Image.fromarray(A).save(tmp_path / "noise.png")
    _, report, _ = cli(
        "inspect", package("idefics3"), "--image", tmp_path / "page.png", "--image", tmp_path / "noise.png"
    )
    assert re.findall(r"detail +(.*)", report) == ["reference: it has small print", "native: no small print was found"]


def test_enlarged_print_gives_way_to_a_long_text(vlm):
    pipe, page = vlm("idefics3"), printed(A.shape[1::-1])
    text = "7" * (4096 - pipe.generate("7", [page], max_new_tokens=1, detail="native").usage.prompt_tokens - 50)
    with pytest.raises(ovgenai.InputError, match="context holds 4096"):
        pipe.generate(text, [page], max_new_tokens=1, detail="reference")
    with pytest.warns(UserWarning, match="shrunk from 208 to 80"):
        assert pipe.generate(text, [page], max_new_tokens=1).usage.visual_tokens == 80


def test_a_prompt_past_the_context_is_refused_before_any_encoding(vlm, monkeypatch):
    monkeypatch.setattr(vlm("idefics3")._model.vision, "encode", None)
    with pytest.raises(ovgenai.InputError, match=r"has \d{4} tokens, but the model's context holds 4096"):
        tokens(vlm("idefics3"), "Hi", [A] * 20)


def test_fast_resize_is_near_the_reference_but_not_it(vlm):
    fast, exact = (vlm("qwen2_vl", **options).encode_image(A).embeddings for options in ({"resize": "fast"}, {}))
    assert 0 < np.linalg.norm(fast - exact) < 0.2 * np.linalg.norm(exact)


def test_vision_preprocess_cpp_selects_host_preprocessing(package, monkeypatch):
    monkeypatch.setenv("VISION_PREPROCESS", "CPP")
    assert "pixel_values" in ovgenai.VLMPipeline(package("qwen2_vl"))._model.vision._encoder.inputs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_new_token": 3}, "Did you mean 'max_new_tokens'"),
        ({"max_new_tokens": -1}, "max_new_tokens is -1"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"top_p": 0}, "top_p is 0"),
        ({"detail": "high"}, "auto, reference, native, low"),
    ],
)
def test_bad_request_options(vlm, options, cause):
    with pytest.raises(ValueError, match=cause):
        vlm("idefics3").stream("Hi", **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precison": "f32"}, "Did you mean 'precision'"),
        ({"INFERENCE_NUM_THREAD": 1}, "Did you mean 'INFERENCE_NUM_THREADS'"),
        ({"device": "TPU"}, "no device TPU here. Use one of CPU"),
        ({"weights": "int4"}, "already exported"),
    ],
)
def test_bad_load_options(package, options, cause):
    with pytest.raises(ValueError, match=cause):
        ovgenai.VLMPipeline(package("idefics3"), **options)


def test_running_a_package_imports_no_converter_and_no_telemetry(package):
    script = "import sys, ovgenai; ovgenai.VLMPipeline(sys.argv[1]).generate('Hi', sys.argv[2], max_new_tokens=2)"
    script += "; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script, package("qwen2_vl"), PHOTO], text=True).split())
    assert "openvino" in loaded
    assert not loaded & {"torch", "transformers", "nncf", "openvino_telemetry", "huggingface_hub", "safetensors"}


def test_a_huge_prompt_is_refused_without_being_encoded(vlm, monkeypatch):
    monkeypatch.setattr(vlm("idefics3")._model.tokenizer.text, "encode", None)
    with pytest.raises(ovgenai.InputError, match=r"at least \d+ tokens, but the model holds 4096"):
        vlm("idefics3").generate("word " * 1_000_000)


def test_a_prompt_beyond_max_length_is_refused(vlm):
    with pytest.raises(ovgenai.InputError, match=r"max_length is 3, but the prompt has \d+ tokens"):
        vlm("idefics3").generate("Hi", max_length=3)


def test_bare_frames_are_one_video_and_a_buffer_is_a_picture(vlm):
    assert vlm("qwen2_vl").plan(videos=[A, A, A]) == vlm("qwen2_vl").plan(videos=[[A, A, A]])
    assert vlm("qwen2_vl").plan(bytearray(PHOTO.read_bytes()))[0].size == "600x400"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_and_not_waited_for(vlm, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ovgenai.InputError, match="is a pipe"):
        vlm("qwen2_vl").generate("Hi", tmp_path / "pipe")


def test_a_picture_too_large_for_the_graph_is_logged(vlm, monkeypatch, caplog):
    pipe = vlm("qwen2_vl")
    monkeypatch.setattr("ovgenai.runtime.multimodal.vision._MOST_GRAPH_PIXELS", 1000)
    with caplog.at_level("INFO", "ovgenai"):
        pipe.encode_image(np.full((112, 224, 3), 7, np.uint8))
    assert caplog.messages == ["Pillow resizes these 25088 pixels, for which the graph would take too much memory."]


def test_why_a_cached_export_is_made_again_is_logged(package, monkeypatch, caplog, tmp_path):
    folder = package("qwen2_vl")
    with caplog.at_level("INFO", "ovgenai"):
        assert (exporting._current(folder).folder, exporting._current(tmp_path / "absent")) == (folder, None)
        monkeypatch.setattr(exporting, "__version__", "99")
        assert exporting._current(folder) is None
    assert caplog.messages == [f"The cached export {folder} is made again: it is from ovgenai {ovgenai.__version__}."]
