"""`ovgenai parse`: where results go, bad files, and resuming."""

import json
from pathlib import Path

import pytest
from PIL import Image

from ovgenai.batch.files import result_names
from ovgenai.documents.reading import PageReading
from tests.support.awkward import picture
from tests.support.pdfs import DOCTAGS, LINES, pdf


@pytest.fixture
def parse(package, cli, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.pdf").write_bytes(pdf(LINES, LINES, LINES))
    says(DOCTAGS)
    return lambda *arguments: cli("parse", package("docling"), *arguments)


def visible(folder):
    return sorted(path.as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


def test_one_file_goes_to_standard_output(parse):
    code, out, error = parse("a.pdf", "--pages", "2-3")
    assert (code, out.count("## Garden report"), "2/2" in error, visible(".")) == (0, 2, True, ["a.pdf"])
    assert parse("a.pdf", "--to", "doctags")[1].count("<page_break>") == 2


def test_json_has_a_line_for_each_page(parse):
    code, out, _ = parse("a.pdf", "--json", "-o", "a.html", "--no-speculation")
    rows = [json.loads(line) for line in out.splitlines()]
    assert [(row["file"], row["page"], row["finish_reason"]) for row in rows] == [
        ("a.pdf", n, "stop") for n in (1, 2, 3)
    ]
    assert all(row["decoder_passes"] == len(row["token_ids"]) and row["timing"]["encode_ms"] > 0 for row in rows)
    assert (code, Path("a.html").read_text("utf-8").count("<table>")) == (0, 3)
    assert sorted(path.name for path in Path().iterdir()) == ["a.html", "a.pdf", "a_figures"]


def test_bad_files_get_a_line_and_the_others_go_on(parse):
    (folder := Path("in/more")).mkdir(parents=True)
    files = {"cut.pdf": pdf()[:300], "locked.pdf": pdf(password="x"), "empty.png": b"", "._z.pdf": b"x", "z.PDF": pdf()}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    first, second = (Image.fromarray(picture(60 + n, 90)) for n in (0, 1))
    first.save("in/fax.tif", save_all=True, append_images=[second])
    first.save("in/half.jpg")
    Path("in/half.jpg").write_bytes(Path("in/half.jpg").read_bytes()[:900])
    code, out, error = parse("in", "a.pdf", "gone.pdf", "-o", "out")
    assert (code, out) == (2, "")
    assert [name for name in visible("out") if name.endswith(".md")] == ["out/a.md", "out/fax.md", "out/more/z.md"]
    for words in ("cut.pdf is a damaged", "locked.pdf is locked", "empty.png", "gone.pdf", "half.jpg", "5 of 8 files"):
        assert error.count(words) == 1, error
    assert Path("out/fax.md").read_text("utf-8").count("## Garden") == 2


def test_a_job_resumes_and_redoes_what_has_changed(parse, monkeypatch):
    Path("b.pdf").write_bytes(pdf())
    finish, seen = PageReading.finish, []

    def counting(self, start):
        seen.append(self._page.name)
        if seen == ["a.pdf, page 1", "a.pdf, page 2", "a.pdf, page 3"]:
            assert Path("parsed/a.md.partial").read_text("utf-8").count("## Garden") == 2
            raise KeyboardInterrupt
        return finish(self, start)

    monkeypatch.setattr(PageReading, "finish", counting)
    job = ("a.pdf", "b.pdf", "--pages-at-once", 1)
    assert (parse(*job)[0], Path("parsed/a.md").exists()) == (130, False)
    with Path("parsed/.a.pages.jsonl").open("ab") as journal:
        journal.write(b'\n{"key": "half')
    assert (parse(*job)[0], seen[3:]) == (0, ["a.pdf, page 3", "b.pdf, page 1"])
    assert Path("parsed/a.md").read_text("utf-8").count("](a_figures/page-") == 3
    Path("b.pdf").write_bytes(pdf(LINES[::-1]))
    assert (parse(*job, "--to", "json")[0], seen[5:]) == (0, ["b.pdf, page 1"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.pdf", "--pages", "9"], "no page 9"),
        (["a.pdf", "-o", "a.pdf"], "also the input"),
        (["a.pdf", "b.pdf", "-o", "all.md"], "go to a folder"),
        (["gone.pdf"], "gone.pdf"),
    ],
)
def test_slips_are_refused_before_the_model_is_fetched(parse, cli, arguments, words):
    code, out, error = cli("parse", "no/such-model", *arguments)
    assert (code, out, words in error, error.count("\n")) == (2, "", True, 1)


def test_results_never_share_a_name():
    names = result_names([Path(name) for name in ("a.pdf", "A.png", "a.pdf", "v1.2.pdf", "sub/a.pdf")], "md")
    assert [name.as_posix() for name in names] == ["a.pdf.md", "A.png.md", "a.pdf-2.md", "v1.2.md", "sub/a.md"]
