"""Asks the model about one doubtful block of a page, and keeps the text layer's reading where the answer is no good."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ovgenai.documents import coverage, doctags
from ovgenai.documents.blocks import FURNITURE, Block, as_text
from ovgenai.documents.model import Attempt, PageModel, Timing
from ovgenai.documents.whole_page import read_page
from ovgenai.media.pages import Page
from ovgenai.media.text_layer import WHOLE_PAGE, PageBox, Word
from ovgenai.runtime.engine.scheduler import Encode, Work

_CROP_DPI = 216
_LONGEST_SIDES = {"formula": 760, "table": 1270, "picture": 2048, "garbled": 2048}
"""A formula gets one tile of 512 pixels, and a table two a side."""
_MARGIN = 3
"""In points."""
_LEAST_COVERAGE = 0.9


class Region(NamedTuple):
    blocks: list[Block]
    """They take the doubtful block's place. One that still has its doubt could not be read."""
    attempt: Attempt


def read_region(
    model: PageModel, page: Page, quarters: int, block: Block, words: Sequence[Word], timing: Timing
) -> Work[Region]:
    """`quarters` turns the page upright. `words` are all that the page's text layer has."""
    assert block.box and block.doubt and page.pdf and page.points
    width, height = page.points
    box = block.box.scaled(width, height).grown(_MARGIN).scaled(1 / width, 1 / height).within(WHOLE_PAGE)
    own = [word for word in words if block.box.holds(word.box)]
    is_text = block.doubt in ("picture", "garbled")
    yield Encode()
    with timing.of("render"):
        if is_text and not model.reader.reads_crops:
            pixels = _alone_on_page(page.load(), box)
        else:
            longest = max(box.width * width, box.height * height)
            pixels = page.pdf.draw(page.number, min(_CROP_DPI / 72, _LONGEST_SIDES[block.doubt] / longest), box)
        pixels = np.ascontiguousarray(np.rot90(pixels, -quarters))
    if is_text:
        reading = yield from read_page(model, pixels, (), (), timing)
        found = [each for each in reading.blocks if each.label != "picture" and (each.runs or each.cells)]
        found = [
            replace(each, label="text" if each.label in FURNITURE else each.label, box=block.box) for each in found
        ]
        return Region(_as_read(block, found, reading.is_whole), reading.first)
    with timing.of("encode"):
        picture = yield from model.encode(pixels, detail="native")
    letters = sum(len(word.text) for word in own)
    if block.doubt == "formula":
        attempt = yield from model.ask(model.reader.formula_prompt, picture, None, timing, most=60 + 10 * letters)
        return Region([_formula(block, attempt)], attempt)
    attempt = yield from model.ask(model.reader.table_prompt, picture, own, timing, most=200 + 3 * letters)
    return Region([_table(block, attempt, own)], attempt)


def _alone_on_page(pixels: np.ndarray, box: PageBox) -> np.ndarray:
    place = box.scaled(pixels.shape[1], pixels.shape[0])
    page = np.full_like(pixels, 255)
    place.cut_from(page)[:] = place.cut_from(pixels)
    return page


def _as_read(block: Block, found: list[Block], is_whole: bool) -> list[Block]:
    """A picture stays beside its text. It may have none that the model can read, but a paragraph must."""
    if block.doubt == "picture":
        return [replace(block, doubt=None if is_whole else "picture"), *found]
    return found if found and is_whole else [*found, block]


def _formula(block: Block, attempt: Attempt) -> Block:
    formulas = [each.text for each in attempt.transcript.blocks if each.label == "formula"]
    latex = r" \\ ".join(formulas) or doctags.plain_text(attempt.text).strip().strip("$").strip()
    if attempt.finish_reason != "stop" or not latex:
        return block
    latex = latex.removesuffix("\\\\").strip()
    if re.search(r"(?<!\\)&|\\\\", latex) and r"\begin" not in latex:
        latex = rf"\begin{{aligned}} {latex} \end{{aligned}}"
    return replace(block, source="model", runs=as_text(latex), doubt=None)


def _table(block: Block, attempt: Attempt, words: Sequence[Word]) -> Block:
    """The model's table counts only if it has the text layer's words, and no number of its own."""
    tables = [each for each in attempt.transcript.blocks if each.label == "table"]
    share, unknown_numbers = coverage.compare(tables, words)
    if attempt.finish_reason != "stop" or len(tables) != 1 or (share or 0) < _LEAST_COVERAGE or unknown_numbers:
        return block
    return replace(block, source="model", cells=tables[0].cells, doubt=None)


def with_figures(blocks: Sequence[Block], page: Page) -> list[Block]:
    """The blocks with the pixels of each figure, so that a result does not need its page afterwards."""
    if not any(block.label == "picture" and block.box for block in blocks):
        return list(blocks)
    pixels = page.load()
    height, width = pixels.shape[:2]

    def cropped(box: PageBox) -> bytes | None:
        crop = PageBox(*(round(side) for side in box.scaled(width, height))).cut_from(pixels)
        if not crop.size:
            return None
        png = io.BytesIO()
        Image.fromarray(crop).save(png, "PNG", compress_level=3)
        return png.getvalue()

    return [
        replace(block, picture=cropped(block.box)) if block.label == "picture" and block.box else block
        for block in blocks
    ]
