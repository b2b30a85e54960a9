"""An audio encoder, cut where its spectrogram ends: that part must run in f32, and the rest need not."""

from collections.abc import Mapping

import numpy as np
import openvino as ov

from ovgenai.graphs.spectra import FEATURES, SAMPLES
from ovgenai.graphs.surgery import cut
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.placement import TILER
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.request.metrics import PerfMetrics


class SpectrogramEncoder:
    def __init__(self, graph: ov.Model, compiler: Compiler, role: str) -> None:
        self.front_end = InferRequestPool(compiler.compile(cut(graph, outputs=[FEATURES]), TILER), "spectrogram")
        self.encoder = InferRequestPool(compiler.compile(cut(graph, inputs=[FEATURES]), role), "audio encoder")

    def encode(
        self, samples: np.ndarray, metrics: PerfMetrics, further: Mapping[str, np.ndarray] | None = None
    ) -> np.ndarray:
        with metrics.timing("features"):
            features = self.front_end.run({SAMPLES: samples[None]})
        with metrics.timing("audio_encoding"):
            rows = self.encoder.run({FEATURES: features, **(further or {})})
        check_finite(rows, self.encoder.stage)
        return rows
