"""Audio that is delayed, corrupt, concatenated or of inverted polarity. Any unexpected warning fails a test."""

import gc
import re
import warnings
import wave

import numpy as np
import pytest

from ovgenai import InputError
from ovgenai.media.audio import open_audio
from tests.support import flaws, sounds
from tests.support.sounds import RATE

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module", autouse=True)
def without_earlier_garbage():
    """What other files left unclosed would otherwise warn whenever the collector runs here."""
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


TONE = (0.5 * np.sin(np.arange(RATE) * 2 * np.pi * 440 / RATE)).astype(np.float32)
HISS = np.random.default_rng(0).normal(0, 0.01, 18 * RATE).astype(np.float32)
TWO_TONES = np.concatenate([TONE, HISS, TONE])
FILMS = [
    ("mkv", "pcm_s16le", "mpeg4"),
    ("mp4", "aac", "mpeg4"),
    ("webm", "libopus", "libvpx"),
    ("ts", "mp2", "mpeg2video"),
    ("flv", "aac", "flv"),
]


def read(source):
    return open_audio(source, RATE).samples(100)


def onsets(samples):
    is_loud = np.abs(samples[: len(samples) // 320 * 320]).reshape(-1, 320).mean(1) > 0.2
    return (np.flatnonzero(np.diff(is_loud.astype(int), prepend=0) > 0) / 50).tolist()


@pytest.mark.parametrize(("kind", "codec", "video_codec"), FILMS)
def test_delayed_audio_and_a_gap_keep_their_timestamps(tmp_path, kind, codec, video_codec):
    path = flaws.film(tmp_path / f"a.{kind}", [(33, TONE), (41.5, TONE)], codec, video_codec)
    with pytest.warns(UserWarning, match=r"has a gap in its sound at 3[34]\.\d s\."):
        recording = open_audio(path, RATE)
    assert onsets(samples := recording.samples(100)) == pytest.approx([33, 41.5], abs=0.15)
    assert recording.seconds == pytest.approx(len(samples) / RATE, abs=0.01)


def test_a_gap_of_hours_takes_no_memory_and_one_of_years_is_a_wrong_clock(tmp_path):
    with pytest.warns(UserWarning, match="has a gap"):
        long = open_audio(flaws.film(tmp_path / "a.mkv", [(0, TONE), (36000, TONE)], "pcm_s16le", seconds=1), RATE)
    assert long.seconds == pytest.approx(36001, abs=0.1)
    assert max(map(len, long.blocks())) < 5 * RATE
    with pytest.raises(InputError, match="lasts 36001 s"):
        long.samples(1800)
    with pytest.warns(UserWarning, match=r"jump too far at 1\.0 s"):
        samples = read(flaws.film(tmp_path / "b.mkv", [(0, TONE), (1e8, TONE)], "pcm_s16le", seconds=1))
    assert len(samples) == pytest.approx(2 * RATE, abs=100)


@pytest.mark.parametrize("is_noise", [False, True])
@pytest.mark.parametrize("kind", ["mp3", "aac", "flac", "m4a", "ogg", "mkv"])
def test_damage_is_named_and_what_follows_keeps_its_time(tmp_path, kind, is_noise):
    path = flaws.overwrite(sounds.write(tmp_path / f"a.{kind}", TWO_TONES, 48000), 0.45, 0.55, is_noise=is_noise)
    with pytest.warns(UserWarning, match=rf"a\.{kind} has data that cannot be decoded") as caught:
        samples = read(path)
    assert float(re.search(r"at ([\d.]+) s", str(caught[0].message))[1]) == pytest.approx(9, abs=1.5)
    assert onsets(samples)[-1] == pytest.approx(19, abs=0.4)


@pytest.mark.parametrize("is_noise", [False, True])
@pytest.mark.parametrize("kind", ["mp3", "aac", "flac", "m4a", "ogg", "mkv"])
def test_a_mostly_unreadable_recording_is_refused(tmp_path, kind, is_noise):
    path = flaws.overwrite(sounds.write(tmp_path / f"a.{kind}", TWO_TONES, 48000), 0.15, 0.9, is_noise=is_noise)
    with pytest.raises(InputError, match=rf"a\.{kind} is (damaged|cut short)"):
        open_audio(path, RATE)


@pytest.mark.parametrize("cover", [0, 200_000])
def test_joined_mp3s_of_two_rates(tmp_path, cover):
    first = sounds.write(tmp_path / "a.mp3", np.concatenate([TONE, HISS[: 2 * RATE]]), 44100, 2).read_bytes()
    tag = b"ID3\3\0\0" + bytes(cover >> shift & 127 for shift in (21, 14, 7, 0)) + np.random.default_rng(0).bytes(cover)
    with pytest.warns(UserWarning, match=r"cannot be decoded at 3\.\d s\."):
        samples = read(first + tag + sounds.write(tmp_path / "b.mp3", TONE, 22050).read_bytes())
    assert onsets(samples) == pytest.approx([0, 3], abs=0.25)
    assert len(samples) / RATE == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("count", [4096, 300_000])
@pytest.mark.parametrize("kind", ["mp3", "aac", "flac", "m4a", "ogg", "mkv", "wav"])
def test_padding_at_the_end(tmp_path, kind, count):
    data = sounds.write(tmp_path / f"a.{kind}", np.tile(TONE, 3), 48000).read_bytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot be decoded at [23]")  # in the formats that do not state their end
        assert len(read(data + bytes(count))) / RATE == pytest.approx(3, abs=0.15)


def test_an_mp3_whose_download_stopped_in_a_file_of_full_size(tmp_path):
    with pytest.raises(InputError, match="most of it cannot be decoded"):
        read(flaws.overwrite(sounds.write(tmp_path / "a.mp3", TWO_TONES), 0.2, 1))


def test_channels_of_opposite_polarity_do_not_cancel(tmp_path):
    opposite = np.stack([TONE, -TONE], 1)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, RATE, 0, "NONE", ""))
        file.writeframes((whole := np.rint(opposite * 32768).astype("<i2")).tobytes())
    for source in (tmp_path / "a.wav", opposite, opposite.T, whole, opposite * [1.2, 0.8]):
        np.testing.assert_allclose(read(source), TONE, atol=1e-4)
    assert read((opposite, 8000)).std() == pytest.approx(TONE.std(), rel=0.01)
    spliced = read(np.concatenate([np.stack([TONE, TONE], 1), np.zeros((RATE, 2), "f"), opposite]))
    np.testing.assert_allclose(spliced, np.concatenate([TONE, np.zeros(RATE), TONE]), atol=1e-6)


def test_unrelated_channels_are_averaged():
    channels = np.stack([TONE, HISS[:RATE], np.zeros(RATE, "f")], 1)
    np.testing.assert_allclose(read(channels), channels.mean(1), atol=1e-6)
