"""ovgenai's preprocessing alone, from decoded pixels or a file to tiles."""

import statistics
import timeit
from pathlib import Path

import numpy as np

from benchmarks.contenders import Figures, serve
from ovgenai import GenerationConfig
from ovgenai.families.registry import read_modalities
from ovgenai.media.images import Size
from ovgenai.package import manifest
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.multimodal.attachments import attach_images
from ovgenai.runtime.multimodal.budget import plan_media
from ovgenai.runtime.multimodal.vision import Tiler


class Preprocessing:
    def __init__(self, folder: str, preprocess: str) -> None:
        options = LoadOptions(preprocess=preprocess)
        compiler, self._modalities = Compiler(options), read_modalities(Path(folder))
        graph = manifest.Package.open(Path(folder)).read_graph(compiler.core, manifest.VISION)
        self._tiler = Tiler(self._modalities.pictures.preprocessing, None, graph, compiler, options)

    def tile(self, height: int, width: int, calls: int) -> Figures:
        frames = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8)
        plan = self._modalities.pictures.plan(Size(height, width), "native")
        times = timeit.repeat(lambda: self._tiler.tiles(frames, plan, is_video=False), number=1, repeat=calls)
        return {"seconds": statistics.median(times), "tiles": len(plan.tiles)}

    def tile_file(self, path: str, detail: str) -> Figures:
        [item] = plan_media(self._modalities, attach_images(path, GenerationConfig(detail=detail)), None)
        return {"tiles": len(self._tiler.tiles(next(item.frames())[None], item.plan, is_video=False))}


if __name__ == "__main__":
    serve(Preprocessing)
