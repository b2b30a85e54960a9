"""The native front end: graphs built straight from a checkpoint's tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import openvino as ov

from ovgenai.export.checkpoint import Checkpoint
from ovgenai.export.front_end import Component
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.families.registry import Architecture
from ovgenai.graphs.columns import PLAIN
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.quantize import WeightFormat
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
        self.architecture, self._options = Architecture.read(folder), options
        self._checkpoint, self._tensors = checkpoint, tensors
        self.family, self.decoder = self.architecture.name, self.architecture.text.facts
        total = self._checkpoint.values
        self._checkpoint.on_read = lambda values: advance(values / total)

    def graphs(self, form: WeightFormat | None = None) -> Iterator[Component]:
        """`form` overrules the options."""
        vision = self.architecture.vision
        for name in (VISION, EMBEDDINGS, DECODER) if vision else (TEXT_DECODER,):
            yield self.component(name, form or self._options.format_of(name))
        self._checkpoint.check_all_read(vision.unused_tensors if vision else "")

    def component(self, name: str, form: WeightFormat) -> Component:
        text, vision, weights = self.architecture.text, self.architecture.vision, Weights(self._tensors, form)
        if vision and name == VISION:
            graph = fuse_preprocessing(vision.encoder(weights, text.hidden_size), vision.preprocessing)
        elif name == EMBEDDINGS:
            ids = parameter("input_ids", [-1, -1], "i64")
            graph = build_model("embeddings", {"inputs_embeds": text.embed(weights, ids)}, [ids])
        else:
            graph = text.decoder(weights, takes_ids=name == TEXT_DECODER, columns=vision.columns if vision else PLAIN)
        return Component(name, graph, Report.of_rounding(form.kind, weights.errors))

    def encoder(self) -> ov.Model:
        """In f32, and from `pixel_values`."""
        text, vision = self.architecture.text, self.architecture.vision
        assert vision is not None
        return vision.encoder(Weights(self._tensors, WeightFormat("f32")), text.hidden_size)
