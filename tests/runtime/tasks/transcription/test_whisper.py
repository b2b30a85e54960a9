"""Whisper on a tiny random checkpoint with 128 mels, and segments, time warping and subtitles."""

import threading

import numpy as np
import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

import ovgenai
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.transcription.decoding import WindowDecoder, split_segments
from ovgenai.runtime.tasks.transcription.interface import WhisperDecodedResultChunk, subtitles
from ovgenai.runtime.tasks.transcription.language_detection import Passage
from ovgenai.runtime.tasks.transcription.voice_activity import Interval
from ovgenai.runtime.tasks.transcription.windows import AudioWindow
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


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"fallback_temperatures": [0.7], "rng_seed": 1}])
def test_a_batch_gives_each_window_what_it_gets_alone(pipe, options):
    model = pipe._model
    config = pipe._resolved(None, PLAIN | {"no_speech_threshold": None} | options)
    decoder = WindowDecoder(model, config, PerfMetrics(), True, threading.Event(), False)
    passages = []
    for samples, languages in [(CHIRP, ["en"]), (CHIRP[::-2], ["de", "en"]), (CHIRP[:3000] / 9, ["de"])]:
        whole = [Interval(0, len(samples))]
        passages.append(Passage(AudioWindow(samples, whole, whole), model.encode(samples, PerfMetrics()), languages))
    opening = [model.vocabulary.start]
    config.logprob_threshold = float(np.mean([result.mean_logprob for result in decoder.decode(passages, opening)]))
    alone = [decoder.decode([passage], opening)[0] for passage in passages]
    together = decoder.decode(passages, opening)
    assert model.max_batch >= 4 and len({tuple(result.tokens) for result in alone}) == 3
    for ours, expected in zip(together, alone, strict=True):
        assert (ours.tokens, ours.language, ours.temperature) == (
            expected.tokens,
            expected.language,
            expected.temperature,
        )
        assert (ours.mean_logprob, ours.no_speech) == pytest.approx(
            (expected.mean_logprob, expected.no_speech), rel=1e-3
        )


@pytest.mark.parametrize("options", [{"language": "en"}, {"word_timestamps": True, "initial_prompt": "a"}])
def test_batched_windows_come_in_order_and_lose_no_speech(pipe, monkeypatch, options):
    """The random model stops anywhere, so most windows leave a rest to decode again."""
    burst = np.append(CHIRP[:20000], np.zeros(8000, np.float32))
    batches = []
    decode = WindowDecoder.decode

    def find(samples):
        heard = np.convolve(samples != 0, np.ones(3), "same") > 0
        return [Interval(*run) for run in np.flatnonzero(np.diff(heard, prepend=False, append=False)).reshape(-1, 2)]

    def record(self, passages, opening):
        batches.append([passage.window.clips for passage in passages])
        assert len(opening) == 1 or len(batches) == 1
        return decode(self, passages, opening)

    monkeypatch.setattr("ovgenai.runtime.tasks.transcription.transcription.find_speech", find)
    monkeypatch.setattr(WindowDecoder, "decode", record)
    samples = np.tile(burst, 9)
    options = PLAIN | {"vad_filter": True, "return_timestamps": True, "no_speech_threshold": None} | options
    result = pipe.generate(samples, batch_size=4, **options)
    starts = [chunk.window.start_ts for chunk in result.chunks]
    assert len(set(starts)) > 4 and starts == sorted(starts)
    assert (len(batches[0]), max(map(len, batches))) == (1, 4)
    for clip in (clip for batch in batches for clips in batch for clip in clips):
        samples[slice(*clip)] = 0
    assert not samples.any()
    batches.clear()
    pipe.generate(np.tile(burst, 4), batch_size=1, **options)
    assert set(map(len, batches)) == {1}


def test_decoding_resumes_in_the_pause_that_a_timestamp_slipped_past():
    speech = [Interval(0, 32000), Interval(64000, 128000)]
    window = AudioWindow(np.zeros(140000), [Interval(0, 140000)], speech)
    assert [window.resumption(end) for end in (33000, 68000, 100000)] == [33000, 56000, 100000]


def test_the_spectrogram_equals_the_references(checkpoint, pipe):
    theirs = tf.AutoFeatureExtractor.from_pretrained(checkpoint("whisper"))(CHIRP, sampling_rate=16000).input_features
    ours = pipe._model._spectrogram_encoder.front_end.run({"samples": np.pad(CHIRP, (0, 32000 - len(CHIRP)))[None]})
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_streamer_or_an_event_stops_it_and_configs_are_copies(pipe):
    long, event = np.tile(CHIRP, 8), threading.Event()
    result = pipe.generate(long, streamer=lambda _: True, return_timestamps=True, cancel=event, **PLAIN)
    assert (len(result.chunks), result.finish_reasons[0].name, event.is_set()) == (1, "NONE", False)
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
    speech = [Interval(*pair) for pair in zip(edges[::2], edges[1::2], strict=False)]
    window = AudioWindow(np.arange(100), [Interval(10, 50), Interval(200, 260)], speech)
    phrases = window.phrases(shortest)
    assert [at for phrase in phrases for at in range(*phrase)] == list(range(100))
    assert len(phrases) == 1 or min(map(window.spoken, phrases)) >= shortest
    assert 25 <= len(window.first_half().samples) <= 75
    for _, end in phrases:
        assert not any(span.start < end < span.end for span in speech)
        assert window.until(end).in_recording(Interval(0, 100)) == window.in_recording(Interval(0, end))
    for start, _ in phrases:
        rest = window.after(start)
        assert rest.in_recording(Interval(0, 100 - start)) == window.in_recording(Interval(start, 100))
        assert rest.spoken(Interval(0, 100)) == window.spoken(Interval(start, 100))


@given(st.integers(1, 9), st.integers(1, 30), st.integers(0, 99))
def test_time_warping_equals_the_references(rows, columns, seed):
    costs = np.random.default_rng(seed).normal(size=(rows, columns))
    path_rows, path_columns = _dynamic_time_warping(costs)
    assert first_columns(costs).tolist() == path_columns[np.diff(path_rows, prepend=-1) > 0].tolist()


def test_subtitle_text_is_escaped():
    chunks = [WhisperDecodedResultChunk(" a <b>\n\n--> c", 3599.9996, 3661.5)]
    assert "".join(subtitles(chunks, "srt")) == "1\n01:00:00,000 --> 01:01:01,500\na <b> -> c\n\n"
    assert "".join(subtitles(chunks, "vtt")) == "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\na &lt;b&gt; --&gt; c\n\n"
