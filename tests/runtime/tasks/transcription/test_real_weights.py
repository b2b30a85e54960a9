"""The real whisper-tiny and whisper-base against transformers, on speech from espeak-ng."""

import json
import re
from difflib import SequenceMatcher
from functools import cache
from itertools import groupby

import numpy as np
import pytest
import torch
import transformers as tf
from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter

import ovgenai
from tests.support import clips, sounds
from tests.support.sounds import RATE, spoken

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not sounds.HAS_VOICE, reason="needs the program espeak-ng")]

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
SHORT = "The weather is nice today. Please open the window, and bring me a cup of coffee."
GERMAN = "Guten Morgen. Ich habe heute keine Zeit, aber wir sehen uns am Montag."
SPANISH = "Buenos días a todos. Hoy vamos a hablar de la historia de nuestra ciudad. Muchas gracias por venir."


@cache
def pipeline(name=TINY):
    return ovgenai.WhisperPipeline(name, "CPU", precision="f32", progress=False)


@cache
def reference(name):
    model = tf.WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
    return model, tf.WhisperProcessor.from_pretrained(name)


def features(name, samples):
    return reference(name)[1](samples, sampling_rate=RATE, return_tensors="pt").input_features


def words_of(text):
    return re.findall(r"[a-z]+", text.lower())


@pytest.mark.parametrize(
    ("name", "speech", "options"),
    [
        (BASE, (SHORT,), {}),
        (TINY, (SHORT,), {}),
        (TINY, (SHORT,), {"return_timestamps": True, "language": "english"}),
        (TINY, (SHORT,), {"num_beams": 3, "initial_prompt": "A note on the weather."}),
        (TINY, (GERMAN, "de"), {"task": "translate", "language": "de", "max_new_tokens": 24}),
    ],
)
def test_tokens_equal_transformers(name, speech, options):
    (model, processor), theirs = reference(name), dict(options)
    if prompt := theirs.pop("initial_prompt", None):
        theirs["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
    expected = model.generate(features(name, spoken(*speech)), **theirs)[0].tolist()
    result = pipeline(name).generate(spoken(*speech), **options)
    assert len(expected) > 8
    assert result.token_ids[0] == expected
    assert result.texts[0] == processor.decode(expected, skip_special_tokens=True)
    assert result.language == (speech[1:] or ["en"])[0]


def test_the_language_is_detected():
    assert pipeline(BASE).generate(spoken(GERMAN, "de"), max_new_tokens=1, fallback_temperatures=()).language == "de"


def languages_of(result):
    return [language for language, _ in groupby(chunk.language for chunk in result.chunks)]


@pytest.mark.parametrize("start", [10, 30])
def test_each_language_is_written_as_spoken_unless_one_is_given(start):
    english = spoken(sounds.story(start // 5 - 1))
    samples = np.concatenate([english, np.zeros(start * RATE - len(english)), spoken(SPANISH, "es")])
    result = pipeline(BASE).generate(samples, return_timestamps=True)
    assert (result.language, languages_of(result)) == ("en", ["en", "es"])
    assert re.search("elephant.*Buenos días a todos.*gracias", result.texts[0])
    assert next(chunk.start_ts for chunk in result.chunks if chunk.language == "es") == pytest.approx(start, abs=0.5)
    given = pipeline().generate(
        samples, return_timestamps=True, language="en", fallback_temperatures=(), max_new_tokens=40
    )
    assert languages_of(given) == ["en"]


def test_a_sentence_in_another_language_is_kept_in_a_short_recording():
    pause = np.zeros(RATE // 2)
    samples = np.concatenate([spoken(SHORT), pause, spoken(GERMAN, "de"), pause, spoken(sounds.LAST_WORDS)])
    assert re.search("coffee.*Guten Morgen.*Montag.*elephant", pipeline().generate(samples).texts[0])


def test_text_that_overflows_the_decoder_is_not_lost():
    result = pipeline().generate(spoken(sounds.story(5)), max_length=40)
    assert result.finish_reasons == [ovgenai.GenerationFinishReason.STOP]
    assert re.search("doctor.*sister.*farmer.*teacher.*pilot.*elephant", result.texts[0])


def test_word_timestamps_follow_the_references_cross_attention():
    samples, (model, processor) = spoken(SHORT), reference(TINY)
    result = pipeline().generate(samples, word_timestamps=True, vad_filter=False)
    assert [word.word for word in result.words] == re.findall(r" \S+", result.texts[0])
    ids = [*processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>"])]
    ids += [model.generation_config.no_timestamps_token_id, *result.token_ids[0]]
    with torch.no_grad():
        maps = model(features(TINY, samples), decoder_input_ids=torch.tensor([ids]), output_attentions=True)
    heads = torch.stack(
        [maps.cross_attentions[layer][0, head] for layer, head in model.generation_config.alignment_heads]
    )
    heads = (heads := heads[..., : -(-len(samples) // 320)]) / heads.sum(-1, keepdim=True)
    heads = (heads - heads.mean(1, keepdim=True)) / heads.std(1, keepdim=True, unbiased=False)
    rows, columns = _dynamic_time_warping(-_median_filter(heads, 7).mean(0)[3:].double().numpy())
    starts = columns[np.diff(rows, prepend=-1) > 0] * 0.02
    firsts = np.cumsum([0, *(len(word.token_ids) for word in result.words[:-1])])
    assert [word.start_ts for word in result.words] == pytest.approx(starts[firsts], abs=0.021)
    assert all(word.start_ts < word.end_ts <= len(samples) / RATE for word in result.words)


def test_long_form_transcription_reaches_the_last_word(tmp_path):
    samples = spoken(text := sounds.story(48))
    assert len(samples) > 150 * RATE
    pieces = []
    result = pipeline().generate(
        sounds.write(tmp_path / "story.flac", samples), streamer=pieces.append, return_timestamps=True
    )
    assert words_of(result.texts[0])[-1] == "elephant"
    assert SequenceMatcher(None, words_of(text), words_of(result.texts[0]), autojunk=False).ratio() > 0.8
    assert "".join(pieces) == result.texts[0]
    assert languages_of(result) == ["en"]
    times = [time for chunk in result.chunks for time in (chunk.start_ts, chunk.end_ts)]
    assert times == sorted(times)
    assert times[-1] == pytest.approx(len(samples) / RATE, abs=1.5)


def test_batched_windows_lose_no_sentence_and_keep_their_languages():
    pause = np.zeros(RATE)
    english = [spoken(SHORT), pause] * 11
    samples = np.concatenate([*english, spoken(SPANISH, "es"), pause, *english[:8], spoken(sounds.LAST_WORDS)])
    result = pipeline(BASE).generate(samples, return_timestamps=True, compression_ratio_threshold=None)
    assert words_of(result.texts[0]).count("coffee") == 15
    assert "Thank you for listening" in result.chunks[-1].text
    assert languages_of(result) == ["en", "es", "en"]
    times = [time for chunk in result.chunks for time in (chunk.start_ts, chunk.end_ts)]
    assert times == sorted(times)


@pytest.mark.parametrize("seconds", [0, 0.05, 5, 30.01, 3600])
def test_digital_silence_gives_no_words(seconds):
    result = pipeline().generate(np.zeros(int(seconds * RATE), np.int16), return_timestamps=True)
    assert (result.texts, result.chunks, result.language) == ([""], [], None)


@pytest.mark.parametrize("seconds", [0.05, 30.01])
def test_decoding_noise_terminates(seconds):
    noise = np.random.default_rng(0).normal(0, 0.1, int(seconds * RATE))
    result = pipeline().generate(noise, max_new_tokens=32, vad_filter=False)
    assert result.finish_reasons[0] is not ovgenai.GenerationFinishReason.NONE
    assert len(words_of(result.texts[0])) < 5


def test_repetition_triggers_temperature_fallback():
    samples = np.tile(spoken("Hello there."), 50)
    once, retried = (
        pipeline().generate(samples, fallback_temperatures=steps, max_new_tokens=96) for steps in ((), [1])
    )
    assert "hello" in words_of(once.texts[0])
    assert retried.finish_reasons[0] is not ovgenai.GenerationFinishReason.NONE
    assert retried.perf_metrics.generated_tokens > len(retried.token_ids[0]) + 10


def test_a_stereo_mp3_gives_the_words_of_the_wav(tmp_path):
    files = sounds.write(tmp_path / "a.wav", spoken(SHORT)), sounds.write(tmp_path / "a.mp3", spoken(SHORT), 44100, 2)
    wav, mp3 = (words_of(pipeline().generate(file).texts[0]) for file in files)
    assert mp3 == wav
    assert "coffee" in wav


def test_the_command_writes_each_format(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("ovgenai.cli.transcribe.WhisperPipeline", lambda *_, **__: pipeline())
    file = sounds.write(tmp_path / "a.wav", spoken(SHORT))
    code, out, _ = cli("transcribe", TINY, file, "--json", "--word-timestamps")
    report = json.loads(out)
    assert (code, report["language"], "".join(word["word"] for word in report["words"])) == (0, "en", report["text"])
    assert cli("transcribe", TINY, file)[1] == report["text"].strip() + "\n"
    assert re.match(
        r"WEBVTT\n\n00:00:00\.[01]\d\d --> 00:00:0\d\.\d{3}\n\w", cli("transcribe", TINY, file, "--format", "vtt")[1]
    )
    assert cli("transcribe", TINY, file, "-o", tmp_path / "a.srt")[:2] == (0, "")
    assert re.match(r"1\n00:00:00,[01]\d\d --> 00:00:0\d,\d{3}\n\w", (tmp_path / "a.srt").read_text("utf-8"))


def test_bad_input_gets_one_message_and_leaves_no_file(cli, tmp_path):
    whole = sounds.write(tmp_path / "a.wav", spoken(SHORT))
    (cut := tmp_path / "cut.wav").write_bytes(whole.read_bytes()[:50_000])
    cases = [
        ([clips.write(tmp_path / "mute.mp4", clips.moving(3))], "mute.mp4 has no audio stream"),
        ([cut], "cut.wav is cut short"),
        ([whole, "--language", "germann"], "Did you mean 'german'"),
        ([whole, "--prompt", "word " * 300], "initial_prompt has 300 tokens"),
    ]
    for arguments, message in cases:
        code, out, error = cli("transcribe", TINY, *arguments, "--precision", "f32", "-o", tmp_path / "out.txt")
        assert (code, out, error.count("\n")) == (2, "", 1)
        assert message in error
    assert not list(tmp_path.glob("*out.txt*"))
    assert "also the input" in cli("transcribe", TINY, whole, "-o", whole)[2]


def test_special_tokens_in_a_prompt_stay_text():
    vocabulary = pipeline()._model.vocabulary
    ids = vocabulary.encode("hotwords", text := "a <|0.00|> b <|endoftext|>")
    assert vocabulary.decode(ids) == f" {text}"
