"""Runs a vision graph: pixels to tiles, then one encoder call for each tile."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import openvino as ov

from ovgenai.families.base import Plan, VisionFamily
from ovgenai.graphs.fusion import FRAMES, SIZES, TILES, fast_tiler
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from ovgenai.runtime.devices import ENCODER, TILER, Compiler
from ovgenai.runtime.options import LoadOptions
from ovgenai.runtime.pool import RequestPool, check_finite

_FUSED_PIXELS = 32_000_000
"""Pillow resizes larger pictures: the graph's f32 copy takes about 25 bytes a pixel."""


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """A picture that has been through the encoder. It goes wherever a picture does."""

    embeddings: np.ndarray
    """float32 `[tokens, hidden]`"""
    size: Size
    plan: Plan
    fingerprint: str
    """Of the model that encoded it."""


class VisionEncoder:
    def __init__(self, family: VisionFamily, graph: ov.Model, compiler: Compiler, options: LoadOptions) -> None:
        self._steps = steps = family.preprocessing
        self._host = HostOps(steps.kernel)
        self._tiler = None
        if options.preprocess == "fused":
            tiler = fast_tiler(steps) if options.resize == "fast" else cut(graph, outputs=[TILES])
            self._tiler = RequestPool(compiler.compile(tiler, TILER), "preprocessing")
        encoder = cut(graph, inputs=[TILES] if self._tiler else steps.encoder_input_names)
        self._encoder = RequestPool(compiler.compile(encoder, ENCODER), "vision encoder")

    def tiles(self, frames: np.ndarray, plan: Plan) -> np.ndarray:
        """uint8 `[N, H, W, 3]` at their own size, to the uint8 tiles that `plan` indexes."""
        sizes = np.array(plan.sizes, np.int64)
        if self._tiler is None or frames[..., 0].size > _FUSED_PIXELS:
            return self._steps.tiles(self._host, frames, sizes)
        return self._tiler.run({FRAMES: frames, SIZES: sizes})

    def encode(self, pixels: np.ndarray, plan: Plan) -> Iterator[np.ndarray]:
        """The rows of each of the plan's tiles."""
        tiles = self.tiles(pixels[None], plan)
        for tile in plan.tiles:
            yield self._encode_tile(tiles[tile.index : tile.index + 1])

    def _encode_tile(self, tile: np.ndarray) -> np.ndarray:
        rows = self._encoder.run({TILES: tile} if self._tiler else self._steps.encoder_inputs(self._host, tile))
        check_finite(rows, self._encoder.stage)
        return rows
