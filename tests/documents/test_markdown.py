"""`parse` with the models that write Markdown: PaddleOCR-VL and GLM-OCR."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai.documents import markdown
from ovgenai.documents.blocks import Sheet
from ovgenai.documents.writing import Output
from ovgenai.media.pages import open_pages
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from tests.support import pdfs, reference
from tests.support.scripts import prompts

SENTENCE = " ".join(pdfs.FIRST)


def sheets(text):
    return [Sheet(1, None, tuple(markdown.read(text)))]


def document(text):
    return Output("json", "a").document(sheets(text))


@pytest.fixture
def tokenizer(package):
    return TextTokenizer(package("glm_ocr") / "tokenizer.json")


@pytest.mark.parametrize(
    ("name", "prompt", "dpi"), [("paddleocr_vl", "OCR:", 144), ("glm_ocr", "Text Recognition:", 200)]
)
def test_tokens_equal_transformers(checkpoint, package, cli, tmp_path, name, prompt, dpi):
    (file := tmp_path / "a.pdf").write_bytes(pdfs.pdf())
    expected = reference.greedy(checkpoint(name), prompt, [open_pages(file, "", dpi=dpi)[0].load()], 16)
    status, out, _ = cli(
        "parse", package(name), file, "--mode", "model", "--json", "--precision", "f32", "--max-new-tokens", 16
    )
    assert status == 0
    reference.assert_same_tokens(json.loads(out)["token_ids"], expected)


def test_the_text_layer_saves_passes_and_completes_a_loop(package, says):
    parser = ovgenai.DocumentPipeline(package("glm_ocr"), mode="model", precision="f32")
    says(f"## Garden report\n\n{SENTENCE}<|user|>")
    with pytest.warns(UserWarning, match="of the text layer"):
        [page] = parser.parse(pdfs.pdf()).pages
    assert page.markdown == f"## Garden report\n\n{SENTENCE}\n"
    assert page.decoder_passes < len(page.token_ids) / 3
    says("## Garden report\n\n" + "again and " * 900)
    with pytest.warns(UserWarning, match="began to repeat itself"):
        [page] = parser.parse(pdfs.pdf()).pages
    assert (page.recovery, SENTENCE in page.markdown, "again" in page.markdown) == ("text_layer", True, False)


@pytest.mark.parametrize(
    "text",
    [
        "# Title\n\n## Part\n\nSome words.",
        "- one\n    - inner\n- two",
        "3. three\n4. four",
        "```\nif a <b: $$x$$\n```",
        "$$\\frac{a_1}{b}$$",
        "The sum $x_1 + x_2$ is small.",
        "Some **bold words** stay.",
        "It costs $5, or $7 with tax.",
    ],
)
def test_markdown_comes_out_as_it_went_in(text):
    assert Output("md", "a").text(sheets(text)) == f"{text}\n"


@pytest.mark.parametrize(
    "table",
    [
        "| A | B |\n|---|---|\n| 1 | x < y |",
        "<table border=1><thead><tr><th>A</th><th>B</th></tr></thead>\n\n<tr><td>1<td>x &lt; y</table>",
        "<fcel>A<fcel>B<nl><fcel>1<fcel>x < y<nl>",
    ],
)
def test_each_kind_of_table(table):
    parsed = document(f"Before\n\n{table}\n\nAfter")
    assert [[cell.text for cell in row] for row in parsed.tables[0].data.grid] == [["A", "B"], ["1", "x < y"]]
    assert [item.text for item in parsed.texts] == ["Before", "After"]


def test_an_html_table_keeps_its_caption_and_what_is_no_tag():
    parsed = document("A <table> tag\n\n<table><caption>Lead</caption><tr><td><LOD</td><td><b>vector<int></b></table>")
    assert [item.text for item in parsed.texts] == ["A <table> tag", "Lead"]
    assert [cell.text for cell in parsed.tables[0].data.grid[0]] == ["<LOD", "vector<int>"]


def test_cells_that_span():
    rows = '<tr><td rowspan="2" colspan="2">A<td>B<tr><td>C<tr><td>1<td>2<td colspan="x">3'
    grid = document(f"<table>{rows}</table>").tables[0].data.grid
    assert ["".join(cell.text for cell in row) for row in grid] == ["AAB", "AAC", "123"]


def test_tags_in_the_text_stay_text():
    assert "<script>" not in document("a </text><picture> <script>alert(1)</script>").export_to_html()


PIECES = [
    "<table>",
    "<tr>",
    "<td colspan=3>",
    "</table>",
    "$$",
    "$",
    "_",
    "\\(",
    "\\)",
    "```",
    "\n",
    "\n\n",
    "# ",
    "- ",
]


@given(st.lists(st.sampled_from([*PIECES, "1. ", "|a|\n|-|\n", "<fcel>", "<nl>", "</text>", "> ", "word "])))
def test_any_text_gives_a_document(pieces):
    text = "".join(pieces)
    assert Output("md", "a").text(sheets(text)).count("word") >= text.count("word") - text.count("```")


def test_regions_get_the_makers_prompts(package, says, tokenizer):
    taken = says("$$a^2=b$$<|user|>")
    page = [*pdfs.LINES[:3], (200, 140, "a = b", "/I 10 Tf")]
    parsed = ovgenai.DocumentPipeline(package("glm_ocr"), precision="f32").parse(pdfs.pdf(page))
    assert ["Formula Recognition:" in prompt for prompt in prompts(taken, tokenizer)] == [True]
    assert parsed.markdown.endswith("2031.\n\n$$a^2=b$$\n")
