"""What the text layer alone gives, on PDFs written by hand and by a browser."""

import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from pypdf.annotations import FreeText, Link
from pypdf.generic import ArrayObject, DictionaryObject, FloatObject, NameObject, NumberObject, TextStringObject

import ovgenai
from ovgenai.documents.layer.graphics import clusters
from ovgenai.media.text_layer import PageBox
from tests.support import pdfs

PROSE = "The committee thanks all of its members for the long hours which they gave during the dry summer"
BODY = [(50, 300 + 12 * row, PROSE) for row in range(3)]


def page_of(*lines, **options):
    return pdfs.pdf(list(lines), **{"drawing": ""} | options)


def tables(parsed):
    return [[[cell.text for cell in row] for row in table.data.grid] for table in parsed.document.tables]


def rows_at(top, rows, step=14):
    cells = ((column, row, text) for row, texts in enumerate(rows) for column, text in enumerate(texts) if text)
    return [(50 + 90 * column, top + step * row, text) for column, row, text in cells]


def test_a_page_of_paragraphs_and_a_table(layer):
    parsed = layer(pdfs.pdf())
    assert [(block.label, block.source) for block in parsed.pages[0].blocks] == [
        (label, "text_layer") for label in ("text", "text", "table", "text")
    ]
    assert tables(parsed) == [list(map(list, pdfs.ROWS))]
    assert f"\n{' '.join(pdfs.FIRST)}\n" in parsed.markdown


def test_an_amount_stays_under_its_heading(layer):
    rows = [
        ["Date", "Debit", "Credit", "Fee"],
        ["May", "410.00", "", ""],
        ["June", "", "-300.00", ""],
        ["July", "", "", "<4"],
    ]
    assert tables(layer(page_of(*rows_at(60, rows)))) == [rows]


@pytest.mark.parametrize("repeated", [[], [["Tool", "Count", "Price"]]])
def test_a_table_over_three_pages_is_one(layer, repeated):
    rows = [["Tool", "Count", "Price"], *([f"Tool {row}", str(row), f"{row}.50"] for row in range(34))]
    pages = [rows_at(400, rows[:5]), rows_at(60, repeated + rows[5:30]), [*rows_at(60, repeated + rows[30:]), *BODY]]
    parsed = layer(pdfs.pdf(*pages, drawing=""))
    assert tables(parsed) == [rows]
    assert [place.page_no for place in parsed.document.tables[0].prov] == [1, 2, 3]
    assert len(re.findall(r"^\|", parsed.markdown, re.MULTILINE)) == len(rows) + 1


def test_the_caption_below_a_table_that_goes_on_is_kept(layer):
    rows = [["Tool", "Count", "Price"], *([f"Tool {row}", str(row), f"{row}.50"] for row in range(8))]
    caption = "Table 1: The tools in stock."
    below = rows_at(60, rows[5:])
    parsed = layer(pdfs.pdf(rows_at(400, rows[:5]), [*below, (50, below[-1][1] + 24, caption)], drawing=""))
    assert "caption" in [block.label for block in parsed.pages[1].blocks]
    assert (tables(parsed), parsed.markdown.count(caption)) == ([rows], 1)


def test_a_table_with_its_own_header_is_another(layer):
    first, second = (
        [[*head], ["a", "1", "2"], ["b", "3", "4"]] for head in (("Tool", "In", "Out"), ("Seed", "Up", "Down"))
    )
    assert tables(layer(pdfs.pdf(rows_at(420, first), rows_at(60, second), drawing=""))) == [first, second]


def test_hidden_text_is_not_believed(layer):
    hidden = [(50, 60, "White", "1 g"), (50, 80, "Invisible", "3 Tr"), (50, 100, "Covered"), (50, 490, "Cropped")]
    hidden += [(50, 300, "Overlaid", "1 g"), (50, 140, "Tiny", "/F 0.5 Tf")]

    def crop(page):
        page.cropbox.lower_left = (0, 30)

    text = layer(page_of(*hidden, *BODY, drawing="0 g 45 395 80 16 re f", change=crop)).markdown
    assert text == " ".join([PROSE] * 3) + "\n"


def test_white_text_on_a_dark_ground_is_text(layer):
    assert layer(page_of((50, 60, "Shown", "ET 40 430 90 30 re f BT 1 g"), *BODY)).markdown.startswith("Shown\n")


def test_scripts_strokes_and_links(layer):
    lines = [(50, 60, "Up to 10"), (88.4, 56, "5", "/F 7 Tf"), (96, 60, "cells"), (50, 90, "Give 30 60 days")]
    lines += [(50, 120, "See the rules."), (50, 150, "Run this")]

    def link(writer):
        writer.add_annotation(0, Link(rect=(70, 377, 108, 390), url="https://example.org/a"))
        writer.add_annotation(0, Link(rect=(50, 347, 108, 360), url="javascript:x"))

    parsed = layer(page_of(*lines, *BODY, drawing="73.3 413 m 84.5 413 l S", finish=link))
    expected = ["Up to 10⁵ cells", "Give ~~30~~ 60 days", "See [the rules](https://example.org/a).", "Run this"]
    assert parsed.markdown.split("\n\n")[:4] == expected
    assert [item.text for item in parsed.document.texts if item.formatting] == ["30"]
    assert '<a href="https://example.org/a">' in parsed.html


def widget(kind, top, value, left=130, width=150, flags=0):
    entries = {"/Type": "/Annot", "/Subtype": "/Widget", "/FT": kind} | (
        {"/V": value, "/AS": value} if kind == "/Btn" else {}
    )
    field = DictionaryObject({NameObject(key): NameObject(entry) for key, entry in entries.items()})
    field[NameObject("/Rect")] = ArrayObject(map(FloatObject, (left, 497 - top, left + width, 509 - top)))
    field[NameObject("/T")] = TextStringObject(f"field {top}")
    field[NameObject("/Ff")] = NumberObject(flags)
    states = DictionaryObject({NameObject("/Yes"): DictionaryObject()})
    extra = {"/AP": DictionaryObject({NameObject("/N"): states})} if kind == "/Btn" else {"/V": TextStringObject(value)}
    field.update({NameObject(key): entry for key, entry in extra.items()})
    return field


def test_a_filled_form(layer):
    fields = [widget("/Tx", 60, "Riverside Growers"), widget("/Tx", 80, "secret", flags=1 << 13)]
    fields += [widget("/Btn", 120, "/Yes", 50, 12), widget("/Btn", 140, "/Off", 50, 12)]

    def fill(writer):
        added = ArrayObject(writer.add_annotation(0, field).indirect_reference for field in fields)
        writer.root_object[NameObject("/AcroForm")] = DictionaryObject({NameObject("/Fields"): added})
        writer.add_annotation(0, FreeText(text="Typed on top", rect=(50, 310, 200, 325)))

    labels = [(50, 60, "Club name:"), (50, 80, "Password:"), (70, 120, "A tap"), (70, 140, "Bees")]
    parts = layer(page_of(*labels, *BODY, finish=fill)).markdown.split("\n\n")
    assert parts[:5] == ["Club name: Riverside Growers", "Password:", "- [x] A tap", "- [ ] Bees", "Typed on top"]


@pytest.mark.parametrize(
    ("titles", "sizes", "bookmarks"),
    [
        (["1 Lease", "1.1 Fees", "1.1.1 Notice", "2 Water"], [10] * 4, False),
        (["Lease", "Fees", "Notice", "Water"], [16, 13, 10, 16], False),
        (["Lease", "Fees", "Notice", "Water"], [10] * 4, True),
    ],
)
def test_heading_levels(layer, titles, sizes, bookmarks):
    def outline(writer):
        lease = writer.add_outline_item(title="Lease", page_number=0)
        fees = writer.add_outline_item(title="Fees", page_number=0, parent=lease)
        writer.add_outline_item(title="Notice", page_number=0, parent=fees)
        writer.add_outline_item(title="Water", page_number=0)

    lines = [
        (50, 70 + 60 * at, title, f"/B {size} Tf") for at, (title, size) in enumerate(zip(titles, sizes, strict=True))
    ]
    lines += [(50, 95 + 60 * at, f"{PROSE}.") for at in range(4)]
    text = layer(page_of(*lines, finish=outline if bookmarks else None)).markdown
    assert re.findall("^(#+) (.*)", text, re.MULTILINE) == list(zip(["##", "###", "####", "##"], titles, strict=True))


def test_running_headers_stay_out_whichever_pages_are_read(layer):
    pages = [
        [(50, 50, "Garden club annual"), *BODY, (50, 380, f"Total {n}"), (240, 470, f"- {n} -")] for n in range(1, 13)
    ]
    for chosen in (None, "5"):
        parsed = layer(pdfs.pdf(*pages, drawing=""), pages=chosen)
        assert ("annual" in parsed.markdown, "- 5 -" in parsed.markdown, "Total 5" in parsed.markdown) == (
            False,
            False,
            True,
        )
    assert [block.label for block in parsed.pages[0].blocks] == ["page_header", "text", "text", "page_footer"]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_turned_page_reads_the_same(layer, angle):
    turned = layer(pdfs.pdf(change=lambda page: page.rotate(angle)))
    upright = layer(pdfs.pdf())
    assert turned.markdown == upright.markdown
    assert turned.pages[0].blocks[0].box == pytest.approx(upright.pages[0].blocks[0].box.turned(angle // 90), abs=1e-3)


@pytest.mark.parametrize("order", [lambda line: line[0], lambda line: line[1]], ids=["by column", "by line"])
def test_columns_are_read_in_turn(layer, order):
    lines = [
        (left, 100 + 12 * row, f"{name} column goes on with line {row} of its text")
        for left, name in ((30, "first"), (260, "other"))
        for row in range(6)
    ]
    words = re.findall(
        r"(first|other) column goes on with line (\d)", layer(page_of(*sorted(lines, key=order))).markdown
    )
    assert words == [(name, str(row)) for name in ("first", "other") for row in range(6)]


def test_a_scan_fails_alone_without_the_model(layer):
    ink = " ".join(f"{50 + 9 * across} {400 - 20 * down} 3 9 re f" for across in range(30) for down in range(5))
    with pytest.raises(
        ovgenai.InputError, match="page 2 needs the model, since it has no text that can be seen"
    ) as caught:
        layer(pdfs.pdf(BODY, [(50, 60, "Recognised words", "3 Tr")], BODY, drawing=ink))
    assert [page.page for page in caught.value.document.pages] == [1, 3]


def test_a_blank_page_is_empty(layer):
    assert layer(page_of((50, 60, " "))).markdown == ""


PLACES = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 14), st.sampled_from([7, 10, 16])),
    min_size=1,
    max_size=50,
    unique_by=lambda place: place[:2],
)
RULES = st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 6), st.integers(1, 15)), max_size=14)


@given(PLACES, RULES)
def test_every_word_reaches_one_block_in_any_layout(layer, places, rules):
    lines = [
        (40 + 70 * x, 90 + 20 * y, f"w{x}x{y}w" if (x + y) % 3 else f"7{x}{y:02}7", f"/F {size} Tf")
        for x, y, size in places
    ]
    across = (
        f"35 {424 - 20 * at} m {35 + 70 * length} {424 - 20 * at} l S" for is_level, at, _, length in rules if is_level
    )
    down = (
        f"{35 + 70 * at} {424 - 20 * top} m {35 + 70 * at} {424 - 20 * (top + length)} l S"
        for is_level, at, top, length in rules
        if not is_level
    )
    [page] = layer(page_of(*lines, drawing=" ".join([*across, *down]))).pages
    texts = " ".join(text for block in page.blocks for text in (block.text, *(cell.text for cell in block.cells)))
    assert sorted(re.findall(r"w\dx\d+w|7\d{3}7", texts)) == sorted(line[2] for line in lines)
    for table in (block for block in page.blocks if block.cells):
        spots = [(c.row + y, c.column + x) for c in table.cells for y in range(c.rows) for x in range(c.columns)]
        assert len(spots) == len(set(spots))


@given(st.lists(st.tuples(*[st.integers(0, 60)] * 2, *[st.integers(0, 9)] * 2), max_size=30))
def test_touching_boxes_share_a_cluster(sides):
    boxes = [PageBox(left, top, left + width, top + height) for left, top, width, height in sides]
    found = clusters(boxes, 1)
    owners = {box: index for index, cluster in enumerate(found) for box in cluster.members}
    assert sorted(box for cluster in found for box in cluster.members) == sorted(boxes)
    assert all(owners[a] == owners[b] for a in boxes for b in boxes if max(a.gap_across(b), a.gap_down(b)) <= 1)


REPORT = f"""<style>td,th{{padding:3px 10px;text-align:left;vertical-align:top}}
table{{border-collapse:collapse;margin:1em 0}} .grid td,.grid th{{border:1px solid #888}}</style>
<h1>Report</h1><h2>Overview</h2><p>{PROSE}, and {PROSE.lower()}. Of H<sub>2</sub>O it was <s>30</s> 111.50 litres.
<ul><li>First<ul><li>Inner</ul><li>Second</ul>
<h3>Ticks</h3><p><input type=checkbox checked> Tap<br><input type=checkbox> Bees<h2>Tables</h2>
<table class=grid><tr><th rowspan=2>Item<th colspan=2>Amount<tr><th>In<th>Out<tr><td>Seeds<td><td>410.00</table>
<table><tr><th>Name<th>Role<th>Duties
<tr><td>North<td>Beans<td style="width:130px">Needs weeding every week and watering at night
<tr><td>South<td>Fruit<td>Prune in winter</table><pre>def f(x):\n    return x</pre><p dir=rtl>שלום עולם יפה מאוד</p>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_page_that_a_browser_printed(layer):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), env={"HOME": os.devnull})
        page = browser.new_page()
        page.set_content(REPORT)
        printed = page.pdf(display_header_footer=True, margin={"top": "2cm", "bottom": "2cm", "left": "2cm"})
        browser.close()
    parsed = layer(printed)
    assert parsed.markdown.startswith(
        f"# Report\n\n## Overview\n\n{PROSE}, and {PROSE.lower()}. Of H₂O it was ~~30~~ 111.50 litres.\n\n"
        "- First\n    - Inner\n- Second\n\n### Ticks\n\n- [x] Tap\n\n- [ ] Bees\n\n## Tables\n\n"
    )
    assert parsed.markdown.endswith("```\ndef f(x):\n    return x\n```\n\nשלום עולם יפה מאוד\n")
    assert tables(parsed) == [
        [["Item", "Amount", "Amount"], ["Item", "In", "Out"], ["Seeds", "", "410.00"]],
        [
            ["Name", "Role", "Duties"],
            ["North", "Beans", "Needs weeding every week and watering at night"],
            ["South", "Fruit", "Prune in winter"],
        ],
    ]
