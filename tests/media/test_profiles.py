"""Colour profiles."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, TiffImagePlugin

from ovgenai.media.images import open_picture
from ovgenai.media.pages import open_pages
from tests.support.awkward import picture

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
"""Its first channel is blue, and its last is red."""


def profile(space, connection, tag, content):
    header = struct.pack(">I4xI4s4s4s12x4s88x", 144 + len(content), 0x02100000, b"prtr", space, connection, b"acsp")
    return header + struct.pack(">I4sII", 1, tag, 144, len(content)) + content


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def colour(source):
    return pytest.approx(open_picture(source).load()[0, 0].tolist(), abs=4)


@pytest.mark.parametrize(
    ("kind", "mode"), [*((kind, "RGB") for kind in ("JPEG", "WEBP", "TIFF", "HEIF")), ("PNG", "P"), ("PNG", "RGBA")]
)
def test_a_profile_is_applied(kind, mode, tmp_path):
    pillow_heif.register_heif_opener()
    data = saved(Image.new("RGB", (64, 64), "blue").convert(mode), kind, icc_profile=SWAPPED, quality=100)
    (tmp_path / "a").write_bytes(data)
    for source in (data, tmp_path / "a", Image.open(io.BytesIO(data))):
        assert colour(source) == [255, 0, 0]


def test_transparency_stays_white():
    assert colour(saved(Image.new("RGBA", (8, 8), (0, 0, 255, 128)), "PNG", icc_profile=SWAPPED)) == [255, 127, 127]


@pytest.mark.parametrize(("mode", "value"), [("L", 128), ("LA", (128, 255)), ("I;16", 0x8000)])
def test_linear_grey(mode, value):
    linear = profile(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    assert colour(saved(Image.new(mode, (8, 8), value), "PNG", icc_profile=linear)) == [188] * 3


def test_cmyk():
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    ramp = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4
    table += bytes([255, 128, 128]) + bytes([128, 128, 128]) * 14 + bytes([0, 128, 128]) + ramp * 3
    grey_inks = profile(b"CMYK", b"Lab ", b"A2B0", table)
    assert colour(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=grey_inks)) == [119] * 3


def test_each_page_of_a_tiff_has_its_own():
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for each in (SWAPPED, None, SWAPPED):
            Image.new("RGB", (8, 8), "blue").save(writer, "TIFF", icc_profile=each)
            writer.newFrame()
        pages = open_pages(file.getvalue(), "a")
    assert [page.load()[0, 0].argmax() for page in pages] == [0, 2, 0]


def test_srgb_and_a_damaged_profile_change_nothing():
    image = Image.fromarray(pixels := picture(64, 48))
    assert np.array_equal(open_picture(saved(image, "PNG", icc_profile=SRGB)).load(), pixels)
    for damaged in (b"junk", SWAPPED[:200], SWAPPED.replace(b"rTRC", b"none")):
        with pytest.warns(UserWarning, match="damaged colour profile"):
            assert np.array_equal(open_picture(saved(image, "PNG", icc_profile=damaged)).load(), pixels)
