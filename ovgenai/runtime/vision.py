"""Runs a vision graph: pixels to tiles, then one encoder call for each tile."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import openvino as ov
from blake3 import blake3

from ovgenai.families.base import Plan, VisionFamily
from ovgenai.graphs.fusion import FRAMES, SIZES, TILES, fast_tiler
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from ovgenai.runtime.cache import ByteCache
from ovgenai.runtime.devices import ENCODER, TILER, Compiler
from ovgenai.runtime.metrics import PerfMetrics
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
        self.family, self._cache = family, ByteCache(options.encoder_cache)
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

    def encode(
        self, pixels: np.ndarray, plan: Plan, adapters: Mapping[str, np.ndarray], metrics: PerfMetrics
    ) -> Iterator[np.ndarray]:
        """The rows of each of the plan's tiles. A known picture is not even resized, and a known tile not encoded."""
        adapters = {name: values for name, values in adapters.items() if name in self._encoder.inputs}
        picture_key = _key(pixels, repr(plan), *adapters.values())
        known = self._cache.get(picture_key)
        keys, tiles = [], None
        for place, tile in enumerate(plan.tiles):
            rows = None if known is None else self._cache.get(key := known[place].tobytes())
            if rows is None:
                tiles = self.tiles(pixels[None], plan) if tiles is None else tiles
                rows = self._cache.get(key := _key(tiles[tile.index], "tile", *adapters.values()))
            metrics.tiles += 1
            metrics.cached_tiles += rows is not None
            if rows is None:
                assert tiles is not None
                with metrics.timing("vision_encoding"):
                    self._cache.put(key, rows := self._encode_tile(tiles[tile.index : tile.index + 1], adapters))
            keys.append(np.frombuffer(key, np.uint8))
            yield rows
        self._cache.put(picture_key, np.stack(keys))

    def _encode_tile(self, tile: np.ndarray, adapters: dict[str, np.ndarray]) -> np.ndarray:
        inputs = {TILES: tile} if self._tiler else self._steps.encoder_inputs(self._host, tile)
        rows = self._encoder.run(inputs | adapters)
        check_finite(rows, self._encoder.stage)
        return rows


def _key(pixels: np.ndarray, settings: str, *adapters: np.ndarray) -> bytes:
    """A hash of every pixel, the shape, and whatever else decides the result."""
    hasher = blake3(f"{pixels.shape} {settings} {[values.tolist() for values in adapters]}\n".encode())
    return hasher.update(np.ascontiguousarray(pixels).data.cast("B")).digest()
