"""Damaged videos, pixels that are not square, and PDFs with stray bytes."""

import io
from fractions import Fraction

import numpy as np
import pytest
from PIL import ExifTags, Image

from ovgenai import InputError
from ovgenai.media.feeds import open_feed
from ovgenai.media.images import open_picture
from ovgenai.media.pages import open_pages
from ovgenai.media.video import open_video
from tests.support import clips, flaws
from tests.support.awkward import picture

NUMBERED = [clips.numbered(index) for index in range(40)]
CODECS = [("avi", "mjpeg"), ("mp4", "libx264"), ("mov", "mpeg4"), ("mkv", "libx264"), ("webm", "libvpx")]


def saved(kind, mode="RGB", **options):
    Image.fromarray(picture(200, 100)).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "codec"), CODECS)
def test_a_few_bad_frames_are_named_and_passed(tmp_path, kind, codec):
    path = flaws.blank_frames(flaws.clip(tmp_path / f"a.{kind}", NUMBERED, codec), {21, 22})
    with pytest.warns(UserWarning, match=rf"a\.{kind} has frames that cannot be decoded at 2\.\d s\."):
        shown = [clips.number_of(frame) for frame in open_video(path).read(range(40))]
    assert (len(shown), shown[:20], shown[25:]) == (40, [*range(20)], [*range(25, 40)])
    with pytest.warns(UserWarning, match="cannot be decoded at 2"):
        last = list(open_feed(path))[-1]
    assert (last.time, clips.number_of(last.load())) == (pytest.approx(3.9), 39)


@pytest.mark.parametrize(("broken", "wanted", "shown"), [([0], 0, 1), (range(20, 30), 24, 30), (range(33, 40), 39, 32)])
def test_a_neighbour_stands_in_for_a_bad_frame(tmp_path, broken, wanted, shown):
    path = flaws.blank_frames(flaws.clip(tmp_path / "a.avi", NUMBERED, "mjpeg"), broken)
    with pytest.warns(UserWarning, match="cannot be decoded"):
        assert clips.number_of(next(open_video(path).read([wanted]))) == shown


@pytest.mark.parametrize(("kind", "codec"), CODECS)
def test_a_mostly_unreadable_video_is_refused(tmp_path, kind, codec):
    path = flaws.blank_frames(flaws.clip(tmp_path / f"a.{kind}", NUMBERED, codec), range(5, 35))
    for read in (lambda: open_video(path).read([0, 13, 26, 39]), lambda: open_feed(path)):
        with pytest.raises(InputError, match="most of it cannot be decoded"):
            list(read())


@pytest.mark.parametrize("kind", clips.CODECS)
def test_a_video_with_padding_at_the_end(tmp_path, kind):
    video = open_video(clips.write(tmp_path / f"a.{kind}", NUMBERED[:9]).read_bytes() + bytes(5000))
    assert [clips.number_of(frame) for frame in video.read(video.numbers)] == [*range(9)]


@pytest.mark.parametrize(
    ("name", "codec", "aspect", "rotation", "size"),
    [
        ("a.mp4", "mpeg4", Fraction(2), 0, (64, 192)),
        ("a.mkv", "libx264", Fraction(8, 9), 0, (72, 96)),
        ("a.mov", "libx264", Fraction(4, 3), 90, (128, 64)),
        ("a.ts", "libx264", Fraction(4, 3), 0, (64, 128)),
        ("a.mp4", "libx264", Fraction(200), 0, (64, 96)),
    ],
)
def test_a_video_with_non_square_pixels(tmp_path, name, codec, aspect, rotation, size):
    path = flaws.clip(tmp_path / name, [picture(96, 64)] * 3, codec, aspect=aspect, rotation=rotation)
    video = open_video(path)
    assert video.size == next(video.read([1])).shape[:2] == next(open_feed(path)).load().shape[:2] == size


@pytest.mark.parametrize(
    ("kind", "mode", "dpi", "size"),
    [
        ("TIFF", "1", (204, 98), (208, 200)),
        ("TIFF", "1", (204, 391), (100, 383)),
        ("TIFF", "L", (300, 200), (150, 200)),
        ("PNG", "RGB", (204, 98), (208, 200)),
        ("JPEG", "L", (300, 600), (100, 400)),
        ("TIFF", "1", (300, 299), (100, 200)),
        ("TIFF", "1", (1, 200), (100, 200)),
        ("TIFF", "RGB", (300, 96), (100, 200)),
        *(("JPEG", "RGB", dpi, (100, 200)) for dpi in ((72, 96), (300, 72), (144, 72), (1, 2), (0, 300), (96, 120))),
    ],
)
def test_unequal_dpi_stretches_a_scan_but_not_a_photograph(kind, mode, dpi, size):
    data = saved(kind, mode, dpi=dpi)
    for source in (data, Image.open(io.BytesIO(data))):
        shown = open_picture(source)
        assert shown.size == shown.load().shape[:2] == size


@pytest.mark.parametrize("kind", ["TIFF", "JPEG"])
def test_a_turned_fax_and_one_that_was_already_stretched(kind):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    turned = open_picture(saved(kind, "L", dpi=(200, 100), exif=exif))
    assert turned.size == turned.load().shape[:2] == (200, 200)
    assert open_picture(Image.open(io.BytesIO(saved(kind, "L", dpi=(200, 100)))).resize((200, 200))).size == (200, 200)


@pytest.mark.parametrize("stray", [b"\r\n\r\n", b"\0\xff junk", b"Content-Type: application/pdf\r\n" * 200], ids=len)
def test_stray_bytes_before_a_pdf(tmp_path, stray):
    (path := tmp_path / "a.pdf").write_bytes(stray + saved("PDF"))
    for source in (path, path.read_bytes()):
        np.testing.assert_array_equal(open_pages(source, "a")[0].load(), open_pages(saved("PDF"), "a")[0].load())


def test_a_picture_that_mentions_pdf_stays_a_picture():
    assert open_pages(saved("JPEG", comment=b"made from %PDF-1.4"), "a")[0].size == (100, 200)
