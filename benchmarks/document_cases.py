"""The cases about PDFs to Markdown with granite-docling. They read `pdfs/facts/` in the folder given as `--data`."""

import json
import time
from functools import partial
from pathlib import Path

import pypdfium2
from PIL import Image

from benchmarks import facts, models, question_sets
from benchmarks.harness import Settings, interleave
from benchmarks.models import DOCLING
from benchmarks.names import DOCLING_VLM, NO_SPECULATION, OPTIMUM, OURS
from benchmarks.processes import ChildError, Sample, measure
from benchmarks.report import Record, Result, Results
from ovgenai.families.processing.page_readers import PAGE_READERS
from ovgenai.media.pages import open_pages
from tests.support import pdfs

_TIMED = "earnings.pdf"
_RECOGNISED = ("small_page_size.pdf", "mattsnotes.pdf")
"""Their text layer is a machine's reading of a scan."""


def _folder(settings: Settings) -> Path:
    if not (settings.data and (folder := settings.data / "pdfs" / "facts").is_dir()):
        raise ChildError("This case needs --data, with a folder pdfs/facts/.")
    return folder


def _parsed(settings: Settings, files: list[Path]) -> dict[tuple[str, int], Record]:
    """Kept in the work folder, since they take a minute a page. Delete `parsed.jsonl` to start again."""
    log = settings.work / "parsed.jsonl"
    done = {row["file"] for row in question_sets.read_rows(log)} if log.exists() else set()
    if left := [file for file in files if str(file) not in done]:
        with models.ours(settings, DOCLING)() as worker:
            for file in left:
                with log.open("a", encoding="utf-8") as rows:
                    rows.writelines(json.dumps(page) + "\n" for page in worker.call("parse", path=file)["pages"])
    return {(Path(row["file"]).name, row["page"]): row for row in question_sets.read_rows(log)}


def document_facts(settings: Settings) -> Results:
    folder = _folder(settings)
    known, pages = question_sets.read_rows(folder / "facts.jsonl"), _parsed(settings, sorted(folder.glob("*.pdf")))
    start = time.perf_counter()
    plain = {key: pypdfium2.PdfDocument(folder / key[0])[key[1] - 1].get_textpage().get_text_range() for key in pages}
    plain_ms = 1000 * (time.perf_counter() - start) / len(pages)
    table = [["Page", "Ended by", "Tokens", "Decoder passes", "Facts", "Hold", "Hold in the plain text layer"]]
    totals, digital = [0, 0, 0], [0, 0]
    for key, page in pages.items():
        own = [fact for fact in known if (fact["pdf"], fact["page"]) == key]
        counts = [len(own), *(sum(facts.holds(fact, text) for fact in own) for text in (page["markdown"], plain[key]))]
        work = [len(page["token_ids"]), page["decoder_passes"]]
        totals = [sum(pair) for pair in zip(totals, counts, strict=True)]
        if page["finish_reason"] == "stop" and plain[key].strip() and key[0] not in _RECOGNISED:
            digital = [sum(pair) for pair in zip(digital, work, strict=True)]
        ending = ", ".join(filter(None, (page["finish_reason"], page["recovery"])))
        table.append([f"{Path(key[0]).stem[:20]}, {key[1]}", ending, *map(str, work + counts)])
    table.append(["All", "", "", "", *map(str, totals)])
    table.append(
        [f"Born-digital, ended by themselves: {digital[0] / digital[1]:.1f}x", "", *map(str, digital), *[""] * 3]
    )
    description = f"granite-docling on olmOCR-bench's sample pages; reading a text layer takes {plain_ms:.0f} ms a page"
    yield "document-facts", Result(description, facts={"table": table})


def document_time(settings: Settings) -> Results:
    """Each run has a new process, so that no tile is cached. Loading is not timed."""
    file, [reader] = _folder(settings) / _TIMED, PAGE_READERS
    Image.fromarray(open_pages(file, "", dpi=reader.dpi)[0].load()).save(picture := settings.work / "timed-page.png")

    def trial(start: models.Starter, method: str, arguments: Record, _: int) -> Sample:
        with start() as worker:
            sample = worker.call(method, **arguments)
        return {"seconds": sample["whole_seconds"], "peak_rss_mb": sample["peak_rss_mb"]}

    asking = {"prompt": reader.prompt, "images": [picture], "max_new_tokens": 4096}
    trials = {
        DOCLING_VLM: partial(trial, models.docling_vlm(settings), "parse", {"path": file}),
        OPTIMUM: partial(trial, models.optimum_intel(settings, DOCLING), "ask", asking),
        NO_SPECULATION: partial(
            trial, models.ours(settings, DOCLING, load={"speculation": False}), "parse", {"path": file}
        ),
        OURS: partial(trial, models.ours(settings, DOCLING), "parse", {"path": file}),
    }
    samples = interleave(trials, settings.repeats, once=(DOCLING_VLM,))
    yield "document-time", Result("granite-docling, one born-digital page with a table", samples, DOCLING_VLM)


def document_memory(settings: Settings) -> Results:
    """On a tiny model with random weights: what could grow is ours, and the real one takes an hour for 100 pages."""
    package, samples = models.package(settings, models.TINY_DOCLING, "auto"), {}
    for count in (10, 100):
        pages = ([*pdfs.LINES, (50, 480, f"Page {number}")] for number in range(count))
        (file := settings.work / f"pages-{count}.pdf").write_bytes(pdfs.pdf(*pages))
        command = [settings.python, "-m", "ovgenai", "parse", package, file, "--max-new-tokens", "32"]
        samples[f"{count} pages"] = [measure([*command, "-o", file.with_suffix(".md")])]
    yield "document-memory", Result("`ovgenai parse` with a tiny random model, each job in a new process", samples)


CASES = {"document-facts": document_facts, "document-time": document_time, "document-memory": document_memory}
