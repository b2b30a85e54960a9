"""The process in which optimum-intel traces a checkpoint and NNCF compresses the graphs.

Both print freely, and optimum-intel patches torch and transformers for good, so neither runs in the caller's process.
"""

import json
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino as ov

from ovgenai._telemetry import import_quietly
from ovgenai.errors import ModelError
from ovgenai.export.compression import compress_weights
from ovgenai.families.registry import TEXT_FAMILIES, VISION_FAMILIES
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.package.manifest import TEXT_DECODER, graph_path
from ovgenai.settings import Settings

INSTALL = 'pip install "ovgenai[optimum]"'
REFUSAL = "refusal.txt"
"""Where the process leaves its message about a checkpoint that it cannot convert."""


def convert(source: Path, target: Path, formats: Mapping[str, WeightFormat]) -> None:
    """Write the graphs that `formats` names to `target`."""
    task = "text-generation-with-past" if TEXT_DECODER in formats else "image-text-to-text"
    _check_support(Settings.read(source / "config.json"), task)
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    # With no dtype the checkpoint's own is kept, and NNCF rounds each weight only once.
    dtype = {"f32": "fp32", "f16": "fp16"}.get(next(iter(formats.values())).kind)
    traced = target if dtype else target / "uncompressed"
    try:
        config = OVConfig(dtype=dtype)
        main_export(str(source), traced, task, ov_config=config, library_name="transformers", trust_remote_code=False)
    except Exception as error:  # tracing runs the model's forward pass, which can raise anything
        cause = " ".join(str(error).split())[:300]
        raise ModelError(
            f"optimum-intel cannot convert {source}: {cause} Check that transformers loads this checkpoint."
        ) from error
    if not dtype:
        for name, form in formats.items():
            graph = compress_weights(ov.Core().read_model(graph_path(traced, name)), form)
            ov.save_model(graph, graph_path(target, name), compress_to_fp16=False)
        shutil.rmtree(traced, ignore_errors=True)


def _check_support(config: Settings, task: str) -> None:
    import transformers

    family, installed = config.get("model_type", str), transformers.__version__
    native = f"The native families are {', '.join(VISION_FAMILIES | TEXT_FAMILIES)}"
    import_quietly("nncf")
    import_quietly("optimum.exporters.openvino.model_configs")  # registers the architectures
    from optimum.exporters.openvino.utils import SSM_MODELS
    from optimum.exporters.tasks import TasksManager

    try:
        tasks = TasksManager.get_supported_tasks_for_model_type(family, "openvino", library_name="transformers")
        recipe = tasks[task].func
    except KeyError:
        problem = f"is {family!r}, which neither ovgenai nor optimum-intel knows as a text generator. {native}"
        raise config.error("model_type", problem) from None
    if family in SSM_MODELS:
        raise config.error("model_type", f"is {family!r}, whose recurrent layers ovgenai cannot run. {native}")
    if wanted := missed_range(recipe, installed):
        problem = f"is {family!r}, which optimum-intel does not export under transformers {installed}"
        raise config.error("model_type", f'{problem}. Run `pip install "transformers{wanted}"`')
    if family not in transformers.CONFIG_MAPPING:
        raise config.error("model_type", f"is {family!r}, whose code is in the checkpoint and is never run. {native}")


def missed_range(recipe: Any, installed: str) -> str | None:
    """The releases of transformers that optimum-intel's `recipe` needs, unless `installed` is among them."""
    from packaging.specifiers import SpecifierSet

    limits = ((">=", "MIN_TRANSFORMERS_VERSION"), ("<=", "MAX_TRANSFORMERS_VERSION"))
    wanted = ",".join(f"{sign}{limit}" for sign, key in limits if (limit := getattr(recipe, key, None)))
    return None if SpecifierSet(wanted).contains(installed, prereleases=True) else wanted


if __name__ == "__main__":
    checkpoint, output = map(Path, sys.argv[1:3])
    try:
        convert(checkpoint, output, {name: WeightFormat(**form) for name, form in json.loads(sys.argv[3]).items()})
    except ModelError as refusal:
        (output / REFUSAL).write_text(str(refusal), encoding="utf-8", errors="replace")
        sys.exit(2)
