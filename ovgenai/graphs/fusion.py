"""The pass that puts a model's image preprocessing in front of its finished encoder graph.

    frames, sizes -> resize, tile -> `tiles` -> normalise, patch layout -> `pixel_values` -> encoder

`tiles` (uint8) and the encoder's own inputs keep their names, so that the runtime can cut the saved graph there.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import openvino as ov
from PIL.Image import Resampling

from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.pixels import Frames, GraphOps, PixelOps
from ovgenai.graphs.resample import KERNELS
from ovgenai.graphs.surgery import prepend
from ovgenai.settings import Settings

FRAMES = "frames"
SIZES = "sizes"
TILES = "tiles"
PIXEL_VALUES = "pixel_values"


class Preprocessing(ABC):
    """What a checkpoint's image processor does to pixels."""

    encoder_input_names: tuple[str, ...] = (PIXEL_VALUES,)
    tile_type = "u8"
    """The tiles' element type. It is "f32", still in levels of 255, where the reference resizes again without rounding.
    """

    def __init__(self, processor: Settings) -> None:
        self.kernel = Resampling(processor.choice("resample", *map(int, KERNELS)))
        scale = processor.get("rescale_factor", float, 1 / 255) if processor.get("do_rescale", bool, True) else 1.0
        mean = np.zeros(3)
        deviation = np.ones(3)
        if processor.get("do_normalize", bool, True):
            mean, deviation = (per_channel(processor, key) for key in ("image_mean", "image_std"))
        self.scale = np.float32(scale / deviation)
        self.shift = np.float32(-mean / deviation)

    @abstractmethod
    def tiles(self, ops: PixelOps, frames: Frames, sizes: Any) -> Frames:
        """The uint8 pictures that the encoder sees."""

    def encoder_inputs(self, ops: PixelOps, tiles: Frames) -> dict[str, Any]:
        return {PIXEL_VALUES: ops.normalise(tiles, np.asarray(self.scale), np.asarray(self.shift))}


def per_channel(processor: Settings, key: str) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(processor.values[key], np.float64), 3)
    except (ValueError, TypeError):
        raise processor.error(key, "must be one number or three") from None


def fuse_preprocessing(encoder: ov.Model, preprocessing: Preprocessing) -> ov.Model:
    ops = GraphOps(preprocessing.kernel)
    tiles = parameter(TILES, [-1, -1, -1, 3], preprocessing.tile_type)
    from_tiles = prepend(encoder.clone(), preprocessing.encoder_inputs(ops, tiles))
    return prepend(from_tiles, {TILES: preprocessing.tiles(ops, *_raw_inputs())})


def fast_tiler(preprocessing: Preprocessing) -> ov.Model:
    """A stand-in for the fused graph's part before `tiles`, with a plain cubic in place of the model's filter."""
    inputs = _raw_inputs()
    return build_model("tiler", {TILES: preprocessing.tiles(GraphOps(None), *inputs)}, inputs)


def video_resizer(kernel: Resampling | None) -> ov.Model:
    """A graph for one resize as the reference's video processors do it.

    They use torchvision, where pictures go through Pillow.
    """
    frames, sizes = _raw_inputs()
    return build_model("resizer", {TILES: GraphOps(kernel, width_first=True).resize(frames, sizes, 0)}, [frames, sizes])


def _raw_inputs() -> list[ov.Node]:
    return [parameter(FRAMES, [-1, -1, -1, 3], "u8"), parameter(SIZES, [-1, 2], "i64")]
