"""The cases about PDFs to Markdown with granite-docling. They read `pdfs/facts/` in the folder given as `--data`."""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

import pypdfium2
from docling_core.types.doc.document import DoclingDocument, DocTagsDocument
from PIL import Image

from benchmarks import facts, models, question_sets
from benchmarks.harness import Settings, interleave, race, started
from benchmarks.models import DOCLING
from benchmarks.names import DOCLING_VLM, NO_SPECULATION, NOT_FUSED, OPTIMUM, OURS
from benchmarks.processes import ChildError, Sample, Worker, measure
from benchmarks.report import Record, Result, Results
from ovgenai.families.processing.page_readers import PAGE_READERS
from ovgenai.media.pages import open_pages
from tests.support import pdfs

_Key = tuple[str, int]
"""A file's name and a page's number."""
_READER = PAGE_READERS[0]
_TIMED = "earnings.pdf"
_FURTHER_TOKENS = 300
"""transformers notices no loop, so it is stopped this long after the place where ours ended."""
_RECOGNISED = ("small_page_size.pdf", "mattsnotes.pdf")
"""Their text layer is a machine's reading of a scan."""


def _folder(settings: Settings) -> Path:
    if not (settings.data and (folder := settings.data / "pdfs" / "facts").is_dir()):
        raise ChildError("This case needs --data, with a folder pdfs/facts/.")
    return folder


def _parsed(settings: Settings, files: list[Path]) -> dict[_Key, Record]:
    """Kept in the work folder, since they take a minute a page. Delete `parsed.jsonl` to start again."""
    log = settings.work / "parsed.jsonl"
    done = {row["file"] for row in question_sets.read_rows(log)} if log.exists() else set()
    if left := [file for file in files if str(file) not in done]:
        with models.ours(settings, DOCLING)() as worker:
            for file in left:
                with log.open("a", encoding="utf-8") as rows:
                    rows.writelines(json.dumps(page) + "\n" for page in worker.call("parse", path=file)["pages"])
    return {(Path(row["file"]).name, row["page"]): row for row in question_sets.read_rows(log)}


def _picture(settings: Settings, file: Path, number: int) -> Path:
    """As Docling draws it, for a peer that takes no PDF."""
    [page] = open_pages(file, "", str(number), _READER.dpi)
    Image.fromarray(page.load()).save(path := settings.work / f"{file.stem}-{number}.png")
    return path


def _read_by_transformers(settings: Settings, pages: dict[_Key, Record]) -> dict[_Key, str]:
    """Markdown by docling-core alone. Each page is saved, and only those saved count if `--sides` leaves it out."""
    log = settings.work / "parsed-by-transformers.jsonl"

    def saved() -> dict[_Key, str]:
        rows = question_sets.read_rows(log) if log.exists() else []
        return {(row["file"], row["page"]): row["markup"] for row in rows}

    if "transformers" in settings.sides and (left := [key for key in pages if key not in saved()]):
        with models.transformers(settings, DOCLING)() as worker:
            for name, number in left:
                picture = _picture(settings, _folder(settings) / name, number)
                sample = worker.ask(_READER.prompt, [picture], len(pages[name, number]["token_ids"]) + _FURTHER_TOKENS)
                with log.open("a", encoding="utf-8") as rows:
                    print(json.dumps({"file": name, "page": number, "markup": sample["markup"]}), file=rows)
    documents = {key: DocTagsDocument.from_doctags_and_image_pairs([text], None) for key, text in saved().items()}
    return {key: DoclingDocument.load_from_doctags(tags).export_to_markdown() for key, tags in documents.items()}


def document_facts(settings: Settings) -> Results:
    """Pages with the most facts come first."""
    folder, known = _folder(settings), defaultdict[_Key, list[Record]](list)
    for fact in question_sets.read_rows(folder / "facts.jsonl"):
        known[fact["pdf"], fact["page"]].append(fact)
    pages = dict(sorted(_parsed(settings, sorted(folder.glob("*.pdf"))).items(), key=lambda it: -len(known[it[0]])))
    start = time.perf_counter()
    plain = {key: pypdfium2.PdfDocument(folder / key[0])[key[1] - 1].get_textpage().get_text_range() for key in pages}
    plain_ms = 1000 * (time.perf_counter() - start) / len(pages)
    sides = {key: page["markdown"] for key, page in pages.items()}, plain, _read_by_transformers(settings, pages)

    def row(name: str, keys: Collection[_Key], ending: str = "") -> list[str]:
        tokens, passes = (
            sum(len(pages[key]["token_ids"]) for key in keys),
            sum(pages[key]["decoder_passes"] for key in keys),
        )
        held = [
            str(sum(facts.holds(fact, texts[key]) for key in keys for fact in known[key]))
            if texts.keys() >= {*keys}
            else ""
            for texts in sides
        ]
        return [name, ending, str(tokens), f"{tokens / passes:.1f}", str(sum(len(known[key]) for key in keys)), *held]

    table = [
        ["Page", "Ended by", "Tokens", "Tokens a pass", "Facts", "Hold", "In the text layer", "In transformers f32"]
    ]
    for key, page in pages.items():
        ending = ", ".join(filter(None, (page["finish_reason"], page["recovery"])))
        table.append(row(f"{Path(key[0]).stem[:20]}, {key[1]}", [key], ending))
    digital = [key for key in pages if plain[key].strip() and key[0] not in _RECOGNISED]
    table += [row("**All**", pages)]
    table += [row("Born-digital", [key for key in digital if pages[key]["finish_reason"] == "stop"], "stop")]
    table += [row("Those that transformers read", sides[-1])] if 0 < len(sides[-1]) < len(pages) else []
    description = f"granite-docling on olmOCR-bench's sample pages; reading a text layer takes {plain_ms:.0f} ms a page"
    yield "document-facts", Result(description, facts={"table": table})


def document_time(settings: Settings) -> Results:
    """Each run has a new process, so that no tile is cached. Loading is not timed.

    optimum-intel may loop, since it numbers patches as transformers 4.57 does. So it is stopped at our length.
    """
    file = _folder(settings) / _TIMED
    tokens = len(_parsed(settings, [file])[_TIMED, 1]["token_ids"])

    def trial(start: models.Starter, method: str, arguments: Record, _: int) -> Sample:
        with start() as worker:
            sample = worker.call(method, **arguments)
        return {"seconds": sample["whole_seconds"], "peak_rss_mb": sample["peak_rss_mb"]}

    asking = {"prompt": _READER.prompt, "images": [_picture(settings, file, 1)], "max_new_tokens": tokens}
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


def document_decoding(settings: Settings) -> Results:
    def trial(worker: Worker, _: int) -> Sample:
        [page] = worker.call("parse", path=_folder(settings) / _TIMED)["pages"]
        return {"seconds": page["timing"]["decode_ms"] / 1000}

    starters = {
        NOT_FUSED: models.ours(settings, DOCLING, load={"fused_decode": False}),
        OURS: models.ours(settings, DOCLING),
    }
    with started(starters) as workers:
        samples = race(workers, trial, settings.repeats)
    description = "granite-docling, the decoding of one born-digital page with a table, with its drafts"
    yield "document-decoding", Result(description, samples, NOT_FUSED)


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
CASES |= {"document-decoding": document_decoding}
