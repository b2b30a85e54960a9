"""The native front end: graphs built straight from a checkpoint's tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import openvino as ov

from ovgenai.export.checkpoint import Checkpoint
from ovgenai.export.options import ExportOptions
from ovgenai.families.registry import Architecture
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.weights import TensorReader, Weights
from ovgenai.package.manifest import DECODER, EMBEDDINGS, TEXT_DECODER, VISION


class NativeFrontEnd:
    name = "native"

    def __init__(
        self,
        folder: Path,
        checkpoint: Checkpoint,
        tensors: TensorReader,
        options: ExportOptions,
        advance: Callable[[float], None],
    ) -> None:
        """`tensors` is `checkpoint` or a view of it. `advance` is told each further share of the work that is done."""
        self._architecture, self._options = Architecture.read(folder), options
        self._checkpoint, self._tensors = checkpoint, tensors
        self.family, self.decoder = self._architecture.name, self._architecture.text.facts
        total = self._checkpoint.values
        self._checkpoint.on_read = lambda values: advance(values / total)

    def graphs(self) -> Iterator[tuple[str, ov.Model]]:
        text, vision = self._architecture.text, self._architecture.vision
        if vision is None:
            yield TEXT_DECODER, text.decoder(self._weights(TEXT_DECODER), takes_ids=True)
        else:
            yield (
                VISION,
                fuse_preprocessing(vision.encoder(self._weights(VISION), text.hidden_size), vision.preprocessing),
            )
            yield EMBEDDINGS, self._embeddings()
            yield DECODER, text.decoder(self._weights(DECODER), takes_ids=False)
        self._checkpoint.check_all_read()

    def _weights(self, component: str) -> Weights:
        return Weights(self._tensors, self._options.format_of(component))

    def _embeddings(self) -> ov.Model:
        ids = parameter("input_ids", [-1, -1], "i64")
        rows = self._architecture.text.embed(self._weights(EMBEDDINGS), ids)
        return build_model("embeddings", {"inputs_embeds": rows}, [ids])
