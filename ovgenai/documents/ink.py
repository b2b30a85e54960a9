"""What a picture's ink tells without a model: whether there is any, how much is writing, and which way is up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from ovgenai.media.text_layer import PageBox

_LONGEST_SIDE = 1600
_CONTRAST = 60
"""The least difference between ink and the paper around it. What shows through from the other side has less."""
_LEAST_INK = 60
"""In pixels: about two letters of small print."""
_STRIPS = 4
"""Lines are looked for in strips, since a scan's lines slope and columns' lines do not meet."""
_STROKES_A_LETTER = 1.9
_CLEAR_STRIPES = 0.3
_CLEAR_RISE = 2.0


def ink_of(pixels: np.ndarray) -> np.ndarray:
    """Which pixels differ from the paper around them. The mask is at most `_LONGEST_SIDE` a side."""
    grey = Image.fromarray(pixels).convert("L")
    grey.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    small = grey.resize((max(grey.width // 8, 1), max(grey.height // 8, 1)), Image.Resampling.NEAREST)
    paper = small.filter(ImageFilter.MedianFilter(9)).resize(grey.size, Image.Resampling.NEAREST)
    return np.abs(np.asarray(grey, np.int16) - np.asarray(paper)) > _CONTRAST


def has_ink(pixels: np.ndarray) -> bool:
    """A scan's specks and the shadows at its edges do not count."""
    mask = ink_of(pixels)
    rows, columns = (side // 40 for side in mask.shape)
    inner = mask[rows : len(mask) - rows, columns : mask.shape[1] - columns]
    return bool(np.count_nonzero(inner[1:] & inner[:-1]) >= _LEAST_INK)


def letters_in(pixels: np.ndarray) -> int:
    """About how many letters a picture has, if it is mostly writing, whichever way that runs. Else 0."""
    if not pixels.size:
        return 0
    mask = ink_of(pixels)
    return max(_letters_in_lines(mask), _letters_in_lines(mask.T))


def _without_rules(mask: np.ndarray) -> np.ndarray:
    """The mask without rows and columns that are mostly ink."""
    return mask & (mask.mean(1, keepdims=True) < 0.7) & (mask.mean(0, keepdims=True) < 0.7)


class _Writing(NamedTuple):
    """A piece of a line of writing."""

    box: PageBox
    letters: float
    ink: int


def _writing(strokes: np.ndarray, strips: int) -> Iterator[_Writing]:
    edges = np.linspace(0, strokes.shape[1], strips + 1).astype(int).tolist()
    for left, right in pairwise(edges):
        strip = strokes[:, left:right]
        starts = (strip[:, 1:] & ~strip[:, :-1]).sum(1)
        is_line = starts > max(0.15 * starts.max(initial=0), 1)
        for top, bottom in np.flatnonzero(np.diff(is_line, prepend=False, append=False)).reshape(-1, 2).tolist():
            height = bottom - top
            inked = np.flatnonzero(strip[top:bottom].any(0))
            busiest = np.percentile(starts[top:bottom], 75)
            if 4 <= height <= 0.4 * (right - left) and busiest >= 4 and 0.9 <= busiest * height / len(inked) <= 12:
                box = PageBox(left + inked[0], top, left + inked[-1] + 1, bottom)
                yield _Writing(box, busiest / _STROKES_A_LETTER, int(np.count_nonzero(strip[top:bottom])))


def _letters_in_lines(mask: np.ndarray) -> int:
    strokes = _without_rules(mask)
    lines = list(_writing(strokes, min(_STRIPS, max(mask.shape[1] // 150, 1))))
    is_mostly_writing = sum(line.ink for line in lines) > 0.4 * np.count_nonzero(strokes)
    return round(sum(line.letters for line in lines)) if is_mostly_writing else 0


class Orientation(NamedTuple):
    quarters: int
    """By how many right angles a picture must be turned clockwise."""
    may_be_inverted: bool
    """Whether its letters do not show which way is up, as capitals, figures and Chinese do not."""


def orientation(pixels: np.ndarray) -> Orientation:
    """Lines blur into stripes, and small letters reach above their line more often than below it."""
    mask = _without_rules(ink_of(pixels))
    stripes = _stripes(mask)
    level = _rise(mask)
    turned = _rise(np.rot90(mask, -1))
    is_sideways = stripes < -_CLEAR_STRIPES or (stripes < 0 and abs(turned) > abs(level) + 1)
    rise = turned if is_sideways else level
    is_inverted = rise < (0 if is_sideways else -_CLEAR_RISE)
    return Orientation(is_sideways + 2 * is_inverted, abs(rise) <= _CLEAR_RISE)


def _stripes(mask: np.ndarray) -> float:
    """Positive if the blurred ink changes more from row to row than from column to column."""
    image = Image.fromarray(mask.astype(np.float32))
    ratios = []
    for factor in (3, 4, 6, 8, 12):
        blurred = np.asarray(image.reduce(factor))
        down, across = (np.square(np.diff(blurred, axis=axis)).sum() + 1e-6 for axis in (0, 1))
        ratios.append(np.log(down / across))
    return float(np.mean(ratios))


def _rise(mask: np.ndarray) -> float:
    """How clearly the lines have more ink just above their body than just below it, in standard errors."""
    votes = []
    for line in _writing(mask, min(2 * _STRIPS, max(mask.shape[1] // 150, 1))):
        profile = line.box.grown(0.3 * line.box.height).cut_from(mask).sum(1)
        body = np.flatnonzero(profile > 0.45 * np.percentile(profile, 85))
        reach = max(round(0.3 * (body[-1] - body[0])), 1)
        above = profile[max(body[0] - 1 - reach, 0) : max(body[0] - 1, 0)].sum()
        below = profile[body[-1] + 2 : body[-1] + 2 + reach].sum()
        votes.append((above - below) / (above + below + 0.01 * profile.sum()))
    return float(np.sum(votes) / np.sqrt(np.square(votes).sum() + 0.25))


def blank_rows(pixels: np.ndarray, count: int) -> list[int]:
    """Where to cut a picture into so many bands of about equal ink, each time through its emptiest row nearby."""
    profile = np.convolve(_without_rules(ink_of(pixels)).sum(1), np.ones(5), "same")
    totals = profile.cumsum()
    reach = max(len(profile) // (5 * count), 1)
    cuts = []
    for part in range(1, count):
        middle = int(np.searchsorted(totals, totals[-1] * part / count))
        start = max(middle - reach, 0)
        cuts.append(int((start + profile[start : middle + reach].argmin()) * len(pixels) / len(profile)))
    return sorted({cut for cut in cuts if 0 < cut < len(pixels)})


def on_white(pixels: np.ndarray) -> np.ndarray:
    """The picture with its paper made white, as a printed page has it."""
    paper = np.median(pixels[::4, ::4], (0, 1))
    return np.clip(pixels * (270 / paper), 0, 255).astype(np.uint8) if paper.min() > 100 else pixels
