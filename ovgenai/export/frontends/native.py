"""The native front end: graphs built straight from a checkpoint's tensors."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.export.checkpoints.loras import read_lora
from ovgenai.export.frontends.base import Component
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.families.base import ModelSpec, VisionFamily
from ovgenai.families.registry import LanguageModelSpec, family_name, read_spec
from ovgenai.graphs.lora import pack
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import TensorReader, Weights
from ovgenai.package.manifest import GENERATION, lora_component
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
        self.spec = read_spec(folder)
        self._options = options
        self._checkpoint = checkpoint
        self._tensors = tensors
        self._config = Settings.read(folder / "config.json")
        self.family = family_name(self._config)
        self.task = self.spec.task
        self.decoder = self.spec.decoder_config
        check_options(self.spec, options)
        self._modes = self.spec.modes
        total = self._checkpoint.values
        self._checkpoint.on_read = lambda values: advance(values / total)

    def graphs(self, form: WeightFormat | None = None) -> Iterator[Component]:
        """Yields the components. `form` overrules the options."""
        for name in self.spec.components:
            yield self.component(name, form or self._options.format_of(name))
        is_exact = (form.kind if form else self._options.weights) == "f32"
        for mode in self._modes:
            if lora := read_lora(mode, self._checkpoint, self._config):
                graph = pack(lora, np.float32 if is_exact else np.float16)
                yield Component(lora_component(mode), graph, Report("f32" if is_exact else "f16"))
        self._checkpoint.check_all_read(self.spec.unused_tensors)

    def component(self, name: str, form: WeightFormat) -> Component:
        weights = Weights(self._tensors, form)
        graph = self.spec.graph(name, weights)
        return Component(name, graph, Report.of_rounding(form.kind, weights.errors))

    def encoder(self) -> ov.Model:
        """The vision encoder in f32, with `pixel_values` as its input."""
        assert self.vision is not None
        return self.vision.encoder(Weights(self._tensors, WeightFormat("f32")), self._language_model.text.hidden_size)

    @property
    def vision(self) -> VisionFamily | None:
        return self._language_model.vision

    @property
    def _language_model(self) -> LanguageModelSpec:
        assert isinstance(self.spec, LanguageModelSpec)
        return self.spec


def check_options(spec: ModelSpec, options: ExportOptions) -> None:
    """Refuses the options that do not apply to a model."""
    if spec.task != GENERATION and (options.calibrate or options.stages > 1):
        raise InputError(f"calibrate and stages are for language models, not for {spec.task}. Leave them out.")
    if spec.modes and options.calibrate:
        raise InputError("calibrate rescales weights, so the model's own LoRAs would not fit. Leave it out.")
