"""Image preprocessing: resizes and cuts frames into the encoder's uint8 tiles, in a graph or on the host."""

import logging
import math
from functools import cached_property, partial

import numpy as np
import openvino as ov

from ovgenai.families.processing.plans import Plan
from ovgenai.families.registry import Modalities
from ovgenai.graphs.fusion import FRAMES, SIZES, TILES, fast_tiler, video_resizer
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import TILER
from ovgenai.runtime.device.pool import InferRequestPool

_FUSED_PIXELS = 2_500_000
"""Pillow resizes larger pictures. It is as quick there, and the graph's f32 copy takes about 25 bytes a pixel."""
_MOST_GRAPH_PIXELS = 32_000_000
"""Of any step, and for the fast resize, which Pillow does not have."""
_log = logging.getLogger(__name__)


class Tiler:
    def __init__(self, modalities: Modalities, graph: ov.Model, compiler: Compiler, options: LoadOptions) -> None:
        self._steps, self._video_kernel = modalities.pictures.preprocessing, modalities.video.kernel
        self._compiler, self._is_fast = compiler, options.resize == "fast"
        self._pictures = None
        if options.preprocess == "fused":
            self._pictures = self._pool(fast_tiler(self._steps) if self._is_fast else cut(graph, outputs=[TILES]))

    def tiles(self, frames: np.ndarray, plan: Plan, *, is_video: bool) -> list[np.ndarray]:
        """`[frames of a frame group, height, width, 3]` for each of the plan's tiles."""
        sizes = [frames.shape[1:3], *plan.sizes, *(size for tile in plan.tiles for size in tile.sizes)]
        pool, pixels = self._pictures, len(frames) * max(map(math.prod, sizes))
        is_large = not self._is_fast and math.prod(frames.shape[1:3]) > _FUSED_PIXELS
        if pool and (is_large or pixels > _MOST_GRAPH_PIXELS):
            _log.info("Pillow resizes these %d pixels, for which the graph would take too much memory.", pixels)
            pool = None
        if is_video and self._video_kernel is not None:
            for size in np.array(plan.sizes, np.int64)[:, None]:
                host = HostOps(self._video_kernel, width_first=True)
                frames = self._videos.run({FRAMES: frames, SIZES: size}) if pool else host.resize(frames, size, 0)
            return [frames]
        if pool:
            return plan.cut(lambda table: pool.run({FRAMES: frames, SIZES: table}))
        return plan.cut(partial(self._steps.tiles, HostOps(self._steps.kernel), frames))

    @cached_property
    def _videos(self) -> InferRequestPool:
        return self._pool(video_resizer(None if self._is_fast else self._video_kernel))

    def _pool(self, graph: ov.Model) -> InferRequestPool:
        return InferRequestPool(self._compiler.compile(graph, TILER), "preprocessing")
