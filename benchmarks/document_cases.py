"""The cases about PDFs to Markdown with granite-docling. They read `pdfs/` in the folder given as `--data`."""

import json
import statistics
import textwrap
from collections.abc import Collection
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks import facts, models, question_sets
from benchmarks.harness import Settings, interleave, race, started
from benchmarks.models import DOCLING
from benchmarks.names import DOCLING_VLM, LITEPARSE, NO_SPECULATION, NOT_FUSED, OPTIMUM, OURS, PYMUPDF
from benchmarks.processes import ChildError, Sample, Worker, measure
from benchmarks.report import Record, Result, Results
from benchmarks.text_cases import PASSAGE
from ovgenai.families.processing.page_readers import PAGE_READERS
from ovgenai.media.pages import open_pages
from tests.support import pdfs

_READER = PAGE_READERS[0]
_TIMED = "earnings.pdf"
_SCANS = ("small_page_size.pdf", "mattsnotes.pdf", "buildingnotes.pdf", "blank_book_pg1.pdf")
"""They have no text layer, or one that is a machine's reading."""
_WHOLE = {"mode": "model"}
_PROSE_REPEATS = 5


def _folder(settings: Settings) -> Path:
    if not (settings.data and (folder := settings.data / "pdfs" / "facts").is_dir()):
        raise ChildError("This case needs --data, with a folder pdfs/facts/.")
    return folder


def _picture(settings: Settings, file: Path, number: int) -> Path:
    """As Docling draws it, for a peer that takes no PDF."""
    [page] = open_pages(file, "", str(number), _READER.dpi)
    Image.fromarray(page.load()).save(path := settings.work / f"{file.stem}-{number}.png")
    return path


def _prose(number: int) -> list[tuple[int, int, str]]:
    """The lines of a page of 450 words, which no other number's page shares."""
    words = PASSAGE.split()
    paragraphs = [" ".join((words * 2)[(7 * number + 75 * place) % len(words) :][:75]) + "." for place in range(6)]
    lines = [line for paragraph in paragraphs for line in (*textwrap.wrap(paragraph, 92), "")]
    return [(30, 45 + 11 * row, line) for row, line in enumerate(lines) if line]


def _prose_file(settings: Settings, numbers: Collection[int]) -> Path:
    file = settings.work / f"prose-{min(numbers)}-{max(numbers)}.pdf"
    file.write_bytes(pdfs.pdf(*map(_prose, numbers), change=_without_figure))
    return file


def _without_figure(page: pdfs.pypdf.PageObject) -> None:
    contents = page.get_contents()
    contents.set_data(contents.get_data().rpartition(b"ET")[0] + b"ET")
    page.replace_contents(contents)


def _parsed(settings: Settings, side: str, start: models.Starter, files: list[Path]) -> dict[str, Record]:
    """Each file's Markdown by page, and its time. They are kept in the work folder; delete `parsed/` to start again."""
    (folder := settings.work / "parsed").mkdir(exist_ok=True)
    log = folder / f"{side}.jsonl"
    done = {row["file"] for row in question_sets.read_rows(log)} if log.exists() else set()
    if left := [file for file in files if file.name not in done]:
        with start() as worker:
            worker.call("prepare_to_parse", path=_prose_file(settings, [0]))
            for file in left:
                sample = worker.call("markdown_by_page", path=file)
                with log.open("a", encoding="utf-8") as rows:
                    print(json.dumps({"file": file.name} | sample), file=rows)
    return {row["file"]: row for row in question_sets.read_rows(log)}


def document_facts(settings: Settings) -> Results:
    folder = _folder(settings)
    known = question_sets.read_rows(folder / "facts.jsonl")
    labelled = sorted(folder.glob("*.pdf"))
    digital = [file for file in (*labelled, *sorted(folder.parent.glob("docling/*.pdf"))) if file.name not in _SCANS]
    prose = [_prose_file(settings, [number]) for number in range(1, 1 + _PROSE_REPEATS)]
    starters = {
        f"`--mode {mode}`": models.ours(settings, DOCLING, load={"mode": mode}) for mode in ("auto", "text", "model")
    }
    starters |= {PYMUPDF: models.pymupdf4llm(settings), LITEPARSE: models.liteparse()}
    table = [
        ["Reader", f"Facts of {len(known)}", "Of those on born-digital pages", "A page of prose", "A born-digital page"]
    ]
    for side, start in starters.items():
        timed_prose = prose[:1] if "model" in side else prose
        rows = _parsed(
            settings, side.strip("`").split()[-1], start, list(dict.fromkeys([*timed_prose, *digital, *labelled]))
        )
        held = [fact for fact in known if facts.holds(fact, rows[fact["pdf"]]["pages"][fact["page"] - 1])]
        prose_seconds = statistics.median(rows[file.name]["seconds"] for file in timed_prose)
        digital_seconds = sum(rows[file.name]["seconds"] for file in digital)
        digital_seconds /= sum(len(rows[file.name]["pages"]) for file in digital)
        counts = (sum(fact["pdf"] not in _SCANS for fact in each) for each in (held, known))
        table.append(
            [side, str(len(held)), "{} of {}".format(*counts), f"{prose_seconds:.3g} s", f"{digital_seconds:.3g} s"]
        )
    yield "document-facts", Result("granite-docling and two peers on sample pages", facts={"table": table})


def document_time(settings: Settings) -> Results:
    """Each run has a new process, so that no tile is cached. Loading is not timed.

    optimum-intel may loop, since it numbers patches as transformers 4.57 does. So it is stopped at our length.
    """
    file = _folder(settings) / _TIMED
    with models.ours(settings, DOCLING, load=_WHOLE)() as worker:
        tokens = len(worker.call("parse", path=file)["pages"][0]["token_ids"])

    def trial(start: models.Starter, method: str, arguments: Record, _: int) -> Sample:
        with start() as worker:
            sample = worker.call(method, **arguments)
        return {"seconds": sample["whole_seconds"], "peak_rss_mb": sample["peak_rss_mb"]}

    asking = {"prompt": _READER.prompt, "images": [_picture(settings, file, 1)], "max_new_tokens": tokens}
    trials = {
        DOCLING_VLM: partial(trial, models.docling_vlm(settings), "parse", {"path": file}),
        OPTIMUM: partial(trial, models.optimum_intel(settings, DOCLING), "ask", asking),
        NO_SPECULATION: partial(
            trial, models.ours(settings, DOCLING, load=_WHOLE | {"speculation": False}), "parse", {"path": file}
        ),
        OURS: partial(trial, models.ours(settings, DOCLING, load=_WHOLE), "parse", {"path": file}),
    }
    samples = interleave(trials, settings.repeats, once=(DOCLING_VLM,))
    yield "document-time", Result("granite-docling, one born-digital page with a table", samples, DOCLING_VLM)


def document_decoding(settings: Settings) -> Results:
    def trial(worker: Worker, _: int) -> Sample:
        [page] = worker.call("parse", path=_folder(settings) / _TIMED)["pages"]
        return {"seconds": page["timing"]["decode_ms"] / 1000}

    starters = {
        NOT_FUSED: models.ours(settings, DOCLING, load=_WHOLE | {"fused_decode": False}),
        OURS: models.ours(settings, DOCLING, load=_WHOLE),
    }
    with started(starters) as workers:
        samples = race(workers, trial, settings.repeats)
    description = "granite-docling, the decoding of one born-digital page with a table, with its drafts"
    yield "document-decoding", Result(description, samples, NOT_FUSED)


def document_memory(settings: Settings) -> Results:
    package = models.package(settings, DOCLING, "auto")
    samples = {}
    for count in (10, 1000):
        file = _prose_file(settings, range(count))
        command = [settings.python, "-m", "ovgenai", "parse", package, file, "-o", file.with_suffix(".md")]
        samples[f"{count} pages"] = [measure(command)]
    yield "document-memory", Result("`ovgenai parse` on born-digital prose, each job in a new process", samples)


CASES = {"document-facts": document_facts, "document-time": document_time, "document-memory": document_memory}
CASES |= {"document-decoding": document_decoding}
