"""Whisper on a tiny random checkpoint with 128 mels, and segments, time warping and subtitles."""

import threading

import numpy as np
import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

import ovgenai
from ovgenai.runtime.tasks.transcription.clips import Window
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResultChunk, subtitles
from ovgenai.runtime.tasks.transcription.segments import split_segments
from ovgenai.runtime.tasks.transcription.voice_activity import Span
from ovgenai.runtime.tasks.transcription.word_timestamps import first_columns
from tests.support.families.whisper import CHIRP, PLAIN, expected_tokens


@pytest.fixture(scope="module")
def pipe(package):
    return ovgenai.WhisperPipeline(package("whisper"), precision="f32")


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"language": "de", "task": "translate"}])
def test_tokens_equal_transformers(checkpoint, pipe, options):
    expected = expected_tokens(checkpoint("whisper"), **options)
    assert len(set(expected)) > 5
    assert pipe.generate(CHIRP, **PLAIN, **options).token_ids[0] == expected


def test_the_spectrogram_equals_the_references(checkpoint, pipe):
    theirs = tf.AutoFeatureExtractor.from_pretrained(checkpoint("whisper"))(CHIRP, sampling_rate=16000).input_features
    ours = pipe._model._spectrogram_encoder.front_end.run({"samples": np.pad(CHIRP, (0, 32000 - len(CHIRP)))[None]})
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_streamer_or_an_event_stops_it_and_configs_are_copies(pipe):
    long, event = np.tile(CHIRP, 8), threading.Event()
    result = pipe.generate(long, streamer=lambda _: True, return_timestamps=True, **PLAIN)
    assert (len(result.chunks), result.finish_reasons[0].name) == (1, "NONE")
    event.set()
    assert pipe.generate(long, cancel=event, **PLAIN).texts == [""]
    config = pipe.get_generation_config()
    config.language = "<|de|>"
    assert (pipe.generate(CHIRP, config, **PLAIN).language, pipe.get_generation_config().language) == ("de", None)
    assert pipe.generate(CHIRP, ovgenai.WhisperGenerationConfig(word_timestamps=True, **PLAIN)).words


def test_each_kind_of_model_names_its_own_pipeline(package, pipe):
    with pytest.raises(ovgenai.ModelError, match="Use WhisperPipeline or `ovgenai transcribe`"):
        ovgenai.VLMPipeline(package("whisper"))
    with pytest.raises(ovgenai.InputError, match="Use one of de, en"):
        pipe.generate(CHIRP, language="fr")


@given(st.lists(st.integers(0, 30), max_size=12))
def test_every_window_advances_and_no_token_is_repeated(tokens):
    segments, done = split_segments(tokens, 10, 20)
    said = [token for segment in segments for token in segment.tokens]
    assert 0 < done <= 20
    assert said == tokens[: len(said)]


@given(st.sets(st.integers(0, 100), max_size=12), st.integers(1, 30))
def test_phrases_cover_a_window_and_a_shortened_window_keeps_its_times(edges, shortest):
    edges = sorted(edges)
    speech = [Span(*pair) for pair in zip(edges[::2], edges[1::2], strict=False)]
    window = Window(np.arange(100), [Span(10, 50), Span(200, 260)], speech)
    phrases = window.phrases(shortest)
    assert [at for phrase in phrases for at in range(*phrase)] == list(range(100))
    assert len(phrases) == 1 or min(map(window.spoken, phrases)) >= shortest
    assert 25 <= len(window.first_half().samples) <= 75
    for _, end in phrases:
        assert not any(span.start < end < span.end for span in speech)
        assert window.until(end).in_recording(Span(0, 100)) == window.in_recording(Span(0, end))


@given(st.integers(1, 9), st.integers(1, 30), st.integers(0, 99))
def test_time_warping_equals_the_references(rows, columns, seed):
    costs = np.random.default_rng(seed).normal(size=(rows, columns))
    path_rows, path_columns = _dynamic_time_warping(costs)
    assert first_columns(costs).tolist() == path_columns[np.diff(path_rows, prepend=-1) > 0].tolist()


def test_subtitle_text_is_escaped():
    chunks = [WhisperDecodedResultChunk(" a <b>\n\n--> c", 3599.9996, 3661.5)]
    assert "".join(subtitles(chunks, "srt")) == "1\n01:00:00,000 --> 01:01:01,500\na <b> -> c\n\n"
    assert "".join(subtitles(chunks, "vtt")) == "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\na &lt;b&gt; --&gt; c\n\n"
