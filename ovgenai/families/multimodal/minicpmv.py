"""MiniCPM-V 2.5 and 2.6: an overview and slices, all of about the same area and none squeezed into a square."""

import math
from dataclasses import replace
from itertools import groupby

import openvino as ov

from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.minicpmv_encoder import SiglipResampler
from ovgenai.families.processing.plans import Layout, Plan, View, ViewPreprocessing
from ovgenai.families.processing.video import VideoFormat
from ovgenai.graphs.fusion import per_channel
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings

_DECODERS = {"2.5": ("llama", "<|eot_id|>"), "2.6": ("qwen2", "<|endoftext|>")}
"""The decoder of each version, and a token at which the makers' code stops though generation_config.json lacks it."""
_MARKERS = {
    "im_start": "<image>",
    "im_end": "</image>",
    "slice_start": "<slice>",
    "slice_end": "</slice>",
    "im_id_start": "<image_id>",
    "im_id_end": "</image_id>",
}


class MiniCPMV(VisionFamily):
    placeholder = "(<image>./</image>)"
    template_takes_parts = False

    def __init__(self, config: Settings, processor: Settings) -> None:
        if "version" not in config:
            raise config.error("version", "is missing; ovgenai implements only MiniCPM-V 2.5 and 2.6")
        version = replace(config, values={"version": str(config.values["version"])}).choice("version", *_DECODERS)
        decoder, end = _DECODERS[version]
        self.text_config = replace(config, values={**config.values, "model_type": decoder})
        self.stop_tokens = (end,)
        self._is_older = version == "2.5"
        config.choice("scale_emb", 1)
        self._encoder = encoder = SiglipResampler(config, as_one_row=self._is_older)
        self.preprocessing = _preprocessing(processor)
        self._side = processor.count("scale_resolution", 448)
        self._most = processor.count("max_slice_nums", 9)
        self._has_ids = not self._is_older and processor.get("use_image_id", bool, False)
        required = _MARKERS | {"slice_mode": True, "patch_size": encoder.patch, "image_feature_size": encoder.queries}
        for key, value in required.items():
            processor.choice(key, value)

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        return self._encoder.build(weights, hidden_size)

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        most = {"low": 1, "native": math.floor(self._squares(size) + 0.5)}.get(detail, self._most)
        if budget is not None:
            most = min(most, budget // self._encoder.queries - 1)
        grid = self._grid(size, self._most)
        if math.prod(grid) > most:
            grid = self._grid(size, most)
        views = [View(size, self._fitted(*size))]
        if grid != (1, 1):
            tile = self._fitted(*(_multiple(length, count) // count for length, count in zip(size, grid, strict=True)))
            views.append(View(size, Size(tile.height * grid.height, tile.width * grid.width), tile=tile))
        tiles = (tile for view in views for tile in view.tiles(Size(1, self._encoder.queries), is_pooled=True))
        return Plan(tuple(view.size for view in views), tuple(tiles))

    def _squares(self, size: Size) -> float:
        return size.height * size.width / self._side**2

    def _grid(self, size: Size, most: int) -> Size:
        """The grid nearest to the picture's shape, among those with about as many slices as its area fills."""
        wanted = min(math.ceil(self._squares(size)), most)
        if wanted <= 1:
            return Size(1, 1)
        counts = range(max(2, wanted - 1), min(wanted + 1, most) + 1)
        grids = [Size(n // columns, columns) for n in counts for columns in range(1, n + 1) if n % columns == 0]
        aspect = math.log(size.width / size.height)
        return min(grids, key=lambda grid: abs(aspect - math.log(grid.width / grid.height)))

    def _fitted(self, height: int, width: int) -> Size:
        """The same shape with a tile's area, in whole patches."""
        aspect = width / height
        patch = self._encoder.patch
        height = int(self._side / math.sqrt(aspect))
        return Size(_multiple(height, patch), _multiple(int(height * aspect), patch))

    def layout(self, plan: Plan) -> Layout:
        overview, *slices = plan.tiles
        start, end = ("<image>", "</image>") if self._is_older else ("<slice>", "</slice>")
        rows = groupby(slices, lambda tile: tile.box[1])
        parts = _lines([[part for tile in row for part in (start, tile, end)] for _, row in rows])
        if parts and self._is_older:
            parts = ["<slice>", *parts, "</slice>"]
        return ["<image>", overview, "</image>", *parts]

    def label(self, number: int) -> str:
        return f"<image_id>{number}</image_id>" if self._has_ids else ""

    def video_format(self, processor: Settings) -> VideoFormat:
        return _Overviews(self)


class _Overviews(VideoFormat):
    """Each frame is an overview on a line of its own, without an id."""

    max_frames = 64

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        return self._family.plan(size, "low")

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        return _lines([self._family.layout(plan)] * len(groups))


def _preprocessing(processor: Settings) -> ViewPreprocessing:
    """The processor has its own names for the mean and the deviation, and no other setting for pixels."""
    processor = processor.with_defaults({"norm_mean": 0.5, "norm_std": 0.5})
    values = {f"image_{name}": per_channel(processor, f"norm_{name}") for name in ("mean", "std")}
    return ViewPreprocessing(replace(processor, values=values | {"resample": 3}))


def _multiple(length: int, unit: int) -> int:
    return max(round(length / unit), 1) * unit


def _lines(lines: list[Layout]) -> Layout:
    parts: Layout = [part for line in lines for part in ("\n", *line)]
    return parts[1:]
