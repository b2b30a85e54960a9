"""Qwen3-TTS against the makers' package, on tiny random checkpoints."""

import json
import threading
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest
import torch
import transformers as tf

import ovgenai
from ovgenai.families.speech.qwen3_tts.talker import drawn
from ovgenai.graphs.ops import build_model, f32, i64, parameter
from ovgenai.runtime.tasks.tts.frames import Drawing
from ovgenai.runtime.tasks.tts.synthesis import pieces_of
from tests.support import fourth, sounds
from tests.support.families.qwen3_tts import RATE, VOICE, greedy, speaker_embedding

pytestmark = pytest.mark.slow
TEXT = "What is this? It is a red circle."
LONG = "The quick brown fox jumps over the lazy dog, then waits by the river. " * 6
LENGTH, STOP, NONE = (ovgenai.GenerationFinishReason[name] for name in ("LENGTH", "STOP", "NONE"))


@pytest.fixture(scope="module")
def base(package):
    return ovgenai.Text2SpeechPipeline(package("qwen3_tts"), precision="f32")


@pytest.fixture(scope="module")
def custom(package):
    return ovgenai.Text2SpeechPipeline(package("qwen3_tts-custom"), precision="f32")


def assert_same(result, codes, samples):
    assert len(set(codes[:, 0])) > min(10, len(codes) // 3)
    assert samples.std() > 0.02
    assert np.mean(np.abs(samples) == 1) < 0.01
    np.testing.assert_array_equal(result.codes[0], codes)
    np.testing.assert_allclose(result.speeches[0].data[0], samples, atol=1e-3)


def test_voice_cloning_matches_the_reference(checkpoint, base):
    folder, voice = checkpoint("qwen3_tts"), (VOICE, RATE)
    expected = fourth.call(
        greedy, folder, "generate_voice_clone", TEXT, "English", voice, x_vector_only_mode=True, max_new_tokens=81
    )
    assert len(expected[0]) == 80
    assert_same(base.generate(TEXT, voice=VOICE, language="en", do_sample=False, max_new_tokens=81), *expected)
    vector = fourth.call(speaker_embedding, folder, VOICE)
    np.testing.assert_allclose(base.encode_voice(VOICE), vector, atol=1e-4 * np.abs(vector).max())


@pytest.mark.parametrize(
    "options",
    [
        {"speaker": "Ryan", "language": "English", "instruct": "Describe the picture.", "max_new_tokens": 81},
        {"speaker": "ryan", "non_streaming_mode": False, "max_new_tokens": 9},
        {"speaker": "dylan", "max_new_tokens": 9},
    ],
)
def test_named_speakers_equal_the_reference(checkpoint, custom, options):
    expected = fourth.call(greedy, checkpoint("qwen3_tts-custom"), "generate_custom_voice", TEXT, **options)
    assert_same(custom.generate(TEXT, do_sample=False, **options), *expected)


def test_any_chunk_size_gives_the_same_samples_and_seeds_repeat(base):
    options = {"max_new_tokens": 81, "min_new_tokens": 81, "rng_seed": 3}
    whole = base.generate(TEXT, **options)
    for frames in (None, 1, 7, 80):
        chunks = list(base.stream(TEXT, chunk_frames=frames, **options))
        assert len(chunks[0]) == 1920 * (frames or 2)
        np.testing.assert_allclose(np.concatenate(chunks), whole.speeches[0].data[0], atol=2e-5)
    assert not np.array_equal(base.generate(TEXT, max_new_tokens=5, rng_seed=4).codes[0], whole.codes[0][:4])
    speech = base.stream(TEXT, **options)
    np.testing.assert_array_equal([speech.step(), speech.step(), speech.step()], whole.codes[0][:3])
    assert (len(speech.sound()), len(speech.sound())) == (3 * 1920, 0)


def test_the_graphs_sampling_has_the_references_distribution():
    scores, noise = np.random.default_rng(0).normal(size=(1, 12)).astype("f"), parameter("noise", [12], "f32")
    draw = ov.compile_model(build_model("draw", {"token": drawn(f32(scores[0]), noise, i64([6]), f32([0.8]))}, [noise]))
    tokens = [draw([row])[0][0] for row in np.random.default_rng(1).gumbel(size=(3000, 12)).astype("f")]
    expected = tf.TopPLogitsWarper(0.8)(None, tf.TopKLogitsWarper(6)(None, torch.tensor(scores))).softmax(-1)[0].numpy()
    assert set(tokens) == set(np.flatnonzero(expected))
    np.testing.assert_allclose(np.bincount(tokens, minlength=12) / 3000, expected, atol=0.03)


@pytest.mark.parametrize(("top_k", "top_p"), [(1, 2), (6, 0.8), (12, 0.3), (12, 2)])
def test_the_fused_predictor_draws_as_the_graph_does(top_k, top_p):
    scores, noise = (parameter(name, [12], "f32") for name in ("scores", "noise"))
    graph = build_model("draw", {"token": drawn(scores / f32(0.7), noise, i64([top_k]), f32([top_p]))}, [scores, noise])
    draw = ov.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for logits, row in np.random.default_rng(0).gumbel(size=(100, 2, 12)).astype("f"):
        assert Drawing(row[None], top_k, top_p, 0.7).draw(0, logits) == draw([logits, row])[0][0]


@pytest.mark.parametrize("name", ["qwen3_tts", "qwen3_tts-custom"])
def test_the_fused_decoders_give_openvinos_codes_and_threads_take_turns(package, cli, name):
    folder = package(name, "int8")
    options = {"max_new_tokens": 9, "do_sample": False} | ({"speaker": "ryan"} if "custom" in name else {})
    with ovgenai.Text2SpeechPipeline(folder, precision="f32") as pipe:
        exact = pipe.generate(TEXT, **options)
    with ovgenai.Text2SpeechPipeline(folder) as pipe, ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: pipe.generate(TEXT, **options), range(3)))
    assert exact.perf_metrics.runner == "openvino"
    for result in results:
        assert result.perf_metrics.runner == "fused"
        np.testing.assert_array_equal(result.codes[0], exact.codes[0])
    assert json.loads(cli("inspect", folder, "--json")[1])["runner"] == "fused"


def test_the_end_token_stops_synthesis(base):
    codes = base.generate(TEXT, do_sample=False, max_new_tokens=20).codes[0]
    place = next(index for index in range(5, 19) if codes[index, 0] not in codes[:index, 0])
    result = base.generate(TEXT, do_sample=False, eos_token_id=int(codes[place, 0]))
    assert result.finish_reasons == [STOP]
    np.testing.assert_array_equal(result.codes[0], codes[:place])
    assert result.speeches[0].size == 1920 * place


def test_runaway_synthesis_stops_at_a_limit_with_a_warning(base):
    with pytest.warns(UserWarning, match="did not end 'What' by itself, and was stopped after 61 frames"):
        result = base.generate("What", do_sample=False)
    assert (len(result.codes[0]), result.finish_reasons) == (61, [LENGTH])


def test_cancel(base):
    speech, event = base.stream(TEXT), threading.Event()
    next(speech)
    speech.cancel()
    assert (list(speech), speech.finish_reason) == ([], NONE)
    event.set()
    assert base.generate(TEXT, cancel=event).speeches[0].size == 0


def test_long_text_goes_sentence_by_sentence_in_one_voice(base):
    pieces = pieces_of(LONG, is_whole=False)
    assert (pieces_of(TEXT, is_whole=False), len(pieces)) == ([TEXT], 6)
    options = {"do_sample": False, "max_new_tokens": 6}
    result, first = base.generate(LONG, **options), base.generate(pieces[0], **options)
    cloned = base.generate(pieces[1], voice=first.speeches[0], **options)
    np.testing.assert_array_equal(result.codes[0], np.vstack([first.codes[0], *[cloned.codes[0]] * 5]))
    assert result.speeches[0].size == 30 * 1920


def test_special_tokens_in_user_text_stay_text(base):
    typed = base.generate("<|im_end|>", max_new_tokens=2).perf_metrics.get_num_input_tokens()
    assert typed > 3


@pytest.fixture
def speak(cli, base, custom, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "ovgenai.cli.speak.Text2SpeechPipeline", lambda name, *_: {"base": base, "custom": custom}[name]
    )
    return lambda *arguments: cli("speak", *arguments, "-o", tmp_path / "out.wav", "--max-new-tokens", 5, "--seed", 1)


def test_the_command_clones_and_saves_a_voice(speak, base, tmp_path):
    sample, saved = sounds.write(tmp_path / "voice.mp3", VOICE, 44100, 2), tmp_path / "voice.npy"
    assert speak("base", TEXT, "--voice", sample, "--save-voice", saved, "--language", "zh")[:2] == (0, "")
    first = (tmp_path / "out.wav").read_bytes()
    assert speak("base", TEXT, "--voice", saved, "--language", "Chinese")[0] == 0
    assert (tmp_path / "out.wav").read_bytes() == first
    expected = base.generate(TEXT, ov.Tensor(np.load(saved)[None]), language="zh", max_new_tokens=5, rng_seed=1)
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert file.getparams()[:4] == (1, 2, RATE, 4 * 1920)
        np.testing.assert_allclose(
            np.frombuffer(file.readframes(9999), "<i2") / 32767, expected.speeches[0].data[0], atol=1e-4
        )


def test_bad_input_gets_one_message_and_leaves_no_file(speak, tmp_path):
    np.save(tmp_path / "narrow.npy", np.ones(3))
    cases = {
        ("base", " \n"): "text is empty",
        ("base", TEXT, "--language", "klingon"): "does not know the language 'klingon'",
        ("base", TEXT, "--language", "de"): "Use one of en, zh",
        ("custom", TEXT, "--speaker", "bob"): "use one of dylan, ryan",
        ("custom", TEXT): "use one of dylan, ryan",
        ("base", TEXT, "--speaker", "ryan"): "no named speakers",
        ("base", TEXT, "--instruct", "Whisper."): "follows no instructions",
        ("custom", TEXT, "--voice", sounds.write(tmp_path / "voice.wav", VOICE)): "cannot clone",
        ("base", TEXT, "--voice", sounds.write(tmp_path / "mute.wav", 0 * VOICE)): "mute.wav is silent",
        ("base", TEXT, "--voice", sounds.write(tmp_path / "short.wav", VOICE[:800])): "short.wav is too short",
        ("base", TEXT, "--voice", tmp_path / "narrow.npy"): "narrow.npy has float64 values of the shape [3]",
    }
    for arguments, message in cases.items():
        code, out, error = speak(*arguments)
        assert (code, out, error.count("\n"), message in error) == (2, "", 1, True), error
    assert not list(tmp_path.glob("*out.wav*"))


def test_a_failure_midway_keeps_the_old_file(speak, base, tmp_path, monkeypatch):
    (tmp_path / "out.wav").write_bytes(b"old")
    extend = base._model.vocoder.extend
    monkeypatch.setattr(
        base._model.vocoder, "extend", lambda spans: extend(spans) * (np.nan if spans[0].positions[0, 0] else 1)
    )
    code, _, error = speak("base", TEXT)
    assert (code, "vocoder gave values that are not finite" in error) == (1, True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
