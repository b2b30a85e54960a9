"""How families write a box in an answer."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from ovgenai.families.processing.plans import Plan

Found: TypeAlias = Iterator[tuple[str, list[float]]]
"""Each box's label, and its left, top, right and bottom."""

_QWEN_TAGS = re.compile(
    r"(?:<\|object_ref_start\|>([^<]*)<\|object_ref_end\|>\s*)?<\|box_start\|>" + r"\((\d+), ?(\d+)\)[, ]*" * 2
)
_DOCTAGS = re.compile(r"<(\w+)>" + r"<loc_(\d+)>" * 4)


def _tagged(pattern: re.Pattern[str], text: str) -> Found:
    label = ""
    for match in pattern.finditer(text):
        label = match[1] or label  # one reference may have several boxes
        yield label, [float(number) for number in match.groups()[1:]]


def _qwen(text: str) -> Found:
    yield from _tagged(_QWEN_TAGS, text)
    for source in re.findall(r"\{[^{}]*\}", text):
        with suppress(ValueError, KeyError, TypeError, OverflowError):
            value = json.loads(source)
            left, top, right, bottom = map(float, value["bbox_2d"])
            yield str(value.get("label", value.get("text_content", ""))), [left, top, right, bottom]


@dataclass(frozen=True)
class BoxFormat:
    find: Callable[[str], Found]
    grid: int | None
    """The number at the picture's far edge. None where the numbers are pixels of the resized picture."""

    def shares(self, text: str, plan: Plan) -> Found:
        """The boxes in a text, with their sides as shares of the picture from 0 to 1."""
        height, width = (self.grid, self.grid) if self.grid else plan.sizes[-1]
        for label, box in self.find(text):
            yield label, [min(1.0, max(0.0, side / size)) for side, size in zip(box, (width, height) * 2, strict=True)]


QWEN_GRID = BoxFormat(_qwen, 1000)
QWEN_PIXELS = BoxFormat(_qwen, None)
DOCTAGS = BoxFormat(lambda text: _tagged(_DOCTAGS, text), 500)
