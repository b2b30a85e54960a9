"""Compiles each component for the device that it was placed on.

For profiling and tensor dumps, each call to a compiled graph can record its time by node, and its tensors.
"""

import itertools
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import Error, InferenceError, InputError, last_line
from ovgenai.graphs.load_passes import batch_shape_products, keep_angles_in_f32, unfuse_for_one_thread
from ovgenai.graphs.rotation import fix_input_ranges
from ovgenai.package.files import make_folder
from ovgenai.package.manifest import MANIFEST
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.diagnosis import cpu_features, has_amx
from ovgenai.runtime.device.mapped_weights import NOT_MAPPED, MappedWeights
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, ENCODER, NO_TRAITS, Machine, Placement, Traits, place

Recorder: TypeAlias = Callable[[str, ov.InferRequest, Mapping[str, np.ndarray]], None]
"""Takes the component, the request that has just run, and its inputs."""


class Profile:
    """The plugins report each node's mean over all calls so far, so only the latest report is kept."""

    def __init__(self) -> None:
        self._counters: dict[str, itertools.count[int]] = {}
        self._latest: dict[str, tuple[int, list[ov.ProfilingInfo]]] = {}

    def __call__(self, component: str, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> None:
        calls = next(self._counters.setdefault(component, itertools.count(1)))
        self._latest[component] = calls, request.profiling_info

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [
            {
                "component": component,
                "node": node.node_name,
                "type": node.node_type,
                "calls": calls,
                "ms": 1000 * node.real_time.total_seconds() * calls,
            }
            for component, (calls, nodes) in self._latest.copy().items()
            for node in nodes
            if node.status == ov.ProfilingInfo.Status.EXECUTED
        ]
        return sorted(rows, key=lambda row: -row["ms"])


class Dump:
    def __init__(self, folder: Path) -> None:
        earlier = (int(path.name[:6]) for path in folder.glob(f"{'[0-9]' * 6}-*.npz"))
        self._folder = folder
        self._numbers = itertools.count(max(earlier, default=-1) + 1)

    def __call__(self, component: str, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> None:
        arrays: dict[str, Any] = {f"input.{name}": values for name, values in inputs.items()}
        for index, port in enumerate(request.model_outputs):
            arrays[f"output.{min(port.get_names(), default=index)}"] = request.get_output_tensor(index).data
        path = self._folder / f"{next(self._numbers):06}-{component}.npz"
        try:
            np.savez(path, **arrays)
        except OSError as error:
            raise Error(f"Cannot write {path}: {error.strerror}. Free some space, or load without dump.") from error


_THREADS = "INFERENCE_NUM_THREADS"
_KERNEL_CACHE = "ONEDNN_PRIMITIVE_CACHE_CAPACITY"


class Compiled(ov.CompiledModel):  # type: ignore[misc]
    """What `compile_graph` gives, with the means to compile it again."""

    def __init__(
        self,
        compile_graph: Callable[[], ov.CompiledModel],
        role: str,
        recorders: Sequence[Recorder],
        weights: MappedWeights = NOT_MAPPED,
        widen: Callable[[], None] | None = None,
    ) -> None:
        """`widen` makes later compilations f32. Only a GPU's graphs have it."""
        super().__init__(compile_graph())
        self.role = role
        self.recorders = recorders
        self.weights = weights
        self.widen = widen
        self.again = partial(Compiled, compile_graph, role, recorders, weights, widen)

    @property
    def may_overflow(self) -> bool:
        return self.widen is not None and self.get_property("INFERENCE_PRECISION_HINT") != ov.Type.f32

    @property
    def has_one_thread(self) -> bool:
        return _THREADS in self.get_property("SUPPORTED_PROPERTIES") and self.get_property(_THREADS) == 1


class Compiler:
    def __init__(
        self,
        options: LoadOptions,
        *,
        stages: int = 1,
        has_vision: bool = True,
        others: Sequence[str] = (),
        traits: Traits = NO_TRAITS,
    ) -> None:
        self.core = core = ov.Core()
        _disable_kernel_cache()
        for extension in options.extensions:
            _add_extension(core, extension)

        @cache
        def settable(device: str) -> list[str]:
            return [name for name, mode in core.get_property(device, "SUPPORTED_PROPERTIES").items() if mode != "RO"]

        machine = Machine(lambda: core.available_devices, settable, has_amx)
        self.placements = place(options, stages, has_vision, machine, others, traits)
        for placement in self.placements.values():
            if "CACHE_DIR" in placement.properties:
                writable_folder("cache_dir", placement.properties["CACHE_DIR"])
        self._overflows = traits.overflows
        self._profile = Profile() if options.profile else None
        self._recorders: list[Recorder] = [self._profile] if self._profile else []
        if options.dump is not None:
            self._recorders.append(Dump(writable_folder("dump", options.dump)))

    def compile(self, model: ov.Model, role: str) -> Compiled:
        placement = self.placements[role]
        if not placement.is_npu:
            keep_angles_in_f32(model, self.core)
        elif not role.startswith(DECODER):
            npu.make_static(model, role)
        if role == ENCODER and placement.is_gpu:
            batch_shape_products(model)
        if role == ENCODER and _quantises_activations(placement):
            fix_input_ranges(model)
        weights = MappedWeights(model.get_ops())
        widen = partial(self._widen, role) if placement.is_gpu else None
        return Compiled(partial(self._compile, model, role, weights), role, self._recorders, weights, widen)

    def _widen(self, role: str) -> None:
        self.placements[role] = self.placements[role].in_f32()
        if self._overflows:
            self._overflows.add(role)
        warnings.warn(f"The {role} overflowed f16 on the GPU, and computes in f32 from now on.", stacklevel=1)

    def _compile(self, model: ov.Model, role: str, weights: MappedWeights) -> ov.CompiledModel:
        placement = self.placements[role]
        try:
            if placement.device == "CPU":
                unfuse_for_one_thread(model, placement.properties)
            with weights.releasing():
                compiled = self.core.compile_model(model, placement.device, placement.properties)
            if placement.is_npu:
                compiled.create_infer_request()  # only now does it find weights that it cannot unpack
        except (RuntimeError, TypeError) as error:
            for name in placement.properties.keys() & set(re.findall(r"\w+", str(error))):
                setting = f"{name}={placement.properties[name]!r}"
                raise InputError(f"{placement.device} refuses {setting}: {last_line(error)}") from error
            remedy = f" {npu.ADVICE}" if placement.is_npu else ""
            raise InferenceError(f"{placement.device} cannot compile the {role}: {last_line(error)}{remedy}") from error
        return compiled

    def profile(self) -> list[dict[str, Any]]:
        if not self._profile:
            raise InputError("Nothing was profiled. Load the model with profile=True.")
        return self._profile.rows()


def _quantises_activations(placement: Placement) -> bool:
    """Without VNNI, a product of int8 values may saturate."""
    is_allowed = str(placement.properties.get("DYNAMIC_QUANTIZATION_GROUP_SIZE")) != "0"
    return placement.device == "CPU" and is_allowed and any(map(cpu_features().get, ("avx512vnni", "avxvnni")))


@cache
def _disable_kernel_cache() -> None:
    """Start the CPU plugin's oneDNN without its cache of kernels. The plugin keeps one for each graph anyway.

    A kernel that cannot be generated for want of memory leaves a broken entry in oneDNN's. That shape then fails for
    the rest of the process, and evicting the entry may hang it. oneDNN reads the setting for its first kernel, and the
    setting is then taken back, so that it reaches no other copy of oneDNN, such as torch's.
    """
    if _KERNEL_CACHE in os.environ:
        return
    os.environ[_KERNEL_CACHE] = "0"
    try:
        x = op.parameter([1, 2], ov.Type.f32)
        ov.Core().compile_model(ov.Model([op.result(op.softmax(x, 1))], [x]), "CPU")
    finally:
        del os.environ[_KERNEL_CACHE]


def _add_extension(core: ov.Core, extension: Any) -> None:
    try:
        core.add_extension(os.fspath(extension) if isinstance(extension, os.PathLike) else extension)
    except (RuntimeError, TypeError) as error:
        cause = last_line(error) if isinstance(error, RuntimeError) else "it is of another type"
        raise InputError(
            f"Cannot load the extension {extension} ({cause}). Give a library built for this OpenVINO."
        ) from error


def writable_folder(option: str, path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if package := next((above for above in (folder, *folder.parents) if os.path.exists(above / MANIFEST)), None):
        raise InputError(f"{option} is in the package {package}, which is never written to. Choose another folder.")
    make_folder(folder, option)
    return folder
