"""The text layer's geometry, DocTags' structure, and loop detection."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.documents import doctags, layout
from ovgenai.documents.loops import loop_start
from ovgenai.documents.writing import Output
from ovgenai.media.pages import open_pages
from ovgenai.media.text_layer import joined
from tests.support import pdfs


def cropped(page):
    page.cropbox.lower_left, page.cropbox.upper_right = (30, 320), (420, 480)


@pytest.mark.parametrize("change", [None, cropped, lambda page: page.rotate(90), lambda page: page.rotate(180)])
def test_a_words_box_is_where_it_is_drawn(change):
    [page] = open_pages(pdfs.pdf([(60, 80, "Harbour"), (60, 900, "Outside")], change=change), "a")
    [word], (rows, columns) = page.words(), np.nonzero(page.load()[..., 0] < 128)
    ink = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / (page.size[::-1] * 2)
    assert (word.text, word.box) == ("Harbour", pytest.approx(ink, abs=0.025))


def test_a_word_that_a_line_breaks_is_joined():
    [page] = open_pages(pdfs.pdf([(50, 60, "a well-known exam-"), (50, 72, "ple of it")]), "a")
    assert joined(page.words()) == "a well-known example of it"


def test_a_table_keeps_its_empty_and_spanning_cells():
    spanning = [(150, 146, "A heading that spans both of the columns"), (50, 202, "Hoe"), (250, 202, "4")]
    [page] = open_pages(pdfs.pdf([*spanning, *pdfs.LINES[3:-2]]), "a")
    assert layout.table(page.words()) == [["", spanning[0][2], None], *map(list, pdfs.ROWS), ["Hoe", "", "4"]]


@given(st.integers(0, len(pdfs.DOCTAGS)))
def test_markup_that_is_cut_anywhere_can_be_closed(length):
    markup = doctags.closed(pdfs.DOCTAGS[:length])
    assert all(element.is_closed for element in doctags.elements(markup))
    assert doctags.closed(markup) == markup
    assert "<" not in doctags.plain_text(markup)


@pytest.mark.parametrize(
    ("kind", "texts", "lines"),
    [
        ("unordered_list", ["3. Dig", "4) Sow"], ["3. Dig", "4. Sow"]),
        ("ordered_list", ["1. Dig", "Sow"], ["1. Dig", "2. Sow"]),
        ("unordered_list", ["· Dig", "3.5 kg", "-4 degrees"], ["- Dig", "- 3.5 kg", "- -4 degrees"]),
    ],
)
def test_a_list_item_has_one_marker(kind, texts, lines):
    items = "".join(pdfs.tagged("list_item", (0, 0, 90, 90), text) for text in texts)
    assert Output("md", "a").text(pdfs.sheets(f"<{kind}>{items}</{kind}>")).splitlines() == lines


CELL_PIECES = [*(f"<{tag}>" for tag in doctags.CELLS), "<nl>", "a", " ", "<Q", "<Q>"]
CELL_SOUP = st.lists(st.sampled_from(CELL_PIECES), max_size=14)


@given(CELL_SOUP, st.lists(st.integers(0, 999), min_size=4, max_size=4))
def test_any_table_and_any_box_can_be_written(soup, box):
    markup = pdfs.tagged("otsl", box, "<fcel>b" + "".join(soup)) + pdfs.tagged("picture", box, "")
    assert Output("md", "a").text(pdfs.sheets(markup)).count("<!-- image -->") == 1
    [table] = Output("json", "a").document(pdfs.sheets(markup)).tables
    written = "".join(cell.text for cell in table.data.table_cells)
    assert written.replace(" ", "") == "b" + "".join(each for each in soup if each in ("a", "<Q", "<Q>"))


@given(st.integers(0, 200), st.integers(1, 300), st.integers(0, 300))
def test_a_loop_is_cut_after_its_first_round(start, period, extra):
    tokens = [*range(start), *(1000 + np.arange(max(320, 4 * period) + extra) % period)]
    assert loop_start(tokens, np.zeros(len(tokens), bool)) == start + period
    assert loop_start(tokens[: start + 3 * period], np.zeros(start + 3 * period, bool)) is None


def test_a_loop_that_moves_down_the_page_is_one():
    tokens = np.array([[1, 2, 100 + row, 3] for row in range(100)]).ravel()
    assert (loop_start(tokens, tokens >= 100), loop_start(tokens, tokens < 0)) == (4, None)
