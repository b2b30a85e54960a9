"""Office files in, and chunks and CSV out."""

import csv
import io
import json
import subprocess
import sys
import zipfile

import docx
import openpyxl
import pptx
import pytest

import ovgenai
from ovgenai.documents import office
from tests.documents.test_layer import PROSE, rows_at
from tests.support import pdfs


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def word_file():
    document = docx.Document()
    document.add_heading("Lease", 1)
    paragraph = document.add_paragraph("Give ")
    paragraph.add_run("30").font.strike = True
    paragraph.add_run(" 60 days for 10")
    paragraph.add_run("5").font.superscript = True
    paragraph.add_run(" cells, if a<b.")
    document.add_paragraph("First", "List Bullet")
    table = document.add_table(2, 2)
    for cell, text in zip(table._cells, ("Tool", "Price", "Hoe", "4.50"), strict=True):
        cell.text = text
    return saved(document)


def slides():
    deck = pptx.Presentation()
    for title in ("Spring", "Autumn"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = title
        slide.placeholders[1].text = f"Sow in {title}"
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    return saved(deck)


def workbook():
    book = openpyxl.Workbook()
    book.active.title = "Tools"
    for row in (("Tool", "Price"), ("Hoe", 4.5)):
        book.active.append(row)
    book.create_sheet("Seeds").append(("Bean", "Pea"))
    return saved(book)


def test_a_word_file(layer):
    parsed = layer(word_file())
    assert parsed.markdown.startswith("## Lease\n\nGive ~~30~~ 60 days for 10⁵ cells, if a&lt;b.\n\n- First\n\n| Tool")
    assert parsed.pages[0].blocks[-1].grid == [["Tool", "Price"], ["Hoe", "4.50"]]


def test_slides_and_worksheets_are_pages(layer):
    pages = layer(slides()).pages
    assert [[block.text for block in page.blocks] for page in pages] == [
        ["Spring", "Sow in Spring"],
        ["Autumn", "Sow in Autumn", "Speak slowly"],
    ]
    assert pages[0].blocks[0].box.bottom <= pages[0].blocks[1].box.top
    [sheet] = layer(workbook(), pages="2").pages
    assert (sheet.page, sheet.blocks[0].text, sheet.blocks[1].grid) == (2, "Seeds", [["Bean", "Pea"]])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["txt", "md"])
def test_text_as_editors_save_it(layer, tmp_path, encoding, ending):
    (file := tmp_path / f"a.{ending}").write_bytes("Un café\r\n\r\nDeux\r\n".encode(encoding))
    assert layer(file).markdown == "Un café\n\nDeux\n"


def test_html_reads_no_file_that_it_names(layer, tmp_path):
    (tmp_path / "private.png").write_bytes(b"\x89PNG")
    page = f'<p>Before<h1>Title</h1><p>Words <script>x()</script><img src="{tmp_path}/private.png">'
    (file := tmp_path / "a.html").write_text(page, "utf-8")
    parsed = layer(file)
    assert [block.text for block in parsed.pages[0].blocks if block.text] == ["Before", "Title", "Words"]
    assert not any(block.picture for block in parsed.pages[0].blocks)


def test_bad_files_are_refused_with_their_cause(layer, tmp_path, monkeypatch):
    monkeypatch.setattr(office, "MAX_UNPACKED_XML", 1 << 20)
    with zipfile.ZipFile(tmp_path / "large.docx", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("word/document.xml", bytes(2 << 20))
    files = {
        "cut.docx": word_file()[:900],
        "locked.xlsx": b"\xd0\xcf\x11\xe0",
        "old.txt": b"caf\xe9",
        "other.pptx": word_file(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    causes = ["too large when unpacked", "cut short", "has a password", "not UTF-8", "no PPTX"]
    for name, cause in zip(["large.docx", *files], causes, strict=True):
        with pytest.raises(ovgenai.InputError, match=f"{name}.*{cause}"):
            layer(tmp_path / name)


def test_office_files_need_no_torch(tmp_path):
    (tmp_path / "a.docx").write_bytes(word_file())
    code = "import sys; sys.modules['torch'] = None; from ovgenai.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "parse", "none", tmp_path / "a.docx", "--mode", "text"]
    assert "## Lease" in subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


@pytest.mark.filterwarnings("always")
def test_no_file_of_a_folder_is_passed_over_in_silence(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    files = {"a.docx": word_file(), "b.pdf": pdfs.pdf(), "c.md": b"# Notes", "d.zip": b"x", "~$a.docx": b"x"}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for _ in range(2):
        code, _, error = cli("parse", "none", folder, "--mode", "text", "-o", folder / "out")
        assert (code, "in: d.zip, ~$a.docx.\n" in error) == (0, True)
        assert sorted(path.name for path in folder.glob("out/[!.]*")) == ["a.md", "b.md", "c.md"]


def test_a_result_never_replaces_its_source(cli, tmp_path):
    (file := tmp_path / "c.md").write_bytes(b"* Notes")
    code, _, error = cli("parse", "none", tmp_path, "--mode", "text", "-o", tmp_path)
    assert (code, "would replace it" in error, file.read_bytes()) == (2, True, b"* Notes")


ROWS = [["Tool", "Count", "Price"], *([f"Tool {row}", str(row), f"-{row}.50"] for row in range(8))]
REPORT = pdfs.pdf(
    [
        (50, 60, "1 Shed", "/B 14 Tf"),
        *((50, 90 + 12 * row, PROSE) for row in range(12)),
        (50, 370, "1.1 Tools", "/B 12 Tf"),
        *rows_at(400, ROWS[:4]),
    ],
    [
        *rows_at(60, ROWS[4:]),
        (50, 200, PROSE),
        *rows_at(260, [["A", "B", "C"], ["=1+1", "007", "@x"], ["a", "-2+3", "1"]]),
    ],
    drawing="",
)


def test_chunks_cite_their_page_and_keep_to_the_limit(cli, package, tokenizer, tmp_path):
    (file := tmp_path / "a.pdf").write_bytes(REPORT)
    assert cli("parse", package("docling"), file, "-o", tmp_path / "a.jsonl", "--chunk-tokens", 200)[0] == 0
    chunks = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text("utf-8").splitlines()]
    assert max(len(ids) for ids in tokenizer.encode_plain([chunk["text"] for chunk in chunks])) <= 200
    assert " ".join(chunk["text"] for chunk in chunks).count("committee") == 13
    [cited] = [chunk for chunk in chunks if "Tool 5, Price = -5.50" in chunk["text"]]
    assert (cited["file"], cited["pages"], cited["headings"]) == (str(file), [2], ["1 Shed", "1.1 Tools"])
    assert cited["boxes"][0] == {"page": 2, "box": pytest.approx([0.1, 0.104, 0.506, 0.236], abs=0.01)}


def test_csv_has_each_whole_table_as_text(layer, tmp_path):
    layer(REPORT).save(tmp_path / "a.csv")
    guarded = [["A", "B", "C"], ["'=1+1", "'007", "'@x"], ["a", "'-2+3", "1"]]

    def rows(name):
        return list(csv.reader((tmp_path / name).read_text("utf-8-sig").splitlines()))

    assert rows("a.csv") == [*ROWS, [], *guarded]
    assert (rows("a_tables/page-1-1.csv"), rows("a_tables/page-2-2.csv")) == (ROWS, guarded)
