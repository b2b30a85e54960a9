"""An embedder that is a decoder without its output head, such as Qwen3-Embedding or EmbeddingGemma."""

from pathlib import Path

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.base import ModelSpec, TextFamily
from ovgenai.families.scoring.pooling import Pooling, projected
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import BACKBONE, EMBEDDING
from ovgenai.settings import Settings


class DecoderEmbedder(ModelSpec):
    task = EMBEDDING
    components = (BACKBONE,)

    def __init__(self, folder: Path, text: TextFamily) -> None:
        self._folder = folder
        self._text = text
        self.decoder_config = text.decoder_config
        self.unused_tensors = text.unused_tensors
        modes = Pooling.read(folder).modes
        if text.is_two_way:
            return
        config = Settings.read(folder / "config.json")
        config.choice("is_causal", True)
        if "AutoModel" in config.section("auto_map"):
            raise config.error("auto_map", "gives this embedder code of its own, which ovgenai does not know")
        if "cls_token" in modes:
            raise ModelError(f"{folder} pools by the first token, but a causal model gives all texts the same one.")

    def graph(self, component: str, weights: Weights) -> ov.Model:
        return self._text.backbone(weights, lambda x: projected(x, self._folder, weights))
