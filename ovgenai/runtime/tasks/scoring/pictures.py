"""The picture tower of an embedder such as CLIP, compiled."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.registry import read_spec
from ovgenai.families.scoring.clip import DualEncoder
from ovgenai.graphs.fusion import TILES
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import ImageSource, Picture
from ovgenai.media.pages import open_pages
from ovgenai.package.manifest import VISION, Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import ENCODER, Traits
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.multimodal.vision import Tiler
from ovgenai.runtime.request.cancellation import check_cancelled

_BATCH = 8
_DECODERS = 2
"""The threads that decode and resize the next pictures while the encoder runs."""
_MARGIN = 1.5
"""A JPEG is decoded at a fraction of its size, where that is still so many times what the tower takes."""


def one_picture(source: ImageSource, name: str) -> Picture:
    first, *others = open_pages(source, name)
    if others:
        raise InputError(f"{first.name} has {1 + len(others)} pages, and a vector is for one picture. Give each alone.")
    return first


class PictureModel:
    def __init__(self, package: Package, options: LoadOptions) -> None:
        spec = read_spec(package.folder) if VISION in package.components else None
        if not isinstance(spec, DualEncoder):
            raise InputError("This model embeds only text. For pictures, use CLIP or SigLIP.")
        self._spec = spec
        self._may_reduce = options.precision != "f32"
        self.compiler = compiler = Compiler(options, stages=0, traits=Traits.of(package))
        graph = package.read_graph(compiler.core, VISION)
        self._tiler = Tiler(spec.preprocessing, None, graph, compiler, options)
        self._encoder = InferRequestPool(compiler.compile(cut(graph, inputs=[TILES]), ENCODER), "vision encoder")

    def encode(
        self, pictures: Sequence[Picture], most_rows: int | None, cancel: threading.Event | None
    ) -> list[np.ndarray]:
        """A vector for each picture. Only a batch or two of them are decoded at a time."""
        size = (most_rows or _BATCH) if self._spec.has_one_size else 1
        vectors: list[np.ndarray] = []
        tiles = self._tiles(pictures, size)
        while batch := list(islice(tiles, size)):
            check_cancelled(cancel)
            rows = self._encoder.run({TILES: np.concatenate(batch)})
            check_finite(rows, self._encoder.stage)
            vectors += list(rows)
        return vectors

    def _tiles(self, pictures: Sequence[Picture], ahead: int) -> Iterator[np.ndarray]:
        waiting: deque[Future[np.ndarray]] = deque()
        with ThreadPoolExecutor(_DECODERS, "ovgenai-pictures") as threads:
            for picture in pictures:
                waiting.append(threads.submit(self._tile, picture))
                if len(waiting) > ahead:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _tile(self, picture: Picture) -> np.ndarray:
        try:
            plan = self._spec.plan(picture.size)
        except InputError as error:
            raise InputError(f"Cannot use {picture.name}: {error}") from error
        for smaller in picture.reductions() if self._may_reduce else ():
            is_large = (smaller.size >= _MARGIN * np.max(plan.sizes, 0)).all()
            if is_large and (same := self._spec.plan(smaller.size)).sizes == plan.sizes:
                picture = smaller
                plan = same
                break
        [tile] = self._tiler.tiles(picture.load()[None], plan, is_video=False)
        return tile
