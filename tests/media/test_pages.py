"""Pages of PDFs and TIFFs, and page ranges."""

import numpy as np
import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ovgenai import InputError
from ovgenai.media.pages import choose_pages, open_pages
from tests.support.awkward import picture

PAGES = [picture(300, 200), 255 - picture(200, 300), picture(300, 200)[::-1]]


def save(path, **options):
    first, *others = map(Image.fromarray, PAGES)
    first.save(path, save_all=True, append_images=others, resolution=150, **options)
    return path


@pytest.mark.parametrize("name", ["scan ñ.pdf", "scan.tiff"])
def test_every_page_or_those_chosen(tmp_path, name):
    path = save(tmp_path / name)
    for source, pages, expected in (
        (path, None, PAGES),
        (path.read_bytes(), "3,1", [PAGES[2], PAGES[0]]),
        (path, 2, PAGES[1:2]),
    ):
        for page, pixels in zip(open_pages(source, "scan", pages), expected, strict=True):
            shown = Image.fromarray(page.load())
            assert shown.size[::-1] == page.size == pytest.approx(pixels.shape[:2], abs=1)
            assert np.abs(np.asarray(shown.resize(pixels.shape[1::-1]), int) - pixels).mean() < 5


def test_a_rotated_page_and_a_huge_one(tmp_path):
    writer = pypdf.PdfWriter(clone_from=save(tmp_path / "a.pdf"))
    writer.pages[0].rotate(90)
    writer.add_blank_page(14000, 7000)
    writer.write(tmp_path / "b.pdf")
    turned, *_, huge = open_pages(tmp_path / "b.pdf", "")
    assert turned.load().shape[:2] == turned.size == pytest.approx((300, 200), abs=1)
    assert huge.size == (2048, 4096)


def test_an_encrypted_pdf_and_a_truncated_one(tmp_path):
    writer = pypdf.PdfWriter(clone_from=save(tmp_path / "a.pdf"))
    writer.encrypt("secret")
    writer.write(tmp_path / "locked.pdf")
    (tmp_path / "cut.pdf").write_bytes((tmp_path / "a.pdf").read_bytes()[:900])
    for name, cause in (("locked.pdf", "locked with a password"), ("cut.pdf", "a damaged or cut PDF")):
        with pytest.raises(InputError, match=f"{name} is {cause}"):
            open_pages(tmp_path / name, "")


def test_a_damaged_page_is_named(tmp_path):
    writer = pypdf.PdfWriter(clone_from=save(tmp_path / "a.pdf"))
    writer.root_object["/Pages"]["/Kids"][1] = pypdf.generic.IndirectObject(999, 0, writer)
    writer.write(tmp_path / "b.pdf")
    with pytest.raises(InputError, match=r"b\.pdf, page 2 is damaged"):
        open_pages(tmp_path / "b.pdf", "")
    assert [page.load().ndim for page in open_pages(tmp_path / "b.pdf", "", "1,3")] == [3, 3]


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=4), st.sampled_from([",", " , "]))
def test_ranges_parse(ranges, comma):
    text = comma.join(f"{first}-{first + more}" if more else str(first) for first, more in ranges)
    assert choose_pages(text, 20, "a") == [page for first, more in ranges for page in range(first, first + more + 1)]


@pytest.mark.parametrize(
    ("pages", "cause"),
    [("0", "Count from 1"), ("3-1", "Count from 1"), ("", "Count"), ("2-6000", "no page 6000"), ("2-", "limit")],
)
def test_bad_ranges(pages, cause):
    with pytest.raises(InputError, match=cause):
        choose_pages(pages, 5000, "a")


def test_a_document_is_its_pages_and_has_one_tag(tmp_path, vlm, cli, package):
    path, pipe = save(tmp_path / "a.tiff"), vlm("qwen2_vl")
    as_pages = pipe.generate("A<__media__><__media__>B", PAGES[1:], max_new_tokens=6)
    assert pipe.generate("A<ov_genai_image_0>B", path, pages="2-", max_new_tokens=6).token_ids == as_pages.token_ids
    _, out, _ = cli("inspect", package("qwen2_vl"), "--image", path, "--pages", "2-3")
    assert "a.tiff, page 3: 300x200" in out
    assert f"In all: {as_pages.usage.visual_tokens} visual tokens" in out
