"""The native front end: graphs built straight from a checkpoint's tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import openvino as ov

from ovgenai.errors import InputError
from ovgenai.export.checkpoint import Checkpoint
from ovgenai.export.front_end import Component
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.families.base import VisionFamily
from ovgenai.families.registry import Architecture, family_name, read_blueprint
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import TensorReader, Weights
from ovgenai.package.manifest import GENERATION
from ovgenai.settings import Settings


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
        self.architecture, self._options = read_blueprint(folder), options
        self._checkpoint, self._tensors = checkpoint, tensors
        self.family = family_name(Settings.read(folder / "config.json"))
        self.task, self.decoder = self.architecture.task, self.architecture.facts
        if self.task != GENERATION and (options.calibrate or options.stages > 1):
            raise InputError(f"calibrate and stages are for language models, not for {self.task}. Leave them out.")
        total = self._checkpoint.values
        self._checkpoint.on_read = lambda values: advance(values / total)

    def graphs(self, form: WeightFormat | None = None) -> Iterator[Component]:
        """`form` overrules the options."""
        for name in self.architecture.components:
            yield self.component(name, form or self._options.format_of(name))
        self._checkpoint.check_all_read(self.architecture.unused_tensors)

    def component(self, name: str, form: WeightFormat) -> Component:
        graph = self.architecture.graph(name, weights := Weights(self._tensors, form))
        return Component(name, graph, Report.of_rounding(form.kind, weights.errors))

    def encoder(self) -> ov.Model:
        """In f32, and from `pixel_values`."""
        assert self.vision is not None
        return self.vision.encoder(Weights(self._tensors, WeightFormat("f32")), self._language_model.text.hidden_size)

    @property
    def vision(self) -> VisionFamily | None:
        return self._language_model.vision

    @property
    def _language_model(self) -> Architecture:
        assert isinstance(self.architecture, Architecture)
        return self.architecture
