"""A page that the model reads whole: recovery from a loop, and for a scan, finding which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ovgenai.documents import coverage, ink, recovery
from ovgenai.documents.blocks import Block
from ovgenai.documents.model import Attempt, PageModel, Timing
from ovgenai.media.text_layer import Word
from ovgenai.runtime.engine.scheduler import Encode, Work

_RETRY = {"do_sample": True, "temperature": 0.6, "min_p": 0.05, "rng_seed": 0}
"""Enough chance to leave a loop, but not for a token that the model finds unlikely."""
_LEAST_LETTERS = 40
"""A page with fewer is not expected to give text."""
_LEAST_SHARE = 0.2
"""A page gives almost no text if it gives less than this share of the letters that its ink suggests."""
_SURE = -0.22
"""The mean log-probability above which the model was reading, and not guessing at inverted letters."""
_BANDS = 3


@dataclass(frozen=True)
class Reading:
    """What the model made of a page, or of a region."""

    blocks: list[Block]
    first: Attempt
    finish_reason: str
    """That of the first attempt, or "unread" if no attempt gave the text that the ink suggests."""
    recovery: str | None = None
    doctags: str | None = None
    """The model's own markup, if the blocks are nothing but that."""

    @property
    def letters(self) -> int:
        return sum(map(str.isalnum, coverage.all_text(self.blocks)))

    @property
    def is_whole(self) -> bool:
        return self.finish_reason == "stop" or self.recovery is not None


def read_page(
    model: PageModel,
    pixels: np.ndarray,
    drafts: Sequence[Word],
    believed: Sequence[Word],
    timing: Timing,
    **options: Any,
) -> Work[Reading]:
    """The words `drafts` only save passes. Those that are `believed` complete a page that the model does not finish."""
    with timing.of("encode"):
        picture = yield from model.encode(pixels, detail="reference")
    first = yield from model.ask(model.reader.prompt, picture, drafts, timing, **options)
    transcript = first.transcript
    with timing.of("recovery"):
        if first.finish_reason != "stop" and coverage.compare(transcript.all_blocks, believed)[0] is not None:
            return Reading(recovery.completed(transcript, believed), first, first.finish_reason, "text_layer")
        if first.finish_reason == "loop":
            second = yield from model.ask(model.reader.prompt, picture, drafts, Timing(), **_RETRY)
            if second.finish_reason == "stop":
                return Reading(second.transcript.blocks, first, "loop", "retry", second.transcript.doctags)
    return Reading(transcript.all_blocks, first, first.finish_reason, doctags=transcript.doctags)


def read_scan(
    model: PageModel, pixels: np.ndarray, drafts: Sequence[Word], believed: Sequence[Word], timing: Timing
) -> Work[Reading]:
    """As `read_page`, but the page may lie any way round, and must give about as much text as its ink suggests."""
    quarters, may_be_inverted = ink.orientation(pixels)
    expected = ink.letters_in(pixels)

    def turned(quarters: int, **options: Any) -> Work[Reading]:
        words = [word._replace(box=word.box.turned(quarters)) for word in believed]
        upright = np.ascontiguousarray(np.rot90(pixels, -quarters))
        return read_page(model, upright, drafts, words, timing, **options)

    def is_enough(reading: Reading) -> bool:
        return expected < _LEAST_LETTERS or reading.letters >= _LEAST_SHARE * expected or _is_chart(reading)

    may_be_inverted = may_be_inverted and expected >= _LEAST_LETTERS
    best = yield from turned(quarters, **({"logprobs": 1} if may_be_inverted else {}))
    if may_be_inverted and (best.first.mean_logprob < _SURE or not is_enough(best)) and best.finish_reason != "length":
        other = yield from turned(quarters + 2, logprobs=1)
        if is_enough(other) and other.first.mean_logprob > max(
            _SURE, best.first.mean_logprob if is_enough(best) else -np.inf
        ):
            best = other
            quarters += 2
    if not is_enough(best) and best.finish_reason != "length":
        yield Encode()
        best = yield from _in_bands(model, np.ascontiguousarray(np.rot90(pixels, -quarters)), best, timing)
        if not is_enough(best):
            best = replace(best, finish_reason="unread", recovery=None)
    if not quarters % 4:
        return best
    blocks = [replace(block, box=block.box and block.box.turned(-quarters)) for block in best.blocks]
    return replace(best, blocks=blocks, doctags=None)


def _is_chart(reading: Reading) -> bool:
    """Whether the model named the figure that it found. Its labels are then not expected as text."""
    return any(
        block.label == "picture" and block.kind.endswith(("chart", "map", "diagram")) for block in reading.blocks
    )


def _in_bands(model: PageModel, pixels: np.ndarray, whole: Reading, timing: Timing) -> Work[Reading]:
    """Reads a page a few lines at a time, with the rest left white. A model may take a full page for a picture."""
    blocks = []
    is_whole = True
    for top, bottom in pairwise([0, *ink.blank_rows(pixels, _BANDS), len(pixels)]):
        band = np.full_like(pixels, 255)
        band[top:bottom] = ink.on_white(pixels[top:bottom])
        reading = yield from read_page(model, band, (), (), timing)
        blocks += [block for block in reading.blocks if block.label != "picture"]
        is_whole &= reading.is_whole and reading.letters > 0
    banded = Reading(blocks, whole.first, "stop" if is_whole else "unread")
    return banded if banded.letters > whole.letters else whole
