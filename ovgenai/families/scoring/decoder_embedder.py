"""An embedder that is a decoder without its output head, such as Qwen3-Embedding."""

from pathlib import Path

import openvino as ov

from ovgenai.families.base import ModelSpec, TextFamily
from ovgenai.families.scoring.pooling import Pooling
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import BACKBONE, EMBEDDING


class DecoderEmbedder(ModelSpec):
    task = EMBEDDING
    components = (BACKBONE,)

    def __init__(self, folder: Path, text: TextFamily) -> None:
        self._text = text
        self.decoder_config = text.decoder_config
        self.unused_tensors = text.unused_tensors
        Pooling.read(folder)  # what it refuses should stop the export

    def graph(self, component: str, weights: Weights) -> ov.Model:
        return self._text.backbone(weights)
