"""`DocumentPipeline`: formats, speculative decoding, loops, and the check against the text layer."""

import json
import warnings

import numpy as np
import pytest
from docling_core.types.doc import DoclingDocument
from fastapi.testclient import TestClient
from PIL import Image

import ovgenai
from ovgenai.media.pages import open_pages
from ovgenai.server.app import create_app
from tests.support import pdfs, reference
from tests.support.awkward import picture
from tests.support.pdfs import DOCTAGS, HEADING, PARAGRAPH, pdf, tagged

TABLE = [["Item", "Count", "Price"], ["Spade", "12", "30.50"], ["Rake", "7", "1,118"]]
ENDLESS_TABLE = f"<doctag>{HEADING}{PARAGRAPH}{pdfs.TABLE.partition('<ched>')[0]}" + "<ecel>" * 3000


def scan():
    return open_pages(pdf(), "scan", dpi=144)[0].load()


def cells(parsed):
    return [[cell.text for cell in row] for row in parsed.document.tables[0].data.grid]


def test_tokens_equal_transformers_whatever_the_text_layer_says(checkpoint, package, parser):
    content = [{"type": "image"}, {"type": "text", "text": "Convert this page to docling."}]
    expected = reference.greedy(checkpoint("docling"), [{"role": "user", "content": content}], [scan()], 24).tokens
    for options in ({}, {"speculation": False}):
        pipe = ovgenai.DocumentPipeline(package("docling"), mode="model", precision="f32", max_new_tokens=24, **options)
        with pytest.warns(UserWarning, match="limit of tokens"):
            pages = pipe.parse(pdf(*[pdfs.LINES] * 4)).pages
        assert [(page.token_ids, page.finish_reason) for page in pages] == [(expected, "length")] * 4


def test_a_page_becomes_markdown_with_its_table_and_figure(parser, says, tmp_path):
    says(DOCTAGS)
    with warnings.catch_warnings(action="error", category=UserWarning):
        parsed = parser.parse(pdf())
    assert (parsed.pages[0].coverage, parsed.pages[0].finish_reason, cells(parsed)) == (1, "stop", TABLE)
    assert parsed.markdown.startswith(f"## Garden report\n\n{' '.join(pdfs.FIRST)}\n\n| Item")
    assert parsed.doctags == f"{DOCTAGS}\n"
    for ending in ("md", "html", "json"):
        parsed.save(target := tmp_path / f"report.{ending}")
        assert "report_figures/page-1-1.png" in target.read_text("utf-8")
    figure = np.asarray(Image.open(tmp_path / "report_figures/page-1-1.png"))
    assert (figure.shape, np.unique(figure.reshape(-1, 3), axis=0).tolist()) == ((100, 200, 3), [[255, 0, 0]])
    assert parsed.pages[0].draw().getpixel((200, 550)) == (21, 128, 61)


def test_a_less_than_sign_in_a_cell_is_kept(parser, says):
    says(DOCTAGS.replace("30.50", "p < 0.05"))
    assert cells(parser.parse(scan()))[1] == ["Spade", "12", "p < 0.05"]


def test_json_has_the_original_pages_numbers_and_points(parser, says, tmp_path):
    says(DOCTAGS)
    parser.parse(pdf(*[pdfs.LINES] * 5), pages="2,4-5").save(tmp_path / "a.json")
    document = DoclingDocument.load_from_json(tmp_path / "a.json")
    assert {number: page.size.width for number, page in document.pages.items()} == {2: 500, 4: 500, 5: 500}
    places = [(table.prov[0].page_no, table.prov[0].bbox.as_tuple()) for table in document.tables]
    assert places == [(number, pytest.approx((50, 150, 300, 191))) for number in (2, 4, 5)]


def test_the_text_layer_and_the_tags_save_passes(package, parser, says):
    says(DOCTAGS)
    [plain] = ovgenai.DocumentPipeline(package("docling"), mode="model", speculation=False).parse(pdf()).pages
    [digital], [scanned] = parser.parse(pdf()).pages, parser.parse(scan()).pages
    [shuffled] = parser.parse(pdf([*pdfs.LINES[-2:], *pdfs.LINES[:-2]])).pages
    with pytest.warns(UserWarning, match="of the text layer"):
        [lying] = parser.parse(pdf([(left, top, text[::-1]) for left, top, text in pdfs.LINES])).pages
    assert plain.token_ids == digital.token_ids == scanned.token_ids == shuffled.token_ids == lying.token_ids
    assert plain.decoder_passes == len(plain.token_ids) > 4 * digital.decoder_passes
    assert 4 * shuffled.decoder_passes < plain.decoder_passes
    assert max(shuffled.decoder_passes, digital.decoder_passes) < scanned.decoder_passes < 0.75 * plain.decoder_passes


def test_pages_that_share_their_passes_still_draft(parser, says):
    says(DOCTAGS)
    pages = parser.parse(pdf(*[pdfs.LINES] * 5)).pages
    assert [page.page for page in pages] == [1, 2, 3, 4, 5]
    assert all(3 * page.decoder_passes < len(page.token_ids) for page in pages)


def test_a_loop_ends_early_and_the_text_layer_gives_the_rest(parser, says):
    says(ENDLESS_TABLE)
    with pytest.warns(UserWarning, match="page 1: the model began to repeat itself; the rest is from the PDF's text"):
        parsed = parser.parse(pdf())
    [page] = parsed.pages
    assert (page.finish_reason, page.recovery, page.coverage, cells(parsed)) == ("loop", "text_layer", 1, TABLE)
    assert len(page.token_ids) < 500
    assert parsed.markdown.count(pdfs.FIRST[0]) == parsed.markdown.count(" ".join(pdfs.SECOND)) == 1
    assert "[Page 1: the model began to repeat itself" in parsed.markdown


@pytest.mark.parametrize(
    ("second", "recovery", "words"), [(DOCTAGS, "retry", "Spade"), (ENDLESS_TABLE, None, "missing")]
)
def test_a_scan_that_loops_is_read_again(parser, says, second, recovery, words):
    says(ENDLESS_TABLE, second)
    with pytest.warns(UserWarning, match="repeat itself"):
        parsed = parser.parse(scan())
    assert (parsed.pages[0].recovery, parsed.pages[0].coverage) == (recovery, None)
    assert all(text in parsed.markdown for text in (words, pdfs.FIRST[0], "[Page 1: "))


def test_a_skipped_paragraph_and_a_made_up_number_are_reported(parser, says):
    says(DOCTAGS.replace(pdfs.LAST, "").replace("1,118", "1,718"))
    with pytest.warns(UserWarning) as caught:
        [page] = parser.parse(pdf()).pages
    assert (0.5 < page.coverage < 0.65, page.unknown_numbers) == (True, ["1,718"])
    assert [str(each.message) for each in caught if each.category is UserWarning] == page.warnings
    assert len(page.warnings) == 2


def test_markup_on_a_page_stays_text(parser, says):
    says(
        f"<doctag>{tagged('text', (9, 9, 1, 1), 'a &lt; b <3')}{tagged('picture', (499, 700, 2, 700), '')}"
        + "<nl>" * 900
    )
    with pytest.warns(UserWarning):
        parsed = parser.parse(pdf([(50, 100, "Write </text><script>x</script> to me")]))
    assert "<script>" not in parsed.html
    assert parsed.document.texts[1].text == "Write </text><script>x</script> to me"


def test_closing_lets_a_running_parse_end(package, says):
    says(DOCTAGS)
    parser = ovgenai.DocumentPipeline(package("docling"), mode="model")
    pages = parser.stream(pdf(pdfs.LINES, pdfs.LINES))
    first = next(pages)
    parser.close()
    assert [page.doctags for page in (first, *pages)] == [DOCTAGS] * 2
    with pytest.raises(ovgenai.InputError, match="is closed"):
        parser.parse(pdf())


def test_a_loaded_model_can_be_shared(package, says):
    says(DOCTAGS)
    vlm = ovgenai.VLMPipeline(package("docling"))
    assert ovgenai.DocumentPipeline(vlm, mode="model", pages_at_once=1).parse(pdf()).pages[0].doctags == DOCTAGS
    with pytest.raises(ovgenai.InputError, match="takes no device"):
        ovgenai.DocumentPipeline(vlm, "GPU")


def test_another_model_is_refused(package):
    with pytest.raises(ovgenai.ModelError, match=r"not trained to transcribe pages.*granite-docling"):
        ovgenai.DocumentPipeline(package("idefics3"))


def test_run_sees_pages_as_the_model_was_trained_to(vlm):
    costs = vlm("docling").plan([picture(60, 60), pdf(*[pdfs.LINES] * 20)])
    assert {(cost.detail, cost.visual_tokens) for cost in costs} == {("reference", 17 * 16)}
    assert costs[1].size == "1000x1000"


def test_special_tokens_can_be_kept_everywhere(vlm, package, says, cli):
    says(f"{DOCTAGS}<end_of_utterance>")
    assert "<otsl>" not in str(vlm("docling").generate("Go", max_new_tokens=900))
    assert str(vlm("docling").generate("Go", max_new_tokens=900, skip_special_tokens=False)) == DOCTAGS
    assert cli("run", package("docling"), "Go", "--keep-special-tokens")[1] == f"{DOCTAGS}\n"
    body = {"messages": [{"role": "user", "content": "Go"}], "max_tokens": 8192, "stop": ["</otsl>"], "model": "d"}
    body |= {
        "skip_special_tokens": False,
        "prediction": {"type": "content", "content": [{"type": "text", "text": "a"}]},
    }
    with TestClient(create_app({"d": vlm("docling")}), base_url="http://localhost") as client:
        for stop, more in (("", {}), ("</otsl>", {"include_stop_str_in_output": True})):
            reply = json.loads(client.post("/v1/chat/completions", json=body | more).content)
            assert reply["choices"][0]["message"]["content"] == DOCTAGS.partition("</otsl>")[0] + stop
