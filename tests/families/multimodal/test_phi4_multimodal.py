"""Phi-4-multimodal: audio input, and a LoRA for each modality."""

import base64
import io
import json
import shutil

import numpy as np
import openvino as ov
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers.models.phi4_multimodal.modeling_phi4_multimodal import Phi4MultimodalVisionEmbeddings

import ovgenai
from ovgenai.export.checkpoints.subfolders import lora_files
from ovgenai.families.multimodal.minicpmv_encoder import buckets
from ovgenai.families.multimodal.phi4_multimodal import Phi4Multimodal
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.media.audio import open_audio
from ovgenai.media.images import Size
from ovgenai.runtime.multimodal.audio import AudioInput, plan_audio
from ovgenai.settings import Settings
from tests.families.multimodal.test_parity import TALL, WIDE, assert_rows_close
from tests.support import layouts, reference, sounds
from tests.support.awkward import picture
from tests.support.families.phi4_multimodal import RELEASED

NAME, PROMPT, STEPS = "phi4_multimodal", "What is this?", 12
OPTIONS = {"max_new_tokens": STEPS, "detail": "reference"}


def sound(samples, seed):
    """A wandering tone in noise, in steps that 16 bits hold exactly."""
    random, time = np.random.default_rng(seed), np.arange(samples) / 16000
    tone = np.sin(2 * np.pi * (900 * seed * time + 60 * np.sin(7 * time))) * np.sin(11 * time)
    return (np.round((0.3 * tone + random.normal(0, 0.02, samples)) * 2**15) / 2**15).astype(np.float32)


SHORT, OTHER, LONG = sound(30000, 1), sound(11111, 2), sound(16000 * 83, 3)
CASES = {
    "text": ([], []),
    "picture": ([WIDE], []),
    "audio": ([], [SHORT]),
    "both": ([WIDE], [SHORT]),
    "two of each": ([WIDE, TALL], [SHORT, sound(len(SHORT), 4)]),
    "unequal recordings": ([], [OTHER, SHORT]),
    "unfolded": ([], [LONG]),
}


def turn(*parts, role="user"):
    content = [{"type": part} if part in ("image", "audio") else {"type": "text", "text": part} for part in parts]
    return {"role": role, "content": content}


@pytest.fixture(scope="module")
def theirs(checkpoint):
    return reference.assembled(checkpoint(NAME))


def assert_same(result, theirs, messages, images=(), audios=()):
    answer = theirs.greedy(messages, [Image.fromarray(image) for image in images], STEPS, audios)
    assert min(answer.margins) > reference.NEAR_TIE
    assert (result.usage.prompt_tokens, result.usage.visual_tokens) == (answer.prompt_tokens, answer.visual_tokens)
    assert result.token_ids[0] == answer.tokens


@pytest.mark.parametrize("layout", [None, "released"])
def test_greedy_tokens(package, vlm, theirs, layout):
    pipe = ovgenai.VLMPipeline(package(NAME, layout=layout), precision="f32") if layout else vlm(NAME)
    answers = set()
    for images, audios in CASES.values():
        result = pipe.generate(PROMPT, images, audios=audios, **OPTIONS)
        assert_same(result, theirs, [turn(*["image"] * len(images), *["audio"] * len(audios), PROMPT)], images, audios)
        answers.add(tuple(result.token_ids[0]))
    assert len(answers) == len(CASES)


@pytest.mark.parametrize("samples", [400, 1679, 1680, 640399, 640400, len(LONG)])
def test_audio_rows_at_the_edges_of_tokens_and_windows(vlm, theirs, samples):
    model = vlm(NAME)._model
    item = plan_audio(model.modalities, AudioInput(open_audio(LONG[:samples], 16000)))
    for mode in ("vision", "speech"):
        rows = np.concatenate(list(model.audio.encode(item, mode, {}, ovgenai.PerfMetrics())))
        assert len(rows) == item.kept_tokens
        assert_rows_close(rows, theirs.audio_features(LONG[:samples], mode), 1e-3)


@pytest.mark.parametrize("size", [(64, 64), (128, 70), (50, 128), (64, 20), (400, 33)])
def test_pictures_with_masked_patches(vlm, checkpoint, size):
    rows = vlm(NAME, preprocess="host").encode_image(picture(*size), detail="reference").embeddings
    assert_rows_close(rows, reference.image_features(checkpoint(NAME), picture(*size)), 1e-4)


def test_the_prefix_cache_is_shared_only_within_a_lora_mode(package, theirs):
    pipe, reply = ovgenai.VLMPipeline(package(NAME), precision="f32"), turn("A bird.", role="assistant")
    messages = [turn("You are a helpful assistant.", role="system"), turn(PROMPT)]
    history = ovgenai.ChatHistory(messages)
    assert_same(pipe.generate(history, **OPTIONS), theirs, messages)

    def ask(*parts, **media):
        for message in (reply, turn(*parts)):
            history.append(message)
        return pipe.generate(history, **media, **OPTIONS)

    first = ask("audio", "And this?", audios=SHORT)
    assert_same(first, theirs, history, [], [SHORT])
    second = ask("And this?", "audio", audios=OTHER)
    assert_same(second, theirs, history, [], [SHORT, OTHER])
    third = ask("image", "And this?", images=WIDE)
    assert_same(third, theirs, history, [WIDE], [SHORT, OTHER])
    assert (first.usage.cached_tokens, third.usage.cached_tokens) == (0, 0)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert [len(result.perf_metrics.durations["audio_encoding"]) for result in (first, second, third)] == [1, 1, 0]


@pytest.mark.parametrize(
    "prompt",
    [
        "Is <|audio_2|> or <|audio_1|> in <|image_1|>?",
        "Is <ov_genai_audio_1> or <ov_genai_audio_0> in <ov_genai_image_0>?",
    ],
)
def test_numbered_tags(vlm, theirs, prompt):
    result = vlm(NAME).generate(prompt, [TALL], audios=[SHORT, OTHER], **OPTIONS)
    assert_same(result, theirs, [turn("Is ", "audio", " or ", "audio", " in ", "image", "?")], [TALL], [OTHER, SHORT])


def test_every_form_of_audio_input(vlm, theirs, tmp_path):
    pipe, file = vlm(NAME), sounds.write(tmp_path / "a.wav", SHORT)
    tagged = pipe.generate("Hear <__media__>.", audios=file, **OPTIONS)
    assert_same(tagged, theirs, [turn("Hear ", "audio", ".")], [], [SHORT])
    for source in (file.read_bytes(), (SHORT, 16000), [(SHORT, 16000)], SHORT.tolist()):
        assert "".join(pipe.stream("Hear <__media__>.", audios=source, **OPTIONS)) == tagged.texts[0]
    inline = {"data": base64.b64encode(file.read_bytes()).decode(), "format": "wav"}
    for part in ({"type": "input_audio", "input_audio": inline}, {"type": "audio", "audio": str(file)}):
        messages = [{"role": "user", "content": ["Hear ", part, "."]}]
        assert pipe.generate(messages, **OPTIONS).token_ids == tagged.token_ids


def test_audio_is_neither_pruned_nor_in_the_visual_budget(vlm):
    pipe = vlm(NAME)
    seen, heard = pipe.plan([WIDE], audios=[LONG], pruning_ratio=50, max_visual_tokens=100)
    assert (heard.seconds, heard.tiles, heard.audio_tokens, heard.visual_tokens) == (83, 3, 1038, 0)
    options = {"pruning_ratio": 50, "max_visual_tokens": 100, "max_new_tokens": 1}
    silent, both = (pipe.generate(PROMPT, [WIDE], audios=audios, **options).usage for audios in ([], [LONG]))
    assert both.visual_tokens == silent.visual_tokens == seen.visual_tokens
    assert both.prompt_tokens == silent.prompt_tokens + heard.audio_tokens


def test_a_user_lora_adds_to_the_modality_loras(checkpoint, package, vlm, theirs):
    vision = ovgenai.Adapter(checkpoint(NAME) / "vision-lora")
    pipe = ovgenai.VLMPipeline(package(NAME), precision="f32", adapters=ovgenai.AdapterConfig(vision))
    result = pipe.generate(PROMPT, audios=SHORT, adapters=ovgenai.AdapterConfig(), **OPTIONS)
    assert_same(result, theirs, [turn("audio", PROMPT)], [], [SHORT])
    assert pipe.generate(PROMPT, audios=SHORT, **OPTIONS).token_ids != result.token_ids


def test_compressed_loras_in_a_split_decoder(checkpoint, theirs, tmp_path):
    folder = ovgenai.export_model(checkpoint(NAME), tmp_path / "out", weights="f16", stages=2, progress=False)
    result = ovgenai.VLMPipeline(folder, precision="f32").generate(PROMPT, audios=SHORT, max_new_tokens=4)
    assert result.token_ids[0] == theirs.greedy([turn("audio", PROMPT)], [], 4, [SHORT]).tokens


def test_refusals(vlm, package, monkeypatch):
    pipe = vlm(NAME)
    monkeypatch.setattr(pipe._model.audio, "encode", None)
    for audios, message in [
        (SHORT[:399], r"audios\[0\] lasts 24.9375 ms, but the model needs 25 ms"),
        (np.broadcast_to(np.int16(0), 16000 * 1801), "lasts 1801 s, but the limit is 1800 s"),
        ([LONG] * 5, "at least 4152 tokens, but the model holds 4096"),
        (np.zeros(1280 * 4095), r"has 4\d+ tokens, but the model's context holds 4096"),
    ]:
        with pytest.raises(ovgenai.InputError, match=message):
            pipe.generate(PROMPT, audios=audios)
    with pytest.raises(ovgenai.InputError, match=r"<\|audio_2\|>, but 1 recordings"):
        pipe.generate("<|audio_2|>", audios=SHORT)
    with pytest.raises(ovgenai.InputError, match=r"messages\[0\].content\[0\] is not base64"):
        pipe.generate([{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "a.wav"}}]}])
    with pytest.raises(ovgenai.InputError, match=r"vision and speech LoRA .* NPU"):
        ovgenai.VLMPipeline(package(NAME), "NPU", NPUW_DEVICES="CPU")


@pytest.mark.parametrize("name", ["idefics3", "llama"])
def test_a_model_without_an_audio_encoder_refuses_audio(vlm, name):
    for call in (lambda **media: vlm(name).generate(PROMPT, **media), vlm(name).plan):
        with pytest.raises(ovgenai.InputError, match=r"takes no audio, so it cannot use audios\[0\]"):
            call(audios=SHORT)


def test_missing_loras(checkpoint, copied, tmp_path):
    assert all((checkpoint(NAME) / name).exists() for name in lora_files(checkpoint(NAME)))
    assert [len(lora_files(checkpoint(NAME, layout=layout))) for layout in (None, "released")] == [4, 0]
    folder = copied(checkpoint(NAME, layout="released"))
    tensors = layouts.read_tensors(folder)
    del tensors[missing := "model.layers.1.mlp.down_proj.lora_B.speech.weight"]
    layouts.write_tensors(folder, tensors)
    with pytest.raises(ovgenai.Error, match=f"has no tensor {missing}"):
        ovgenai.export_model(folder, tmp_path / "out", weights="f32", progress=False)
    shutil.rmtree((folder := copied(checkpoint(NAME), "bare")) / "speech-lora")
    with pytest.warns(UserWarning, match="has no speech-lora"):
        ovgenai.export_model(folder, tmp_path / "out", weights="f32", progress=False)


def test_commands(cli, package, vlm, tmp_path, monkeypatch):
    file, flags = sounds.write(tmp_path / "a.wav", SHORT), ("--precision", "f32", "--max-new-tokens", STEPS)
    expected = vlm(NAME).generate(PROMPT, audios=SHORT, **OPTIONS)
    assert (
        json.loads(cli("run", package(NAME), PROMPT, "--audio", file, "--json", *flags)[1])["token_ids"]
        == expected.token_ids[0]
    )
    monkeypatch.setattr("sys.stdin", io.StringIO(f"/audio {file}\n{PROMPT}\n"))
    assert cli("chat", package(NAME), *flags)[1].strip() == expected.texts[0].strip()
    assert f"{file}: 1.9 s, 24 audio tokens" in cli("inspect", package(NAME), "--audio", file)[1]


def family(config):
    family = Phi4Multimodal(Settings(config, "config.json"), processor := Settings({}, "processor"))
    family.audio(processor)
    return family


@given(size=st.builds(Size, st.integers(30, 5000), st.integers(30, 5000)))
def test_the_resize_plan_matches_the_reference_at_the_released_size(size):
    with pytest.MonkeyPatch.context() as patch:  # only sizes matter
        patch.setattr(
            "torchvision.transforms.v2.functional.resize", lambda _, size: torch.empty(3, *size, device="meta")
        )
        patch.setattr("torchvision.transforms.v2.functional.pad", lambda image, *_, **__: image)
        scaled, mask = tf.Phi4MultimodalImageProcessor().dynamic_preprocess(
            torch.empty(1).expand(3, *size), 448, 14, 32
        )
    plan, kept = family({"model_type": NAME}).plan(size, "reference"), mask[::2, ::2]
    assert plan.sizes == (scaled.shape[1:], (14 * mask.shape[0], 14 * mask.shape[1]))
    assert plan.tokens == 256 + 1 + 16 + kept.sum() + kept[:, 0].sum()


@torch.no_grad()
def test_position_buckets_match_the_reference_at_the_released_size():
    embeddings = Phi4MultimodalVisionEmbeddings(tf.Phi4MultimodalVisionConfig(hidden_size=1))
    embeddings.patch_embedding.bias.zero_()
    embeddings.position_embedding.weight.copy_(torch.arange(1024)[:, None])
    length = parameter("length", [1], "i64")
    ours = ov.compile_model(build_model("buckets", {"places": buckets(length, 32)}, [length]), "CPU")
    for count in range(1, 33):
        mask = (torch.arange(32) < count).repeat(1, 32, 1)
        places = embeddings(torch.zeros(1, 3, 448, 448), mask)[0, :count, 0]
        assert ours(np.array([count]))[0].tolist() == places.tolist()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("audio_processor.config.chunk_size", 16),
        ("audio_processor.config.causal", False),
        ("embd_layer.audio_embd_layer.use_qformer", True),
        ("embd_layer.image_embd_layer.hd_transform_order", "glb_sub"),
        ("lm_head_bias", True),
    ],
)
def test_unsupported_settings_are_named(path, value):
    config = section = json.loads(json.dumps(RELEASED)) | {"vision_config": {"image_size": 64, "patch_size": 8}}
    *outer, key = path.split(".")
    for name in outer:
        section = section[name]
    section[key] = value
    with pytest.raises(ovgenai.Error, match=f"config.json: {path}"):
        family(config)
