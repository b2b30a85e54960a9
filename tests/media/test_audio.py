"""Decoding and resampling audio files and arrays."""

import numpy as np
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai import InputError
from ovgenai.media.audio import open_audio
from tests.support import clips, sounds

TONE = (0.5 * np.sin(np.arange(48000) * 2 * np.pi * 440 / 16000)).astype(np.float32)


def read(source):
    return open_audio(source, 16000).samples(100)


def assert_is_the_tone(samples):
    assert samples.dtype == np.float32
    assert len(samples) == pytest.approx(len(TONE), abs=2100)
    middle = samples[8000:40000]
    assert np.abs(np.fft.rfft(middle)).argmax() == 880
    assert middle.std() == pytest.approx(TONE.std(), rel=0.2)


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [
        ("a.wav", 8000, 1),
        ("a.wav", 96000, 6),
        ("ü a.mp3", 44100, 2),
        ("a.flac", 22050, 2),
        ("a.m4a", 48000, 2),
        ("a.ogg", 48000, 1),
        ("a.aac", 32000, 1),
        ("a.mkv", 44100, 2),
    ],
)
def test_files_of_any_rate_and_channel_count(tmp_path, name, rate, channels):
    path = sounds.write(tmp_path / name, TONE, rate, channels)
    assert_is_the_tone(read(path))
    np.testing.assert_array_equal(read(path.read_bytes()), read(str(path)))


def test_a_wav_that_was_written_to_a_pipe_states_no_size(tmp_path):
    data = bytearray(sounds.write(tmp_path / "a.wav", TONE).read_bytes())
    for start in (4, data.index(b"data") + 4):
        data[start : start + 4] = (0x7FFFF000).to_bytes(4, "little")
    assert_is_the_tone(read(data))


@pytest.mark.parametrize("kind", ["wav", "mp3", "flac", "m4a", "mkv"])
def test_a_cut_file_is_refused_before_it_is_read(tmp_path, kind):
    path = sounds.write(tmp_path / f"a.{kind}", TONE, 44100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=rf"a\.{kind} is .*cut short"):
        open_audio(path, 16000)


def test_files_without_sound(tmp_path):
    (tmp_path / "list.txt").write_text("ffconcat version 1.0\nfile a.wav\n", encoding="utf-8")
    cases = {
        clips.write(tmp_path / "mute.mp4", clips.moving(3)): "has no audio stream",
        tmp_path / "list.txt": "not an audio or video file",
        tmp_path / "gone.wav": "Cannot read",
        tmp_path: "is a folder",
    }
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            read(path)
    assert len(read(sounds.write(tmp_path / "empty.wav", TONE[:0]))) == 0


def test_arrays():
    whole, stereo = np.rint(TONE * 32768).astype(np.int16), np.stack([TONE * 1.5, TONE * 0.5])
    for source in (TONE.tolist(), TONE.astype(np.float64), ov.Tensor(TONE), whole, stereo, stereo.T, (TONE, 16000)):
        np.testing.assert_allclose(read(source), TONE, atol=2e-5)
    assert_is_the_tone(read((sounds.resampled(TONE, 16000, 44100), 44100)))
    assert len(read([])) == 0


@pytest.mark.parametrize(
    "source",
    [TONE * 32768, TONE * np.nan, np.ones((50, 50)), np.arange(9), None, (TONE, 0), [[0.1], [0.1, 0.2]], ["a"]],
)
def test_ambiguous_arrays_are_refused(source):
    with pytest.raises(InputError, match="audio"):
        read(source)


@given(st.integers(0, 200_000), st.sampled_from([8000, 11025, 44100, 48000]))
def test_resampling_keeps_the_length(count, rate):
    assert len(read((np.zeros(count, np.float32), rate))) == pytest.approx(count * 16000 / rate, abs=40)
