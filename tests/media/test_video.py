"""Decoding video: seeking, frame rates, rotation and bad files."""

import socket
from fractions import Fraction

import numpy as np
import pytest

from ovgenai import InputError, VideoMetadata
from ovgenai.media.video import open_video
from tests.support import clips
from tests.support.awkward import picture


def numbers(video, wanted):
    return [clips.number_of(frame) for frame in video.read(wanted)]


@pytest.mark.parametrize("kind", clips.CODECS)
def test_any_frames_of_any_container(tmp_path, kind):
    path = clips.write(tmp_path / f"clip ñ.{kind}", map(clips.numbered, range(300)), 25, codec_options={"g": "20"})
    for video in (open_video(path), open_video(path.read_bytes())):
        assert (len(video), video.rate, video.duration, video.size) == (300, 25, 12, (32, 128))
        for wanted in ([0, 1, 1, 19, 20, 21, 150, 299], [298], list(range(7, 300, 53))):
            assert numbers(video, wanted) == wanted


def test_a_broadcast_rate_is_exact(tmp_path):
    video = open_video(clips.write(tmp_path / "a.mp4", map(clips.numbered, range(90)), Fraction(30000, 1001)))
    assert video.rate == 30000 / 1001
    assert numbers(video, [30, 89]) == [30, 89]


@pytest.mark.parametrize("kind", ["mp4", "webm"])
def test_a_variable_frame_rate_keeps_its_timestamps(tmp_path, kind):
    times = [*range(0, 1000, 20), *range(1000, 10001, 1000)]  # 50 frames in the first second, then one a second
    video = open_video(clips.write(tmp_path / f"a.{kind}", map(clips.numbered, range(60)), 50, times=times))
    middle = int(np.searchsorted(video.times, 5.2))
    assert video.duration == pytest.approx(10, abs=1)
    assert numbers(video, [middle]) == [54]


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_rotation_metadata(tmp_path, quarters):
    upright = picture(64, 96)
    stored = np.ascontiguousarray(np.rot90(upright, -quarters))
    video = open_video(clips.write(tmp_path / "a.mov", [stored] * 3, rotation=90 * quarters))
    assert video.size == (96, 64)
    assert np.abs(next(video.read([1])).astype(int) - upright).mean() < 10


@pytest.mark.parametrize(
    ("kind", "options"), [*((kind, None) for kind in clips.CODECS), ("mp4", {"movflags": "faststart"})]
)
def test_a_truncated_video_is_refused(tmp_path, kind, options):
    path = clips.write(tmp_path / f"a.{kind}", clips.moving(60), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=rf"a\.{kind} is .*cut short"):
        open_video(path)


def test_files_that_are_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_bytes(b"404 Not Found")
    clips.write_sound(tmp_path / "sound.mp4")
    for name, cause in (
        ("empty", "empty"),
        ("text", "not a video"),
        ("sound", "no video stream"),
        ("gone", "Cannot read"),
    ):
        with pytest.raises(InputError, match=cause) as caught:
            open_video(tmp_path / f"{name}.mp4")
        assert f"{name}.mp4" in str(caught.value)


@pytest.mark.parametrize("suffix", ["mp4", "m3u8", "ffconcat"])
def test_a_playlist_opens_no_other_file_or_address(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    clips.write(tmp_path / "private.mp4", clips.moving(4))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4"
        for target in ("private.mp4", address):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for text in (hls, f"ffconcat version 1.0\nfile {target}\n"):
                (path := tmp_path / f"list.{suffix}").write_text(text, "utf-8")
                with pytest.raises(InputError, match="not a video"):
                    open_video(path)
        with pytest.raises(InputError, match="local file"):
            open_video(address)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_metadata_selects_frames_or_gives_their_timestamps():
    frames = np.stack([clips.numbered(index) for index in range(6)])
    picked = open_video(frames, VideoMetadata(fps=2, frames_indices=[1, 4]))
    assert (picked.times.tolist(), numbers(picked, picked.numbers)) == ([0.5, 2], [1, 4])
    dated = open_video(list(frames[:2]), {"fps": 10, "frames_indices": [20, 50]})
    assert (dated.times.tolist(), numbers(dated, dated.numbers)) == ([2, 5], [0, 1])


@pytest.mark.parametrize(
    ("frames", "metadata", "cause"),
    [
        ([], None, "empty"),
        (picture(8, 8), None, "not a video"),
        (np.zeros((2, 3, 8, 8), np.uint8), None, "axes are ambiguous"),
        ([picture(8, 8), picture(9, 8)], None, "frames of one size"),
        ([picture(8, 8)], {"fps": -1}, "above 0"),
        ([picture(8, 8)] * 3, {"frames_indices": [7]}, "has 3 frames"),
        ([picture(8, 8)] * 4097, None, "limit is 4096"),
    ],
    ids=range(7),
)
def test_bad_frames(frames, metadata, cause):
    with pytest.raises(InputError, match=cause):
        open_video(frames, metadata)
