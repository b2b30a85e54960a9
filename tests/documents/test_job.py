"""`ovgenai parse`: where results go, bad files, and resuming."""

import json
import os
import random
import re
import sys
from pathlib import Path

import pytest
from blake3 import blake3
from PIL import Image

from ovgenai.batch.files import result_names
from ovgenai.batch.journal import Journal
from ovgenai.documents import reading
from ovgenai.errors import InferenceError, InputError
from ovgenai.package.manifest import Package
from tests.support.awkward import picture
from tests.support.pdfs import DOCTAGS, LINES, pdf


@pytest.fixture
def parse(package, cli, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.pdf").write_bytes(pdf(LINES, LINES, LINES))
    says(DOCTAGS)
    return lambda *arguments: cli("parse", package("docling"), "--mode", "model", *arguments)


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
    work = reading._read_whole
    seen = []

    def counting(page, *arguments):
        seen.append(page.name)
        if seen == ["a.pdf, page 1", "a.pdf, page 2", "a.pdf, page 3"]:
            assert Path("parsed/a.md.partial").read_text("utf-8").count("## Garden") == 2
            raise KeyboardInterrupt
        return (yield from work(page, *arguments))

    monkeypatch.setattr(reading, "_read_whole", counting)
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
        (["-o", "1.pdf", "a.pdf"], "would not be a .pdf file"),
    ],
)
def test_slips_are_refused_before_the_model_is_fetched(parse, cli, arguments, words):
    code, out, error = cli("parse", "no/such-model", *arguments)
    assert (code, out, words in error, error.count("\n")) == (2, "", True, 1)


def test_results_never_share_a_name_whatever_the_order():
    expected = {"x/a.pdf": "x/a.md", "y/z/a.pdf": "y/z/a.md", "b.pdf": "b.pdf.md", "B.png": "B.png.md"}
    expected["v1.2.pdf"] = "v1.2.md"
    if Path("C") != Path("c"):  # on Windows they are one file
        expected |= {"C.pdf": "C.pdf.md", "c.pdf": "c.pdf-2.md"}
    for seed in range(8):
        files = map(Path, random.Random(seed).sample(list(expected), len(expected)))
        names = result_names({file: Path(file.name) for file in files}, "md")
        assert {file.as_posix(): name.as_posix() for file, name in names.items()} == expected


@pytest.mark.filterwarnings("always")
def test_no_file_of_the_users_is_replaced(parse):
    (result := Path("out/a.md")).parent.mkdir()
    result.write_text("mine", encoding="utf-8")
    assert "a.kept-1.md" in parse("a.pdf", "-o", "out")[2]
    assert (Path("out/a.kept-1.md").read_text(encoding="utf-8"), "## Garden" in result.read_text("utf-8")) == (
        "mine",
        True,
    )
    result.write_text("corrected", encoding="utf-8")
    (figure := Path("out/a_figures/page-1-1.png")).write_text("retouched")
    code, out, _ = parse("a.pdf", "-o", "out", "--json")
    assert (code, out.count("\n"), result.read_text(encoding="utf-8")) == (0, 3, "corrected")
    assert "a.edited-1.md" in parse("a.pdf", "-o", "out", "--pages", 1)[2]
    assert (Path("out/a.edited-1.md").read_text(encoding="utf-8"), figure.read_text(encoding="utf-8")) == (
        "corrected",
        "retouched",
    )
    Image.open(Path("out", re.search(r"a_figures/.*png", result.read_text("utf-8"))[0])).close()

    (other := Path("other/a.pdf")).parent.mkdir()
    other.write_bytes(pdf())
    before = {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}
    code, _, error = parse(other, "-o", "out")
    assert (code, "is the result of" in error) == (2, True)
    assert {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()} == before


def test_a_journal_and_a_result_without_a_receipt_still_serve(parse, package, says):
    parse("a.pdf", "-o", "out")
    Path("out/.a.md.receipt").unlink()
    settings = ascii((Package.open(package("docling")).whole_fingerprint(), [("device", "CPU")]))
    key = blake3(f"{blake3(Path('a.pdf').read_bytes()).hexdigest()} {settings}".encode()).hexdigest()[:32]
    assert Path("out/.a.pages.jsonl").read_text(encoding="utf-8").count(f'"key": "{key}"') == 3
    rows = [json.loads(line) for line in Path("out/.a.pages.jsonl").read_text("utf-8").split("\n")[1:]]
    for row in rows:
        del row["result"]["blocks"]  # as format 1 first had it
    Path("out/.a.pages.jsonl").write_text("".join(f"\n{json.dumps(row)}" for row in rows), "utf-8")
    before, text, requests = visible("out"), Path("out/a.md").read_bytes(), says(DOCTAGS)
    assert (parse("a.pdf", "-o", "out")[0], len(requests), visible("out")) == (0, 0, before)
    assert Path("out/a.md").read_bytes() == text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_a_private_result_stays_private(parse):
    parse("a.pdf", "-o", "out")
    Path("out/a.md").chmod(0o600)
    parse("a.pdf", "-o", "out", "--pages", 1)
    for name in ("a.md", ".a.pages.jsonl", ".a.md.receipt", "a_figures/page-1-1.png"):
        assert Path("out", name).stat().st_mode & 0o777 == 0o600


def test_a_page_that_is_cut_short_fails_the_job_each_time(parse):
    Image.fromarray(picture(60, 90)).save("scan.jfif", "JPEG")
    for _ in range(2):
        code, _, error = parse(".", "-o", "out", "--max-new-tokens", 4)
        assert (code, "1 of 4 pages were cut short" in error) == (1, True)
    assert "the rest of the page is missing" in Path("out/scan.md").read_text("utf-8")


def test_a_page_that_cannot_be_read_fails_the_job_after_the_rest(parse, monkeypatch):
    work = reading._read_whole
    seen = []

    def failing_once(page, *arguments):
        seen.append(page.number)
        if seen == [1, 2]:
            raise InferenceError("The device is lost.")
        return (yield from work(page, *arguments))

    monkeypatch.setattr(reading, "_read_whole", failing_once)
    code, _, error = parse("a.pdf", "-o", "out", "--pages-at-once", 1)
    text = Path("out/a.md").read_text("utf-8")
    assert (code, "page 2: The device" in error, text.count("## Garden")) == (1, True, 2)
    assert "Page 2 could not be read" in text
    assert (parse("a.pdf", "-o", "out")[0], seen) == (0, [1, 2, 3, 2])
    assert Path("out/a.md").read_text("utf-8").count("## Garden") == 3


def test_a_damaged_page_costs_only_itself(parse):
    content = Path("a.pdf").read_bytes()
    kids = re.search(rb"/Kids ?\[\s*\d+ 0 R\s+(\d+) 0 R", content)
    Path("a.pdf").write_bytes(content[: kids.start(1)] + b"0" * len(kids[1]) + content[kids.end(1) :])
    code, out, error = parse("a.pdf")
    assert (code, "a.pdf, page 2 is damaged" in error, "1 of 3 pages" in error) == (2, True, True)
    assert (out.count("## Garden"), "Page 2 could not be read" in out) == (2, True)


@pytest.mark.skipif(
    not Path("/dev/full").is_char_device() or os.name != "posix", reason="needs a device that is always full"
)
def test_a_full_disk_exits_with_1(parse):
    code, _, error = parse("a.pdf", "--to", "doctags", "-o", "/dev/full")
    assert (code, "Make room" in error, "another" in error) == (1, True, False)


def test_a_journal_is_read_once_it_is_locked(tmp_path):
    first, second = (Journal(tmp_path / "a.md", "key") for _ in range(2))
    with first.opened():
        first.add({"page": 1})
        with pytest.raises(InputError, match="Another job"), second.opened():
            pass
    with second.opened():
        second.add({"page": 2})
        assert [second.read(page) for page in (1, 2)] == [{"page": 1}, {"page": 2}]
