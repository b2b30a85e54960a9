"""A backbone and its heads, compiled: what CLM and KEV share."""

from collections.abc import Sequence

import numpy as np

from ovgenai.families.scoring.heads import HIDDEN
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import BACKBONE, HEADS
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.tasks.scoring.encoder import Row, finite
from ovgenai.runtime.tasks.scoring.fallback import IDLE_SECONDS, GuardedEncoder
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

ASKING, OPTION = 0, 1


class HeadedModel:
    def __init__(self, package: Package, options: LoadOptions, idle_seconds: float = IDLE_SECONDS) -> None:
        self.encoder = GuardedEncoder(package, options, BACKBONE, idle_seconds, [HEADS])
        self.tokenizer, self.context = TextTokenizer(package.folder / "tokenizer.json"), package.decoder.context_length
        compiler = self.encoder.compiler
        graph = package.read_graph(compiler.core, manifest.HEADS)
        self._heads = InferRequestPool(compiler.compile(graph, HEADS), HEADS)
        self.width = self._heads.compiled.output(0).get_partial_shape()[2].get_length()

    def project(self, hidden: Sequence[np.ndarray]) -> np.ndarray:
        """`[2, rows, width]`: as `ASKING`, and as an `OPTION`."""
        return finite(self._heads.run({HIDDEN: np.vstack(hidden)}), HEADS)


def smoke_run(package: Package) -> None:
    model = HeadedModel(package, LoadOptions(precision="f32"))
    model.project(model.encoder.run(lambda encoder: encoder.encode([Row(np.arange(3), lambda rows: rows[-1])])))
