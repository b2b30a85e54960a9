"""The mode `auto`: which regions the model gets, scans, and jobs."""

import io
import json
from pathlib import Path

import numpy as np
import pypdf
import pytest
from PIL import Image
from pypdf.generic import DecodedStreamObject, NameObject

import ovgenai
from ovgenai.documents import ink, reading
from ovgenai.documents.model import PageModel
from ovgenai.media.pages import open_pages
from tests.support import pdfs
from tests.support.pdfs import tagged
from tests.support.scripts import prompts

PROSE = [(50, 100 + 14 * row, line) for row, line in enumerate([*pdfs.FIRST, *pdfs.SECOND] * 2)]
FORMULA = [*PROSE[:2], (200, 140, "a = b + c", "/I 10 Tf"), (430, 140, r"\(3\)"), *pdfs.LINES[-2:]]
LATEX = "<formula><loc_0><loc_0><loc_500><loc_500>a = b + c</formula></doctag>"
WORDS = " ".join([*pdfs.FIRST, *pdfs.SECOND])
READ = f"<doctag>{tagged('text', (50, 90, 400, 200), WORDS)}</doctag>"
PICTURE = f"<doctag>{tagged('picture', (0, 0, 500, 500), '')}</doctag>"


def scan():
    return open_pages(pdfs.pdf(PROSE, drawing=""), "", dpi=144)[0].load()


def with_picture(lines, pixels, place):
    """A page with a picture at this scale and offset."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "PDF", resolution=144, quality=95)
    picture = pypdf.PdfReader(file).pages[0]
    return pdfs.pdf(
        lines, drawing="", change=lambda page: page.merge_transformed_page(picture, (1, 0, 0, 1, *place), over=False)
    )


@pytest.fixture
def seen(monkeypatch):
    """The pixels of each picture that the model gets."""
    pictures = []
    start = PageModel.__init__

    def noting(self, reader, encode, *rest):
        start(self, reader, lambda pixels, **options: pictures.append(pixels) or encode(pixels, **options), *rest)

    monkeypatch.setattr(PageModel, "__init__", noting)
    return pictures


def test_a_model_that_cannot_load_costs_only_the_pages_that_need_it(cli, package, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdfs.pdf(FORMULA))
    (tmp_path / "b.pdf").write_bytes(pdfs.pdf())
    command = ("parse", package("docling"), tmp_path, "-o", tmp_path / "out", "--device", "GPU.9")
    code, _, error = cli(*command)
    assert (code, "GPU.9" in error) == (2, True)
    assert pdfs.FIRST[0] in (tmp_path / "out/b.md").read_text("utf-8")


def test_a_result_that_was_moved_aside_is_no_input(cli, package, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdfs.pdf())
    command = ("parse", package("docling"), tmp_path, "-o", tmp_path)
    cli(*command)
    (tmp_path / "a.md").write_text("Mine", "utf-8")
    assert [cli(*command, "--page-marks")[0] for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.glob("*.md")) == ["a.edited-1.md", "a.md"]


def test_the_model_loads_only_for_a_region(package, says, tokenizer):
    taken = says(LATEX)
    parser = ovgenai.DocumentPipeline(package("docling"))
    assert (parser.parse(pdfs.pdf()).pages[0].token_ids, parser._lazy.loaded) == ([], None)
    parsed = parser.parse(pdfs.pdf(pdfs.LINES, FORMULA, pdfs.LINES, FORMULA))
    assert ["Convert formula to LaTeX." in prompt for prompt in prompts(taken, tokenizer)] == [True] * 2
    assert [[block.source for block in page.blocks].count("model") for page in parsed.pages] == [0, 1, 0, 1]
    assert parsed.markdown.count("2031.\n\n$$a = b + c \\quad (3)$$\n\nCompare") == 2
    sources = [(item.label.value, item.meta.get_custom_part()["ovgenai__source"]) for item in parsed.document.texts]
    assert {label for label, source in sources if source == "model"} == {"formula"}


def test_a_slip_in_an_option_is_refused_at_once(package):
    for options in ({"mode": "fast"}, {"precison": "f32"}, {"max_new_tokens": 0}):
        with pytest.raises(ovgenai.InputError, match=r"mode|precis|max_new"):
            ovgenai.DocumentPipeline(package("docling"), **options)


def test_a_formula_that_the_model_cannot_finish_keeps_its_characters(auto, layer, says):
    says("x + " * 300)
    for parse in (auto.parse, layer):
        with pytest.warns(UserWarning, match="not LaTeX"):
            assert "a = b + c (3)" in parse(pdfs.pdf(FORMULA)).markdown


@pytest.mark.parametrize(("last", "source"), [("77", "model"), ("78", "text_layer")])
def test_the_models_table_counts_only_with_the_layers_numbers(auto, says, monkeypatch, last, source):
    monkeypatch.setattr("ovgenai.documents.layer.tables._Table._misfits", 2)
    rows = [("Item", "Count", "Price"), ("Spade", "12", "30"), ("Rake", "7", "11"), ("Hoe", "5", "77")]
    says(
        tagged(
            "otsl", (0, 0, 500, 500), "".join("".join(f"<fcel>{cell}" for cell in row) + "<nl>" for row in rows)
        ).replace("77", last)
        + "</doctag>"
    )
    lines = [
        (50 + 100 * column, 160 + 14 * row, cell) for row, cells in enumerate(rows) for column, cell in enumerate(cells)
    ]
    [page] = auto._outcomes(open_pages(pdfs.pdf(lines), "a"))
    assert [(block.source, block.grid) for block in page.blocks] == [(source, list(map(list, rows)))]


def test_a_picture_of_text_is_read_and_a_photo_is_not(auto, layer, says, seen):
    says(READ)
    file = with_picture(pdfs.LINES[:3], scan()[170:400, 80:700], (50, 150))
    [page] = auto.parse(file).pages
    assert [(block.label, block.source) for block in page.blocks[-2:]] == [("picture", "text_layer"), ("text", "model")]
    assert (seen[0][:400] == 255).all(), "The rest of the page is left white."
    with pytest.raises(ovgenai.Error, match="writing that could not be read"), pytest.warns(UserWarning):
        layer(file)
    photo = np.asarray(Image.open(Path(ovgenai.__file__).parents[1] / "samples/coffee.jpg"))
    [page] = auto.parse(with_picture(pdfs.LINES[:3], photo, (50, 100))).pages
    assert (page.blocks[-1].picture[1:4], len(seen)) == (b"PNG", 1)


def test_a_font_without_letters_goes_to_the_model(auto, says):
    def unmapped(page):
        table = DecodedStreamObject()
        table.set_data(b"1 begincodespacerange <00> <FF> endcodespacerange 1 beginbfrange <21> <7E> <E021> endbfrange")
        page["/Resources"]["/Font"]["/B"][NameObject("/ToUnicode")] = page.indirect_reference.pdf._add_object(table)

    says(f"<doctag>{tagged('text', (0, 0, 9, 9), 'Plain words')}</doctag>")
    [page] = auto.parse(pdfs.pdf([*PROSE, (50, 300, "Plain words", "/B 10 Tf")], change=unmapped)).pages
    assert (page.blocks[-1].text, page.blocks[-1].source, page.blocks[0].source) == (
        "Plain words",
        "model",
        "text_layer",
    )


def test_a_scans_hidden_layer_never_reaches_the_result(auto, says):
    says(READ.removesuffix("</doctag>") + "<text>" + "again " * 900)
    file = with_picture([(left, top, "Wrong " + text[::-1], "3 Tr") for left, top, text in PROSE], scan(), (0, 0))
    with pytest.warns(UserWarning, match="the rest of the page is missing"):
        assert "Wrong" not in auto.parse(file).markdown


@pytest.mark.parametrize("quarters", range(4))
def test_a_scan_is_turned_upright(auto, says, seen, quarters):
    says(READ)
    [page] = auto.parse(np.rot90(scan(), quarters)).pages
    assert np.array_equal(seen, [scan()])
    assert page.blocks[0].box.turned(quarters) == pytest.approx((0.1, 0.18, 0.8, 0.4))


def test_a_page_that_gives_no_text_is_read_in_bands_and_else_fails(auto, says, seen):
    says(PICTURE, READ)
    assert (auto.parse(scan()).markdown.count(WORDS), len(seen)) == (3, 4)
    says(PICTURE)
    with pytest.raises(ovgenai.Error, match="page 1: it has writing that could not be read"), pytest.warns(UserWarning):
        auto.parse(scan())


def test_an_empty_scan_needs_no_model(layer):
    paper = np.random.default_rng(0).normal(225, 4, (900, 700, 3)).astype(np.uint8)
    assert (ink.has_ink(paper), layer(paper).markdown) == (False, "")


def test_a_result_does_not_need_its_file(auto, tmp_path):
    photo = np.asarray(Image.open(Path(ovgenai.__file__).parents[1] / "samples/coffee.jpg"))
    (file := tmp_path / "a.pdf").write_bytes(with_picture(pdfs.LINES[:3], photo, (50, 100)))
    parsed = auto.parse(file)
    file.unlink()
    parsed.save(tmp_path / "a.json")
    assert Image.open(tmp_path / "a_figures/page-1-1.png").size == pytest.approx((600, 400), abs=2)
    assert parsed.pages[0].draw().size == (1000, 1000)
    assert json.loads((tmp_path / "a.json").read_bytes())["origin"]["filename"] == "a.pdf"


def test_few_pages_wait_behind_the_model(auto, says, monkeypatch):
    says(LATEX)
    planned = []
    plan = reading._plan
    monkeypatch.setattr(reading, "_plan", lambda page, *rest: planned.append(page.number) or plan(page, *rest))
    ahead = [len(planned) - page.page for page in auto.stream(pdfs.pdf(FORMULA, *[PROSE] * 20))]
    assert (len(ahead), max(ahead) <= 4) == (21, True)


def test_a_job_resumes_from_its_journal_and_keeps_modes_apart(package, cli, says, tmp_path):
    (file := tmp_path / "a.pdf").write_bytes(pdfs.pdf(FORMULA, pdfs.LINES))
    job = ("parse", package("docling"), file, "-o", tmp_path / "out")
    taken = says(LATEX)
    assert cli(*job)[0] == cli(*job, "--page-marks")[0] == 0
    text = (tmp_path / "out/a.md").read_text("utf-8")
    assert (len(taken), text.count("<!-- page "), "$$a = b" in text, "| Spade" in text) == (1, 2, True, True)
    code, out, error = cli(*job, "--mode", "text", "--json")
    assert (code, "not LaTeX" in error, "$$" in (tmp_path / "out/a.md").read_text("utf-8")) == (0, True, False)
    assert json.loads(out.splitlines()[1])["blocks"][2]["cells"] == list(map(list, pdfs.ROWS))
