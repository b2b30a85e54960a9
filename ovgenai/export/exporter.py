"""Makes a package: convert, fuse, compress, verify, and only then put it in place."""

import json
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import openvino as ov
from tqdm import tqdm

from ovgenai._version import __version__
from ovgenai.errors import InputError, last_line
from ovgenai.export.calibration.calibrator import Calibrator, Prompter
from ovgenai.export.calibration.data import CalibrationData
from ovgenai.export.checkpoints.checkpoint import Checkpoint, Tensors, write_checkpoint
from ovgenai.export.checkpoints.fine_tune import Parts
from ovgenai.export.checkpoints.gguf.folder import INDEX as GGUF_INDEX
from ovgenai.export.checkpoints.loras import MergedCheckpoint
from ovgenai.export.checkpoints.quantised import read_quantisation
from ovgenai.export.checkpoints.source import Source
from ovgenai.export.forecast import check_complete
from ovgenai.export.frontends.base import Component, FrontEnd
from ovgenai.export.frontends.native import NativeFrontEnd
from ovgenai.export.frontends.optimum import OptimumFrontEnd, check_traceable
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.export.tokenizer import converting_tokenizer, copying_tokenizer
from ovgenai.families.registry import FAMILIES
from ovgenai.families.scoring.pooling import POOLING_CONFIG, POOLING_FILES, flat_name
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.surgery import number_nodes, split_decoder
from ovgenai.package.manifest import DECODER, GRAPH_REVISION, TEXT_DECODER, Package, graph_path, write_manifest
from ovgenai.package.peft import PeftAdapter
from ovgenai.package.staging import staged
from ovgenai.settings import Settings

_COPIED = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.json",
    "chat_template.jinja",
    *POOLING_FILES,
    POOLING_CONFIG,
)
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def export(
    source: Source,
    target: Path,
    options: ExportOptions,
    data: CalibrationData | None,
    smoke_run: Callable[[Package], None],
    prompter: Prompter,
    progress: bool,
) -> None:
    """Exports a checkpoint to a package. `source` is in the Hugging Face layout; see `as_checkpoint`."""
    parts = Parts.find(source, options)
    read_quantisation(Settings.read(parts.weights.folder / "config.json"))  # an unknown kind is the first thing to say
    with parts.gathered() as files:
        config = Settings.read(files / "config.json")
        check_complete(files, config)
        front = _front_end(parts, files, config, options, lambda share: bar.update(min(share / passes, 1 - bar.n)))
        calibrator = Calibrator(front, options, data, prompter) if data and isinstance(front, NativeFrontEnd) else None
        description = _description(source, parts, front, options, data)
        passes = 3 if calibrator else 1
        bar = tqdm(desc="Exporting", total=1, bar_format=_BAR, mininterval=0.5, disable=not progress)
        with bar, staged(target, source.record) as folder:
            for name in _COPIED:
                if (files / name).exists():
                    shutil.copyfile(files / name, folder / flat_name(name))
            kept = front.spec.tokenizer_files if isinstance(front, NativeFrontEnd) else ()
            with copying_tokenizer(kept, files, folder) if kept else converting_tokenizer(files, folder):
                if calibrator:
                    exact = folder.with_name("f32")
                    exact.mkdir()  # it goes with the staging folder
                    components, _ = _save_graphs(calibrator.front.graphs(WeightFormat("f32")), exact, 1)
                else:
                    components, reports = _save_graphs(front.graphs(), folder, options.stages)
                bar.set_postfix_str("tokenizer")
            if calibrator:
                shutil.copytree(folder, exact, dirs_exist_ok=True)
                write_manifest(exact, description | {"components": components})
                graphs = calibrator.graphs(Package.describe(exact), bar.set_postfix_str)
                components, reports = _save_graphs(graphs, folder, options.stages)
            write_manifest(folder, description | {"components": components})
            bar.set_postfix_str("smoke run")
            smoke_run(Package.describe(folder))
            bar.update(1 - bar.n)
            bar.set_postfix_str("")
    _tell(reports, progress)


def _description(
    source: Source, parts: Parts, front: FrontEnd, options: ExportOptions, data: CalibrationData | None
) -> dict[str, Any]:
    used = ["openvino", "openvino-tokenizers", "transformers"]
    used += ["optimum-intel", "nncf"] if front.name == "optimum" else ["nncf"] if data else []
    others = [part.record for part in parts.sources if part is not source]
    return {
        "graph_revision": GRAPH_REVISION,
        "family": front.family,
        "task": front.task,
        "frontend": front.name,
        "source": source.record | ({"with": others} if others else {}),
        "options": asdict(options),
        **({"calibration": data.record} if data else {}),
        "tools": {"ovgenai": __version__, **{tool: version(tool) for tool in used}},
        "decoder": asdict(front.decoder),
    }


def _tell(reports: dict[str, Report], progress: bool) -> None:
    for name, report in reports.items():
        if progress and report.figures:
            print(report.line(name), file=sys.stderr)
        if warning := report.warning(name):
            warnings.warn(warning, stacklevel=2)


def _front_end(
    parts: Parts, files: Path, config: Settings, options: ExportOptions, advance: Callable[[float], None]
) -> FrontEnd:
    has_builder = config.get("model_type", str) in FAMILIES or parts.heads is not None
    is_native = options.frontend == "native" or (options.frontend == "auto" and has_builder)
    if parts.heads and not is_native:
        raise InputError("CLM and KEV need the native front end. Leave frontend out.")
    if not is_native:
        check_traceable(config, options, is_gguf=(parts.weights.folder / GGUF_INDEX).exists())
    if not is_native and len(parts.sources) == 1:
        return OptimumFrontEnd(parts.weights.folder, options, advance)
    checkpoint = Checkpoint(parts.weights.folder, parts.further_tensors(files))
    tensors: Tensors = checkpoint
    if parts.adapter:
        tensors = merged = MergedCheckpoint(checkpoint, PeftAdapter(parts.adapter.folder), config)
        (files / "config.json").write_text(json.dumps(merged.config, indent=2), encoding="utf-8")
    if is_native:
        return NativeFrontEnd(files, checkpoint, tensors, options, advance)
    write_checkpoint(tensors, files)
    return OptimumFrontEnd(files, replace(options, adapter=None, base=None), advance)


def _save_graphs(graphs: Iterator[Component], folder: Path, count: int) -> tuple[dict[str, Any], dict[str, Report]]:
    """Returns the manifest's `components`, in which each of a decoder's `count` stages has the whole's figures."""
    components = {}
    reports = {}
    for name, graph, report in graphs:
        stages = split_decoder(name, graph, count) if name in (DECODER, TEXT_DECODER) else {name: graph}
        for stage in stages:
            _save(stages[stage], graph_path(folder, stage))
            components[stage] = report.record
            reports[name] = report
        del graph, stages
    return components, reports


def _save(graph: ov.Model, path: Path) -> None:
    number_nodes(graph)
    try:
        ov.save_model(graph, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(f"writing {path.name} failed; the disk may be full ({last_line(error)})") from error
