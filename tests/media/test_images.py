"""Decoding pictures: formats, colour modes, EXIF orientation and limits."""

import io
import json

import numpy as np
import openvino as ov
import pillow_heif
import pytest
from PIL import ExifTags, Image

from ovgenai import InputError
from ovgenai.media.images import open_picture
from tests.support import awkward

RGB = awkward.picture(64, 48)


@pytest.fixture(scope="module")
def awkward_cases(tmp_path_factory):
    awkward.write(folder := tmp_path_factory.mktemp("awkward"))
    return folder, json.loads((folder / "cases.json").read_bytes())


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl"])
def test_awkward_files_answer_as_their_clean_twins(awkward_cases, vlm, name):
    folder, cases = awkward_cases

    def answer(file):
        return vlm(name).generate("What?", images=[folder / file], max_new_tokens=4).token_ids

    for case in cases:
        if case.get("refused"):
            with pytest.raises(InputError, match=case["file"]):
                answer(case["file"])
        else:
            np.testing.assert_array_equal(
                open_picture(folder / case["file"]).load(), Image.open(folder / case["same_as"])
            )
            assert answer(case["file"]) == answer(case["same_as"]), case["about"]


@pytest.mark.parametrize(
    "source", [RGB, RGB[None], ov.Tensor(RGB), Image.fromarray(RGB), awkward.encode(RGB), RGB.astype(np.uint16) * 257]
)
def test_every_kind_of_source(source):
    picture = open_picture(source)
    assert picture.size == (48, 64)
    np.testing.assert_array_equal(picture.load(), RGB)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "WEBP", "HEIF", "AVIF"])
def test_exif_orientation(kind):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = awkward.encode(np.rot90(RGB), kind, exif=exif.tobytes(), **{} if kind == "TIFF" else {"quality": 95})
    for source in (data, Image.open(io.BytesIO(data))):
        picture = open_picture(source)
        assert picture.size == (48, 64)
        assert np.abs(picture.load().astype(int) - RGB).mean() < 8


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBa", "CMYK", "YCbCr", "HSV", "LAB"])
def test_any_colour_mode(mode):
    white = Image.new("RGBA" if mode == "RGBa" else "RGB", (5, 4), "white")
    assert open_picture(white.convert(mode, palette=Image.Palette.ADAPTIVE)).load().min() >= 250


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((0, 0, 3), np.uint8), "empty array"),
        (RGB / 255, "range is ambiguous"),
        (RGB.transpose(2, 0, 1), "axes are ambiguous"),
        (np.zeros(5, np.uint8), "axes are ambiguous"),
        (Image.new("RGB", (0, 5)), "empty"),
        (Image.new("F", (2, 2), 300.0), "range is ambiguous"),
        (None, "is a NoneType"),
        ("missing.png", "Cannot read missing.png"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "not a picture"),
        (awkward.encode(Image.new("1", (70000, 1))), "65535 pixels a side"),
        (awkward.encode(Image.new("1", (20000, 20000))), "170 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        open_picture(source).load()
