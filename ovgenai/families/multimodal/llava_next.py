"""LLaVA-NeXT: an overview, then the picture padded to a grid of tiles, with a learned newline after each token row."""

import math
from dataclasses import replace

import openvino.opset15 as op

from ovgenai.families.multimodal.llava import Llava
from ovgenai.families.processing.plans import Plan, Rect, View, mark, mosaic, with_newlines
from ovgenai.graphs.ops import Node, f32, width
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_PINPOINTS = "image_grid_pinpoints"
_DEFAULT_PINPOINTS = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
_NEWLINE = mark(0)


class LlavaNext(Llava):
    processor_types = ("LlavaNextImageProcessor",)

    def __init__(self, config: Settings, processor: Settings) -> None:
        # The reference cuts tiles of `crop_size` whether or not it crops.
        super().__init__(config, replace(processor, values={**processor.values, "do_center_crop": True}))
        side = self._tower.side
        if self._resize not in (side, self._square):
            raise processor.error("size", f"is {self._resize}, but the vision tower takes {self._square}")
        if self._drops_first != self._tower.has_class_token:
            raise config.error("vision_feature_select_strategy", "must be 'default' for CLIP and 'full' for SigLIP")
        self._canvases = _read_canvases(config, side)
        if _read_canvases(processor, side) != self._canvases:
            raise processor.error(_PINPOINTS, "differs from that in config.json")

    def _with_marks(self, rows: Node, weights: Weights) -> Node:
        newline = weights.find("", "model", holding="image_newline").array("image_newline", width(rows))
        return op.concat([rows, f32(newline[None])], 0)

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        best, *others = sorted(self._canvases, key=lambda canvas: _loss(size, canvas))
        enlarges = max(size) <= self._tower.side and best != self._square
        if detail == "reference" or (detail == "native" and not enlarges):
            # In place of the best canvas, only one that shows more than the overview is worth its tokens.
            for canvas in [best, *(canvas for canvas in others if max(_fitted(size, canvas)) > self._tower.side)]:
                plan = self._tiled(size, canvas)
                if budget is None or plan.tokens <= budget:
                    return plan
        (overview,) = View(size, self._square).tiles(self._grid)
        return Plan((self._square,), (overview,), (*range(overview.tokens), _NEWLINE))

    def _tiled(self, size: Size, canvas: Size) -> Plan:
        (overview,) = View(size, self._square).tiles(self._grid)
        fitted = _fitted(size, canvas)
        tiles = View(size, fitted, frame=Rect.centred(fitted, canvas), tile=self._square).tiles(self._grid)
        table = mosaic(overview.tokens, Size(*(length // self._tower.side for length in canvas)), self._grid)
        rows, columns = table.shape
        if size.width / size.height > columns / rows:
            table = table[_unpadded(rows, size.height * (columns / size.width))]
        else:
            table = table[:, _unpadded(columns, size.width * (rows / size.height))]
        return Plan((fitted,), (overview, *tiles), (*range(overview.tokens), *with_newlines(table, _NEWLINE)))


def _read_canvases(settings: Settings, side: int) -> list[Size]:
    pairs = settings.get(_PINPOINTS, list, _DEFAULT_PINPOINTS)
    are_pairs = pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)
    if not are_pairs or not all(type(n) is int and n > 0 and n % side == 0 for pair in pairs for n in pair):
        raise settings.error(_PINPOINTS, f"is {pairs}, but must list heights and widths that are multiples of {side}")
    return [Size(*pair) for pair in pairs]


def _loss(size: Size, canvas: Size) -> tuple[int, int]:
    """The best canvas keeps most of the picture's pixels, and then is the smallest."""
    scale = min(canvas.height / size.height, canvas.width / size.width)
    return -min(math.prod(int(length * scale) for length in size), math.prod(size)), math.prod(canvas)


def _fitted(size: Size, canvas: Size) -> Size:
    down = canvas.height / size.height
    across = canvas.width / size.width
    if across < down:
        return Size(min(math.ceil(size.height * across), canvas.height), canvas.width)
    return Size(canvas.height, min(math.ceil(size.width * down), canvas.width))


def _unpadded(tokens: int, shown: float) -> slice:
    """The tokens along a side that show the picture. Whole tokens of padding go, as many from each end."""
    padding = (tokens - int(round(shown, 7))) // 2
    return slice(padding, tokens - padding)
