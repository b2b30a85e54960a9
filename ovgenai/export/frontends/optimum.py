"""The optimum front end: optimum-intel traces the model, and NNCF compresses it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import openvino as ov

from ovgenai.errors import Error, InputError, ModelError, last_line
from ovgenai.export.checkpoints.quantised import read_quantisation
from ovgenai.export.frontends import tracing
from ovgenai.export.frontends.base import Component
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.export.worker import run_worker
from ovgenai.families.optimum import TOWERS, TracedModel, is_decoder_only
from ovgenai.families.registry import NATIVE, VISION_FAMILIES
from ovgenai.package.manifest import GENERATION, graph_path
from ovgenai.package.tensors import UNQUANTISED
from ovgenai.settings import Settings

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class OptimumFrontEnd:
    name = "optimum"
    task = GENERATION

    def __init__(self, folder: Path, options: ExportOptions, advance: Callable[[float], None]) -> None:
        """`advance` is told each further share of the work that is done."""
        self._folder = folder
        self._options = options
        self._advance = advance
        self._model = TracedModel(folder)
        self.family = self._model.family
        self.decoder = self._model.decoder_config

    def graphs(self) -> Iterator[Component]:
        # Windows cannot delete a file that a graph still maps, as one may after an error.
        with TemporaryDirectory(prefix="ovgenai-", ignore_cleanup_errors=True) as scratch:
            traced = Path(scratch)
            core = ov.Core()
            self._trace(traced)
            self._advance(0.7)
            for name in self._model.parts:
                report = Report(self._options.format_of(name).kind)
                yield Component(
                    name, self._model.graph(name, lambda part: core.read_model(graph_path(traced, part))), report
                )
                self._advance(0.2 / len(self._model.parts))

    def _trace(self, target: Path) -> None:
        formats = {
            part: asdict(self._options.format_of(component))
            for component, parts in self._model.parts.items()
            for part in parts
        }
        status, log = run_worker(tracing.__name__, self._folder, target, json.dumps(formats), variables=_OFFLINE)
        refusal = target / tracing.REFUSAL
        if refusal.exists():
            raise ModelError(refusal.read_text(encoding="utf-8"))
        if status:
            raise Error(
                f"optimum-intel stopped with the status {status} on {self._folder} ({last_line(RuntimeError(log))}). "
                f"Check the free memory, the space in {target.parent}, and the install: {tracing.INSTALL}"
            )


def check_traceable(config: Settings, options: ExportOptions, *, is_gguf: bool = False) -> None:
    """Refuses whatever can be refused without importing torch."""
    if options.calibrate:
        raise InputError(f"calibrate needs the native front end, which builds {NATIVE}. Export without it.")
    if is_gguf or read_quantisation(config):
        raise InputError(f"A quantised checkpoint needs the native front end, which builds {NATIVE}. {UNQUANTISED}")
    family = config.get("model_type", str)
    if family not in TOWERS and not is_decoder_only(config):
        raise config.error(
            "model_type",
            f"is {family!r}, a multimodal or encoder-decoder model that the optimum front end cannot make runnable. "
            f"Use a text decoder, or one of the vision families {', '.join(VISION_FAMILIES)}",
        )
    if options.stages > 1:
        raise InputError(f"stages is {options.stages}, but only the native front end splits a decoder. Leave it out.")
    if not (find_spec("optimum") and find_spec("optimum.intel") and find_spec("nncf")):
        raise config.error(
            "model_type",
            f"is {family!r}, and the optimum front end is not installed. The native families are "
            f"{NATIVE}. For others, and for --frontend optimum, "
            f"run `{tracing.INSTALL}`",
        )
