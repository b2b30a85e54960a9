"""Every character of a model or a text layer reaches each format, as text."""

import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pypdf.generic import NameObject

from ovgenai.documents import coverage, doctags
from ovgenai.documents.blocks import Block, Cell, Run, Sheet, as_text
from ovgenai.documents.writing import Output
from ovgenai.media.pages import open_pages
from ovgenai.media.text_layer import joined
from tests.support import pdfs

BOX = (0, 0, 90, 90)
RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
RENDERER.validateLink = lambda _: True
TEXTS = [
    *("<LOD", "vector<int> v", "#include <stdio.h>", "a<b, c>d", "<lab@example.org>", "10² 1½", "a &lt; b", "<_x_ y"),
    *("<script>x</script>", "[click](javascript:x)", "![a](b.png)", "[1]: Smith", "2*3*4", "__init__", r"C:\*.txt"),
    *("`a`", "~~a~~", "# of items", "A|B", "<logo>"),
]


def written(markup, form):
    return Output(form, "a").text(pdfs.sheets(markup))


def shown(page):
    body = page.rpartition("<body>")[2]
    assert not re.search("<(a|img|script)[ >]| href=", body)
    return html.unescape(re.sub("<[^>]*>", "", body))


@pytest.mark.parametrize("text", TEXTS)
def test_a_models_text_is_kept_in_every_element(text):
    labels = ("text", "paragraph", "title", "code", "list_item", "footnote")
    markup = "".join(pdfs.tagged(label, BOX, text) for label in labels)
    markup += pdfs.tagged("otsl", BOX, f"<ched>{text}<nl><fcel>{text}<nl>{pdfs.tagged('caption', BOX, text)}")
    markup = doctags.from_model(markup).removeprefix("<doctag>")
    stored = json.loads(written(markup, "json"))
    assert [item["text"] for item in (*stored["texts"], *stored["tables"][0]["data"]["table_cells"])] == [text] * 9
    assert shown(written(markup, "html")).count(text) == 9
    assert shown(RENDERER.render(written(markup, "md"))).count(text) == 9


def boxed(label, content):
    return pdfs.tagged(label, BOX, content)


@pytest.mark.parametrize(
    "markup",
    [
        boxed("otsl", "<fcel>one<nl>" + boxed("caption", "two\nthree")),
        boxed("picture", boxed("caption", "one\ntwo") + boxed("text", "three")),
        boxed("key_value_region", f"{boxed('key_0', 'one<link_1>')}{boxed('value_1', 'two')}{boxed('key_2', 'three')}"),
        f"one{boxed('text', 'two')}<loc_1><loc_1><loc_9><loc_9>three",
        boxed("document_index", "<fcel>one<fcel>two<nl>") + boxed("document_index", "three"),
        f"<ordered_list>{boxed('list_item', 'one')}{boxed('code', 'two')}{boxed('list_item', 'three')}</ordered_list>",
        boxed("chart", "<bar_chart><ched>one<ched>two<nl><fcel>three<fcel>4<nl>"),
    ],
)
def test_text_is_kept_wherever_the_model_puts_it(markup):
    for result in (shown(written(markup, "html")), written(markup, "md")):
        assert sorted(re.findall("one|two|three", result)) == ["one", "three", "two"]
    assert written(markup, "json").isascii()


def test_code_keeps_its_language_and_tags_that_doctags_has_too():
    code = "<title>A</title> <code>b</code>;"
    markup = pdfs.tagged("code", BOX, f"<_HTML_>{code}") + pdfs.tagged("picture", BOX, "<logo>")
    document = Output("json", "a").document(pdfs.sheets(doctags.from_model(markup)))
    assert [(item.text, item.code_language) for item in document.texts] == [(code, "HTML")]
    assert document.pictures[0].meta.classification.predictions[0].class_name == "logo"


def test_a_formula_is_kept_and_is_no_tag_or_link():
    assert written(pdfs.tagged("formula", BOX, "a<b, c>d"), "md") == "$$a<b, c>d$$\n"
    markup = pdfs.tagged("formula", BOX, r"\href{javascript:x}{a} <script>b</script> [c](javascript:x)")
    assert "script>b" in shown(written(markup, "html"))
    assert "script>b" in shown(RENDERER.render(written(markup, "md")))


@given(st.lists(st.sampled_from(["<", "&", "amp;", "lt;", "text>", "/text>", "fcel>", "loc_1>", "a"]), min_size=1))
def test_any_text_of_a_layer_comes_back(pieces):
    text = "".join(pieces)
    blocks = [
        Block("text", None, "model", as_text(text)),
        Block("table", None, "model", cells=(Cell(as_text(text), 0, 0),)),
    ]
    markup = doctags.write(blocks)
    assert doctags.read(markup) == blocks
    assert doctags.plain_text(markup).split() == [text] * 2


@pytest.mark.parametrize("text", [*TEXTS, "- a", "1. a", "2024) a", "**a**", "---", "a]b"])
@pytest.mark.parametrize(
    "style", [{}, {"is_bold": True}, {"is_struck": True}, {"script": "super"}, {"link": "javascript:x"}]
)
def test_a_layers_text_stays_text_in_any_style(text, style):
    text += "z" * ("script" in style)  # which Unicode cannot raise
    runs = (Run(text, **style), Run(" end"))
    sheets = [Sheet(1, None, (Block("text", None, "text_layer", runs), Block("list_item", None, "text_layer", runs)))]
    rendered = RENDERER.render(Output("md", "a").text(sheets))
    assert shown(rendered).count(f"{text} end") == 2
    assert ("<s>" in rendered, "<strong>" in rendered) == ("is_struck" in style, "is_bold" in style and text != "---")
    assert shown(Output("html", "a").text(sheets)).count(text) == 2


def test_a_links_address_cannot_end_the_link():
    runs = (Run("a]b", link="https://example.org/x) <script>y"),)
    rendered = RENDERER.render(Output("md", "a").text([Sheet(1, None, (Block("text", None, "text_layer", runs),))]))
    assert rendered == '<p><a href="https://example.org/x%29%20%3Cscript%3Ey">a]b</a></p>\n'


def test_a_text_layer_keeps_powers_and_fractions():
    def in_latin(page):
        page["/Resources"]["/Font"]["/F"][NameObject("/Encoding")] = NameObject("/WinAnsiEncoding")

    [page] = open_pages(pdfs.pdf([(50, 60, r"1\275 tablets on 10\262")], change=in_latin), "a")
    assert joined(page.words()) == "1½ tablets on 10²"
    assert coverage.compare(doctags.read("1½ tablets on 10²"), page.words()) == (1, [])
