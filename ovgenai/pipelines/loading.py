"""From a pipeline's arguments to its package and the options to load it with."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ovgenai.errors import InputError, ModelError
from ovgenai.package.manifest import GENERATION, InMemory, Package
from ovgenai.pipelines.exporting import EXPORT_OPTIONS, Model, open_package
from ovgenai.pipelines.repairing import repaired
from ovgenai.pipelines.tasks import TASKS, tasks_of
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.packages.in_memory import package_in_memory


def keywords(arguments: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A pipeline's arguments as keywords.

    `arguments` may be the device and then a dict of options, which openvino.genai takes by position too.
    """
    if len(arguments) > 2 or not all(map(isinstance, arguments, (str, Mapping))):
        raise InputError('After the model, give a device such as "CPU", and any options as keywords.')
    return {**dict(*arguments[1:]), **options, **({"device": arguments[0]} if arguments else {})}


def package_for(model: Model | Package, options: dict[str, Any]) -> Package:
    """A model's package. `options` are a pipeline's keywords."""
    if isinstance(model, Package):
        return model
    exporting = {name: options[name] for name in EXPORT_OPTIONS if name in options}
    precision = options.get("precision", "auto")
    progress = options.get("progress", True)
    is_for_npu = npu.is_asked_for(options.get("device"), options.get("overlay"))
    return open_package(model, exporting, precision=precision, progress=progress, is_for_npu=is_for_npu)


def open_model(
    model: Model | Package, task: str, options: Mapping[str, Any], graphs: InMemory | None = None
) -> tuple[Package, LoadOptions]:
    """Opens a model for a task. `options` are those of exporting and of loading, `device` and `progress`."""
    options = dict(options)
    device = options.pop("device", "CPU")
    progress = options.pop("progress", True)
    export_options = {name: options.pop(name) for name in EXPORT_OPTIONS if name in options}
    load = LoadOptions.from_keywords(device, options)
    for name in ("adapters", "extra_outputs"):
        if getattr(load, name) and not TASKS[task].takes_adapters:
            raise InputError(f"{name} is for language models, not for {TASKS[task].pipeline}. Leave it out.")
    if load.properties.get("ATTENTION_BACKEND") == "PA" and task != GENERATION:
        reason = f"{TASKS[task].pipeline} has no paged attention"
        warnings.warn(f'ATTENTION_BACKEND="PA" is overruled. {reason}.', stacklevel=3)
    if isinstance(model, Package):
        package = model
        model = model.manifest.section("source").get("model", str)
    elif graphs is None:
        loading = {"device": device, "overlay": load.overlay, "precision": load.precision, "progress": progress}
        package = package_for(model, export_options | loading)
    else:
        package = repaired(package_in_memory(model, graphs))
    if task not in tasks_of(package):
        theirs = TASKS[package.task]
        raise ModelError(f"{model} is a model for {package.task}. Use {theirs.pipeline} or `ovgenai {theirs.command}`.")
    return package, load
