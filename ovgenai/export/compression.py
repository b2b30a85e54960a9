"""The calls to NNCF, and the process that calibrates one graph.

NNCF prints to standard output, changes the logging module's defaults and imports torch where it can, so it never
runs in the caller's process.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai._telemetry import import_quietly
from ovgenai.errors import Error, last_line
from ovgenai.export.worker import run_worker
from ovgenai.graphs.quantize import SMALLEST_GROUP, WeightFormat

Feed: TypeAlias = dict[str, np.ndarray]
"""The inputs of one call of a graph."""

_RESULT = "calibrated.xml"


def compress_weights(graph: ov.Model, form: WeightFormat, wide: Sequence[str] = (), **options: Any) -> ov.Model:
    """Compresses a graph's weights with NNCF.

    As in the native front end: int8 is symmetric, and holds what int4 cannot; patch embeddings stay wide.
    """
    nncf = import_quietly("nncf")
    modes = nncf.CompressWeightsMode
    kept = _spared(wide)
    if form.kind == "int8":
        return nncf.compress_weights(graph, mode=modes.INT8_SYM, ignored_scope=kept)
    stepping_down = nncf.AdvancedCompressionParameters(
        group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST, min_adjusted_group_size=SMALLEST_GROUP
    )
    return nncf.compress_weights(
        graph,
        mode=modes.INT4_SYM if form.symmetric else modes.INT4_ASYM,
        group_size=form.group_size,
        backup_mode=nncf.BackupMode.INT8_SYM,
        ignored_scope=kept,
        advanced_parameters=stepping_down,
        **options,
    )


def calibrate(source: Path, feeds: Sequence[Feed], form: WeightFormat, wide: Sequence[str], scratch: Path) -> ov.Model:
    """The f32 graph at `source` as int4 weights, or as int8 weights and activations. The nodes `wide` are spared."""
    scratch.mkdir()
    for index, feed in enumerate(feeds):
        np.savez(scratch / f"{index:05}.npz", **feed)  # type: ignore[arg-type]
    (scratch / "job.json").write_text(json.dumps([asdict(form), wide]), encoding="utf-8")
    status, log = run_worker(__name__, source, scratch, variables={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"})
    if status:
        raise Error(
            f"NNCF stopped with the status {status} on {source.name} ({last_line(RuntimeError(log))}). "
            f"Check the free memory and disk space, or export without --calibrate."
        )
    return ov.Core().read_model(scratch / _RESULT)


def _spared(wide: Sequence[str]) -> Any:
    """A MatMul without a module's name is no layer: it turns positions into RoPE's angles, which must stay exact."""
    scope = import_quietly("nncf").IgnoredScope
    return scope(list(wide), patterns=[r"^MatMul\.\d+$"], types=["Convolution"], validate=False)


def _narrowing(graph: ov.Model) -> list[str]:
    """Layers with more inputs than outputs. They read an MLP's activations, whose outliers erase the rest in int8."""
    layers = [node for node in graph.get_ops() if node.get_type_name() == "MatMul"]
    widths = [(node.get_input_partial_shape(0)[-1], node.get_output_partial_shape(0)[-1]) for node in layers]
    narrows = (ins.is_static and outs.is_static and ins.get_length() > outs.get_length() for ins, outs in widths)
    return [node.get_friendly_name() for node, is_narrowing in zip(layers, narrows, strict=True) if is_narrowing]


def _calibrate(source: Path, scratch: Path) -> None:
    nncf = import_quietly("nncf")
    graph = ov.Core().read_model(source)
    fields, wide = json.loads((scratch / "job.json").read_bytes())
    form = WeightFormat(**fields)
    files = sorted(scratch.glob("*.npz"))
    data = nncf.Dataset(files, lambda path: dict(np.load(path)))
    if form.kind == "int4":
        options = {"dataset": data, "subset_size": len(files), "awq": True, "scale_estimation": True}
        graph = compress_weights(graph, form, wide, **options)
    else:
        ranges = import_quietly("nncf.quantization.range_estimator").RangeEstimatorParametersSet
        advanced = nncf.AdvancedQuantizationParameters(
            # Weights keep to 7 bits: without VNNI, a CPU adds pairs of products in 16 bits, which would saturate.
            overflow_fix=nncf.OverflowFix.ENABLE,
            # The default is the mean of the samples' extremes, which clips about half of all pictures.
            activations_range_estimator_params=ranges.MINMAX,
            # The default of 0.95 moves nearly all of the range into the weights, and doubles SmolVLM's error.
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5),
        )
        graph = nncf.quantize(
            graph,
            data,
            subset_size=len(files),
            model_type=nncf.ModelType.TRANSFORMER,
            ignored_scope=_spared([*wide, *_narrowing(graph)]),
            advanced_parameters=advanced,
        )
        graph = compress_weights(graph, form, wide)
    ov.save_model(graph, scratch / _RESULT, compress_to_fp16=False)


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    _calibrate(*map(Path, sys.argv[1:]))
