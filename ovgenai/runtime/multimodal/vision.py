"""Resizes and cuts frames into tiles, and runs the vision encoder on them, one tile a call, through its cache."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import openvino as ov
from PIL.Image import Resampling

from ovgenai.families.processing.plans import Plan
from ovgenai.families.registry import Modalities
from ovgenai.graphs.fusion import FRAMES, SIZES, TILES, Preprocessing, fast_tiler, video_resizer
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from ovgenai.runtime.byte_cache import ByteCache, content_key
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import ENCODER, TILER
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.request.metrics import PerfMetrics

_FUSED_PIXELS = 2_500_000
"""Pillow resizes larger pictures. It is as quick there, and the graph's f32 copy takes about 25 bytes a pixel."""
_MOST_GRAPH_PIXELS = 32_000_000
"""The most pixels in any step of the graph, and for the fast resize, which Pillow does not have."""
_log = logging.getLogger(__name__)


class Tiler:
    def __init__(
        self,
        steps: Preprocessing,
        video_kernel: Resampling | None,
        graph: ov.Model,
        compiler: Compiler,
        options: LoadOptions,
    ) -> None:
        self._steps = steps
        self._video_kernel = video_kernel
        self._compiler = compiler
        self._is_fast = options.resize == "fast"
        self._pictures = None
        if options.preprocess == "fused":
            self._pictures = self._pool(fast_tiler(self._steps) if self._is_fast else cut(graph, outputs=[TILES]))

    def tiles(self, frames: np.ndarray, plan: Plan, *, is_video: bool) -> list[np.ndarray]:
        """`[frames of a frame group, height, width, 3]` for each of the plan's tiles."""
        sizes = [frames.shape[1:3], *plan.sizes, *(size for tile in plan.tiles for size in tile.sizes)]
        pool = self._pictures
        pixels = len(frames) * max(map(math.prod, sizes))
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


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """A picture that has been through the encoder. It goes wherever a picture does."""

    embeddings: np.ndarray
    """float32 `[tokens, hidden]`"""
    name: str
    size: Size
    plan: Plan
    fingerprint: str
    """The fingerprint of the model and the adapters that encoded the image."""
    extra_columns: np.ndarray | None = None
    """What the decoder takes beside the embeddings, such as DeepStack features."""

    @property
    def rows(self) -> np.ndarray:
        return self.embeddings if self.extra_columns is None else np.hstack([self.embeddings, self.extra_columns])


class VisionEncoder:
    def __init__(self, modalities: Modalities, graph: ov.Model, compiler: Compiler, options: LoadOptions) -> None:
        self.modalities = modalities
        self._steps = modalities.pictures.preprocessing
        self.cache = ByteCache(options.encoder_cache)
        self._tiler = Tiler(self._steps, modalities.video.kernel, graph, compiler, options)
        encoder = cut(graph, inputs=[TILES] if options.preprocess == "fused" else self._steps.encoder_input_names)
        self._encoder = InferRequestPool(compiler.compile(encoder, ENCODER), "vision encoder")

    def encode(
        self,
        frames: np.ndarray,
        plan: Plan,
        adapters: Mapping[str, np.ndarray],
        metrics: PerfMetrics,
        *,
        is_video: bool = False,
    ) -> Iterator[np.ndarray]:
        """The rows of each tile of a picture or frame group. The cache has rows by tile, and tiles by picture."""
        settings = self.adapter_key(adapters)
        whole_key = content_key(frames, f"{settings} {plan} {is_video}")
        known = self.cache.get(whole_key)
        cache_keys = []
        tiles = None
        for place in range(len(plan.tiles)):
            embeddings = None
            if known is not None:
                key = known[place].tobytes()
                embeddings = self.cache.get(key)
            if embeddings is None:
                with metrics.timing("preprocessing"):
                    tiles = self._tiler.tiles(frames, plan, is_video=is_video) if tiles is None else tiles
                key = content_key(tiles[place], settings)
                embeddings = self.cache.get(key)
                if embeddings is None:
                    with metrics.timing("vision_encoding"):
                        embeddings = self._encode_tile(tiles[place], adapters)
                        self.cache.put(key, embeddings)
                    metrics.encoded_tiles += 1
            metrics.tiles += 1
            cache_keys.append(np.frombuffer(key, np.uint8))
            yield embeddings
        self.cache.put(whole_key, np.stack(cache_keys))

    def adapter_key(self, adapters: Mapping[str, np.ndarray]) -> str:
        return str([values.tolist() for name, values in adapters.items() if name in self._encoder.inputs])

    def _encode_tile(self, tile: np.ndarray, adapters: Mapping[str, np.ndarray]) -> np.ndarray:
        steps = self._steps
        inputs = {TILES: tile} if TILES in self._encoder.inputs else steps.encoder_inputs(HostOps(steps.kernel), tile)
        embeddings = self._encoder.run({**inputs, **adapters})
        check_finite(embeddings, self._encoder.stage)
        return embeddings
