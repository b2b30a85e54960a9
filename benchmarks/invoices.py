"""Fields from scanned invoices and receipts: how many are right, and whether confidence tells which."""

import json
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks import models
from benchmarks.harness import Settings
from benchmarks.processes import measure
from benchmarks.question_sets import RECEIPTS, read_rows, same_text
from benchmarks.report import Result, Results
from tests.support.questions import WORDS

_FIELDS = {"seller": "string", "invoice_number": "string", "date": "string", "total": "number"}
SCHEMA = {"type": "object", "properties": {name: {"type": kind} for name, kind in _FIELDS.items()}}
SCHEMA["required"] = list(_FIELDS)
PROMPT = "Read this invoice."
_COUNT, _SURE = 20, 0.7
_WAYS = {"Field by field": [], "`--no-by-field`": ["--no-by-field"]}


def _invoice(rng: random.Random) -> tuple[Image.Image, dict[str, str | float]]:
    """Nine-point print on A5 at 150 dpi, a little askew, blurred and grainy."""
    items = [(word.title(), rng.randint(200, 30_000) / 100) for word in rng.sample(WORDS, 3)]
    truth: dict[str, str | float] = {
        "seller": f"{rng.choice(WORDS).title()} Supply",
        "invoice_number": str(rng.randint(10_000, 99_999)),
        "date": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
        "total": round(sum(price for _, price in items), 2),
    }
    lines = [truth["seller"], f"Invoice number: {truth['invoice_number']}", f"Date: {truth['date']}", ""]
    lines += [*(f"{name}   {price:.2f}" for name, price in items), "", f"Total: {truth['total']:.2f}"]
    page, left, top = Image.new("L", (874, 1240), 245), rng.randint(50, 300), rng.randint(50, 200)
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((left, top + 38 * row), line, 25, ImageFont.load_default(19 if row else 28))
    page = page.rotate(rng.uniform(-1, 1), Image.Resampling.BICUBIC, fillcolor=245)
    page = page.filter(ImageFilter.GaussianBlur(0.5))
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, 6, page.size[::-1])
    return Image.fromarray((np.asarray(page) + grain).clip(0, 255).astype(np.uint8)), truth


def draw(folder: Path) -> list[dict[str, str | float]]:
    folder.mkdir(exist_ok=True)
    rng, truths = random.Random(1), []
    for index in range(_COUNT):
        page, truth = _invoice(rng)
        page.save(folder / f"{index:02}.jpg", quality=80)
        truths.append(truth)
    return truths


def _scored(rows: list[dict], truths: list[dict]) -> list[str]:
    """An error row's fields count as wrong, and have no confidence."""
    marks = [
        (name, str(row["parsed"][name]).casefold() == str(value).casefold() or row["parsed"][name] == value, sureness)
        for row, truth in zip(rows, truths, strict=True)
        if "error" not in row
        for name, value in truth.items()
        for sureness in [row["confidence"][name]]
    ]
    right, wrong = ([sureness for _, mark, sureness in marks if mark == wanted] for wanted in (True, False))
    ranked = np.sign(np.subtract.outer(right, wrong)).mean() / 2 + 0.5 if right and wrong else np.nan
    return [
        str(sum("error" in row for row in rows)),
        *(str(sum(mark for name, mark, _ in marks if name == field)) for field in _FIELDS),
        " and ".join(f"{np.median(group):.2f}" if group else "-" for group in (right, wrong)),
        f"{ranked:.2f}",
        f"{sum(each >= _SURE for each in right)} of {sum(each >= _SURE for each in right + wrong)}",
    ]


def _batch(settings: Settings, folder: Path, prompt: str, schema: dict, flags: list[str]) -> tuple[list[dict], float]:
    """The rows of `ovgenai batch`, and its seconds."""
    out = settings.work / "fields.jsonl"
    out.unlink(missing_ok=True)
    command = [settings.python, "-m", "ovgenai", "batch", models.package(settings, models.SMOLVLM, "auto"), folder]
    sample = measure([*command, prompt, "--schema", json.dumps(schema), "-o", out, *flags], may_fail=True)
    return [json.loads(line) for line in out.read_bytes().splitlines()], sample["seconds"]


def invoices(settings: Settings) -> Results:
    folder = settings.work / "invoices"
    truths = draw(folder)
    header = ["Way", "Error rows", *(f"`{name}`" for name in _FIELDS), "Median confidence, right and wrong"]
    table = [[*header, "AUROC", f"Right at {_SURE} or more"]]
    for way, flags in _WAYS.items():
        table.append([way, *_scored(_batch(settings, folder, PROMPT, SCHEMA, flags)[0], truths)])
    yield "invoices", Result("SmolVLM-256M on drawn invoices", facts={"table": table})


def receipts(settings: Settings) -> Results:
    if not settings.data:
        return
    truths = {row.pop("image"): row for row in read_rows(settings.data / RECEIPTS / "labels.jsonl")}
    names = list(next(iter(truths.values())))
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    table = [["Way", "Error rows", *(f"`{name}`" for name in names), f"Right of {len(truths) * len(names)}", "Seconds"]]
    for way, flags in _WAYS.items():
        rows, seconds = _batch(settings, settings.data / RECEIPTS, "Read this receipt.", schema, flags)
        answered = [row for row in rows if "parsed" in row]
        right = [sum(same_text(row["parsed"][name], truths[row["id"]][name]) for row in answered) for name in names]
        table.append([way, *map(str, (len(rows) - len(answered), *right, sum(right), round(seconds)))])
    yield "receipts", Result("SmolVLM-256M on receipts", facts={"table": table})
