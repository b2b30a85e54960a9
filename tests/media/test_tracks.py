"""Files with several sound tracks. Each track is a tone of its own, so the mix shows who is heard, and when."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

import ovgenai
from ovgenai.media.audio import open_audio
from ovgenai.runtime.multimodal.attachments import attach_audios
from tests.support.families.whisper import PLAIN
from tests.support.sounds import RATE

DEFAULT, UNMARKED = Disposition.default, Disposition(0)
PITCHES = (400, 1000, 2200)


def write(path, *tracks, codec="pcm_s16le"):
    """Each track may have a `start`, `seconds`, a `rate`, a `language` and `marks`."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, track.get("rate", 48000), layout="mono") for track in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.disposition = track.get("marks", UNMARKED).value
            stream.metadata["language"] = track.get("language", "und")
        packets = []
        for stream, track, pitch in zip(streams, tracks, PITCHES, strict=False):
            rate = stream.rate
            tone = 0.5 * np.sin(np.arange(track.get("seconds", 2) * rate) * 2 * np.pi * pitch / rate)
            for at in range(0, len(tone), rate // 10):
                frame = av.AudioFrame.from_ndarray(tone[None, at : at + rate // 10].astype(np.float32), "flt", "mono")
                frame.sample_rate = rate
                frame.time_base = Fraction(1, rate)
                frame.pts = track.get("start", 0) * rate + at
                packets += stream.encode(frame)
            packets += stream.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def heard(recording):
    """The numbers of the tracks that sound in the middle of each second."""
    samples = recording.samples(100)
    assert recording.seconds == pytest.approx(len(samples) / RATE, abs=0.01)
    middles = (samples[at : at + RATE // 2] for at in range(RATE // 4, len(samples) - RATE // 2, RATE))
    spectra = (np.abs(np.fft.rfft(middle)) * 4 / RATE for middle in middles)
    return ["".join(str(n) for n, pitch in enumerate(PITCHES, 1) if each[pitch // 2] > 0.1) for each in spectra]


@pytest.mark.parametrize(("kind", "codec"), [("mkv", "pcm_s16le"), ("mp4", "aac"), ("ts", "mp2")])
@pytest.mark.parametrize("marks", [(UNMARKED, UNMARKED), (DEFAULT, UNMARKED), (DEFAULT, DEFAULT)])
def test_tracks_of_any_rate_length_and_start_are_mixed_at_their_times(tmp_path, kind, codec, marks):
    first = {"seconds": 3, "marks": marks[0], "language": "eng"}
    second = {"start": 2, "seconds": 3, "rate": 32000, "marks": marks[1], "language": "eng"}
    path = write(tmp_path / f"a.{kind}", first, second, codec=codec)
    with pytest.warns(UserWarning, match=r"has 2 sound tracks\. Tracks 1 \(eng\), 2 \(eng\) are mixed"):
        assert heard(open_audio(path.read_bytes(), RATE)) == ["1", "1", "12", "2", "2"]


def test_a_track_that_starts_long_after_a_broadcast_does_is_heard(tmp_path):
    path = write(tmp_path / "a.ts", {"seconds": 22}, {"start": 20}, codec="mp2")
    with pytest.warns(UserWarning, match="are mixed"):
        assert heard(open_audio(path, RATE)) == ["1"] * 20 + ["12"] * 2


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ([{"language": "deu"}, {"language": "eng", "marks": DEFAULT}], "2"),
        ([{"language": "deu", "marks": DEFAULT}, {"language": "eng", "marks": DEFAULT}], "1"),
        ([{}, {"marks": DEFAULT}], "2"),
        ([{"marks": DEFAULT}, {"marks": Disposition.comment}], "1"),
        ([{"marks": DEFAULT | Disposition.visual_impaired}, {"marks": DEFAULT}], "2"),
        ([{"language": "eng", "marks": DEFAULT}, {"language": "fra"}, {"language": "eng"}], "13"),
    ],
)
def test_of_alternatives_the_default_is_taken(tmp_path, tracks, expected):
    with pytest.warns(UserWarning, match="Left out as alternatives"):
        assert heard(open_audio(write(tmp_path / "a.mkv", *tracks), RATE)) == [expected] * 2


def test_speakers_who_take_turns_are_mixed_whatever_their_languages(tmp_path):
    path = write(tmp_path / "a.mkv", {"language": "eng"}, {"language": "spa", "start": 2, "marks": DEFAULT})
    with pytest.warns(UserWarning, match="are mixed"):
        assert heard(open_audio(path, RATE)) == ["1", "1", "2", "2"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_track_can_be_chosen(tmp_path, package):
    path = write(tmp_path / "a.mkv", {"marks": DEFAULT}, {"start": 1})
    assert heard(first := open_audio(path, RATE, track=1)) == ["1", "1"]
    assert heard(open_audio(first, RATE, track=2)) == ["", "2", "2"]
    pipe = ovgenai.WhisperPipeline(package("whisper"), precision="f32")
    assert [pipe.stream(path, track=track, **PLAIN).seconds for track in (1, 2)] == pytest.approx([2, 3], abs=0.01)
    with pytest.raises(ovgenai.InputError, match=r"track is 3, but .* has 2 sound tracks\. Use 1 to 2"):
        pipe.generate(path, track=3)
    with pytest.raises(ovgenai.InputError, match="track is 2, but audio has one sound track"):
        pipe.generate(np.zeros(RATE), track=2)
    with pytest.raises(ovgenai.InputError, match="track is 0"):
        pipe.generate(path, track=0)


@pytest.mark.filterwarnings("ignore:.*are mixed")
def test_audio_in_a_prompt_takes_the_same_tracks(tmp_path):
    path = write(tmp_path / "a.mkv", {"marks": DEFAULT}, {"start": 1})
    for track, expected in ((None, ["1", "12", "2"]), (2, ["", "2", "2"])):
        [attachment] = attach_audios(path, ovgenai.GenerationConfig(track=track))
        assert heard(attachment.visuals[0].recording) == expected
