"""Runs a vision encoder, one tile a call, through the encoder cache."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import openvino as ov

from ovgenai.families.processing.plans import Plan
from ovgenai.families.registry import Modalities
from ovgenai.graphs.fusion import TILES
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from ovgenai.runtime.byte_cache import ByteCache, content_key
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import ENCODER
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.multimodal.tiler import Tiler
from ovgenai.runtime.request.metrics import PerfMetrics


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """A picture that has been through the encoder. It goes wherever a picture does."""

    embeddings: np.ndarray
    """float32 `[tokens, hidden]`"""
    name: str
    size: Size
    plan: Plan
    fingerprint: str
    """Of the model and the adapters that encoded it."""
    extra_columns: np.ndarray | None = None
    """What the decoder takes beside the embeddings, such as DeepStack features."""

    @property
    def rows(self) -> np.ndarray:
        return self.embeddings if self.extra_columns is None else np.hstack([self.embeddings, self.extra_columns])


class VisionEncoder:
    def __init__(self, modalities: Modalities, graph: ov.Model, compiler: Compiler, options: LoadOptions) -> None:
        self.modalities, self._steps = modalities, modalities.pictures.preprocessing
        self.cache, self._tiler = ByteCache(options.encoder_cache), Tiler(modalities, graph, compiler, options)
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
        known = self.cache.get(whole_key := content_key(frames, f"{settings} {plan} {is_video}"))
        keys, tiles = [], None
        for place in range(len(plan.tiles)):
            rows = None if known is None else self.cache.get(key := known[place].tobytes())
            if rows is None:
                with metrics.timing("preprocessing"):
                    tiles = self._tiler.tiles(frames, plan, is_video=is_video) if tiles is None else tiles
                rows = self.cache.get(key := content_key(tiles[place], settings))
                if rows is None:
                    with metrics.timing("vision_encoding"):
                        self.cache.put(key, rows := self._encode_tile(tiles[place], adapters))
                    metrics.encoded_tiles += 1
            metrics.tiles += 1
            keys.append(np.frombuffer(key, np.uint8))
            yield rows
        self.cache.put(whole_key, np.stack(keys))

    def adapter_key(self, adapters: Mapping[str, np.ndarray]) -> str:
        return str([values.tolist() for name, values in adapters.items() if name in self._encoder.inputs])

    def _encode_tile(self, tile: np.ndarray, adapters: Mapping[str, np.ndarray]) -> np.ndarray:
        steps = self._steps
        inputs = {TILES: tile} if TILES in self._encoder.inputs else steps.encoder_inputs(HostOps(steps.kernel), tile)
        rows = self._encoder.run({**inputs, **adapters})
        check_finite(rows, self._encoder.stage)
        return rows
