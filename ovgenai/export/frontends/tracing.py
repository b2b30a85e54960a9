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
from ovgenai.families.registry import NATIVE
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.package.manifest import TEXT_DECODER, graph_path
from ovgenai.settings import Settings

INSTALL = 'pip install "ovgenai[optimum]"'
REFUSAL = "refusal.txt"
"""Where the process leaves its message about a checkpoint that it cannot convert."""
_NEOX_NAMES = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}


def convert(source: Path, target: Path, formats: Mapping[str, WeightFormat]) -> None:
    """Write the graphs that `formats` names to `target`."""
    task = "text-generation-with-past" if TEXT_DECODER in formats else "image-text-to-text"
    settings = Settings.read(source / "config.json")
    _check_support(settings, task)
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    # With no dtype the checkpoint's own is kept, and NNCF rounds each weight only once.
    dtype = {"f32": "fp32", "f16": "fp16"}.get(next(iter(formats.values())).kind)
    traced = target if dtype else target / "uncompressed"
    try:
        options = {"library_name": "transformers", "trust_remote_code": False, "ov_config": OVConfig(dtype=dtype)}
        main_export(str(source), traced, task, model_loading_kwargs=_loading_options(source, settings), **options)
    except ModelError:
        raise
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


def _loading_options(source: Path, settings: Settings) -> dict[str, Any]:
    """The options for loading a checkpoint.

    transformers 4 ignores the `rope_parameters` that 5 saves, and would trace with its default positions.
    """
    import transformers

    text = settings.section("text_config") if "text_config" in settings else settings
    if "rope_parameters" not in text or not transformers.__version__.startswith("4."):
        return {}
    rope = dict(text.get("rope_parameters", dict))
    if "rope_theta" not in rope:
        problem = 'differs by layer, which transformers 4 cannot read. Run `pip install "transformers>=5,<5.16"`'
        raise text.error("rope_parameters", problem)
    fourth = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    fourth |= {_NEOX_NAMES[key]: value for key, value in fourth.items()}
    fourth["rope_scaling"] = None if rope in ({}, {"rope_type": "default"}) else rope
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    for section in (config, config.get_text_config()):
        section.update(fourth)
    return {"config": config}


def _check_support(config: Settings, task: str) -> None:
    import transformers

    family = config.get("model_type", str)
    installed = transformers.__version__
    native = f"The native families are {NATIVE}"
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
