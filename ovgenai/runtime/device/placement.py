"""Device placement: where each component runs, and with which properties. Nothing here touches a device."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import openvino as ov

from ovgenai.errors import InputError, check_choice, unknown_option
from ovgenai.graphs.columns import PLAIN, Columns
from ovgenai.graphs.load_passes import F32_PROPERTIES
from ovgenai.package.cache import compiled_folder
from ovgenai.package.manifest import DecoderConfig, Package
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.options import LoadOptions, Override, read_overlay
from ovgenai.runtime.device.overflow import Overflows

TILER = "tiler"
ENCODER = "encoder"
EMBEDDER = "embeddings"
DECODER = "decoder"
AUDIO_ENCODER = "audio_encoder"
PREDICTOR = "predictor"
VOCODER = "vocoder"
BACKBONE = "backbone"
HEADS = "heads"
_DECODING = (DECODER, PREDICTOR)
_FOR_ALL_DEVICES = ("CACHE_DIR", "CACHE_MODE", "ENABLE_MMAP", "CACHE_ENCRYPTION_CALLBACKS")
SCALE_FACTOR = "ACTIVATIONS_SCALE_FACTOR"
_OVERFLOW_F16 = {
    "gemma3": (DECODER, BACKBONE),
    "gemma3_text": (DECODER, BACKBONE),
    "qwen2_5_vl": (ENCODER,),
    "qwen3_tts": (DECODER, PREDICTOR),
}
"""By family, the components that OpenVINO or optimum-intel guard. Scaling the others would only slow them down."""
_COARSE_ACTIVATIONS = ("idefics3", "smolvlm", "siglip")
"""Families whose encoders' activations the CPU quantises in groups of 128, not 32. Only they were measured."""
_DELTA_RULE = ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text")
"""Families with the delta rule.

In bf16 their recurrent state is rounded after every token, and drifts. The CPU plugin cannot spare that one node.
"""
_SMALL_DECODER = 650e6
"""The size of a small decoder in bytes of weights: a 0.6B model in int8.

A larger one would lose too much of its prefill without AMX.
"""


@dataclass(frozen=True)
class Traits:
    """What a model's properties depend on."""

    family: str = ""
    decoder: DecoderConfig | None = None
    columns: Columns = PLAIN
    folder: Path | None = None
    """The package's folder."""
    has_cross_attention: bool = False
    has_small_quantised_decoder: bool = False
    overflows: Overflows | None = None

    @classmethod
    def of(cls, package: Package, columns: Columns = PLAIN) -> Self:
        family = package.manifest.get("family", str)
        stages = package.decoder_stages
        is_quantised = all(package.weights_of(stage).startswith("int") for stage in stages)
        is_small = sum(map(package.size_of, stages)) <= _SMALL_DECODER
        is_small_and_quantised = is_quantised and is_small
        return cls(
            family, package.decoder, columns, package.folder, False, is_small_and_quantised, Overflows.of(package)
        )


NO_TRAITS = Traits()


@dataclass(frozen=True)
class Placement:
    device: str
    properties: dict[str, Any]

    @property
    def is_npu(self) -> bool:
        return _kind(self.device) == "NPU"

    @property
    def is_gpu(self) -> bool:
        return _kind(self.device) == "GPU"

    def in_f32(self) -> "Placement":
        """The same placement at the precision that cannot overflow."""
        kept = {name: value for name, value in self.properties.items() if name != SCALE_FACTOR}
        cache = {"KV_CACHE_PRECISION": "f32"} if "KV_CACHE_PRECISION" in kept else {}
        return Placement(self.device, kept | F32_PROPERTIES | cache)


@dataclass(frozen=True)
class Machine:
    devices: Callable[[], Sequence[str]]
    """Lists the devices. It is asked only when the CPU will not do, since looking loads every driver."""
    properties: Callable[[str], Collection[str]]
    """The names of those that can be set on a device."""
    has_amx: Callable[[], bool] = lambda: False
    """Asked only where the answer decides something, since asking loads LLVM."""

    def known(self, device: str) -> list[str]:
        return [*self.properties(device), *_FOR_ALL_DEVICES, *(npu.SHORT_NAMES if _kind(device) == "NPU" else ())]

    def takes(self, device: str, name: str) -> bool:
        return _kind(device) == "NPU" if npu.is_npu_property(name) else name in self.known(device)


def _kind(device: str) -> str:
    return device.partition(".")[0]


def stage_roles(count: int) -> list[str]:
    return [DECODER] if count == 1 else [f"{DECODER}.{index}" for index in range(count)]


def resolve_device(device: str, available: Sequence[str]) -> str:
    if device == "AUTO":
        return next((name for name in available if _kind(name) == "GPU"), "CPU")
    choices = device.removeprefix("AUTO:").split(",") if device.startswith("AUTO:") else [device]
    for choice in choices:
        if any(choice in (name, _kind(name), f"{name}.0") for name in available):
            return choice
    raise InputError(f"There is no device {device} here. Use one of {', '.join(available)} or AUTO.")


def default_properties(role: str, device: str, precision: str, traits: Traits, machine: Machine) -> dict[str, Any]:
    properties: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if _kind(device) != "CPU":
        properties["CACHE_DIR"] = compiled_folder(traits.folder)
    if precision == "f32" or role == HEADS:  # their logits are cosines times 100
        properties |= F32_PROPERTIES
    elif _kind(device) == "GPU" and _kind(role) in _OVERFLOW_F16.get(traits.family, ()):
        properties[SCALE_FACTOR] = "8.0"  # the plugin ignores the factor that a decoder's IR stores
    elif _kind(device) == "CPU" and role == ENCODER and traits.family in _COARSE_ACTIVATIONS:
        properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 128
    elif _kind(device) == "CPU" and _kind(role) == DECODER and traits.family in _DELTA_RULE:
        properties["INFERENCE_PRECISION_HINT"] = "f32"
    elif device == "CPU" and traits.has_small_quantised_decoder and _kind(role) in _DECODING and machine.has_amx():
        properties["INFERENCE_PRECISION_HINT"] = "f32"  # with int8 activations: for a few rows, VNNI beats AMX
    if role.startswith((DECODER, VOCODER, BACKBONE)) and _kind(device) != "NPU":
        properties["KV_CACHE_PRECISION"] = "f32" if precision == "f32" else "f16"
    return properties


def place(
    options: LoadOptions,
    stages: int,
    has_vision: bool,
    machine: Machine,
    others: Sequence[str] = (),
    traits: Traits = NO_TRAITS,
) -> dict[str, Placement]:
    """Every component of a model whose decoder has `stages`, with an encoder if it `has_vision`, and `others`."""
    roles = [ENCODER, EMBEDDER] * has_vision + [*others, *stage_roles(stages)]
    overlay = read_overlay(options.overlay, list(dict.fromkeys(roles + [DECODER] * bool(stages))))
    shared = dict(options.properties)
    check_choice("ATTENTION_BACKEND", shared.pop("ATTENTION_BACKEND", "PA"), ["PA", "SDPA"])
    planner = _Planner(options, traits, machine, shared, _by_device(shared.pop("DEVICE_PROPERTIES", {})), roles[-1])
    placements = {}
    for role in roles:
        overrides = [overlay[name] for name in (role, _kind(role)) if name in overlay]
        placements[role] = planner.place(role, overrides)
    devices = list(dict.fromkeys(placement.device for placement in placements.values()))
    _check_names(shared, devices, machine)
    if ENCODER in placements:
        placements[TILER] = planner.tiler(placements[ENCODER])
    return placements


def _by_device(given: object) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(given, Mapping) or not all(isinstance(group, Mapping) for group in given.values()):
        raise InputError(f'DEVICE_PROPERTIES is {given!r}; use the form {{"CPU": {{"NUM_STREAMS": 1}}}}.')
    for device in given:
        check_choice("A key of DEVICE_PROPERTIES", _kind(str(device)), ("CPU", "GPU", "NPU"))
    return given


def _check_names(names: Collection[str], devices: Sequence[str], machine: Machine) -> None:
    for name in map(str, names):
        if any(machine.takes(device, name) for device in devices):
            continue
        if npu.is_npu_property(name):
            raise InputError(f"{name} is for the NPU, not for {' or '.join(devices)}. Drop it, or use the device NPU.")
        raise unknown_option(name, {known for device in devices for known in machine.known(device)})


@dataclass(frozen=True)
class _Planner:
    options: LoadOptions
    traits: Traits
    machine: Machine
    shared: Mapping[str, Any]
    by_device: Mapping[str, Mapping[str, Any]]
    last_stage: str

    def place(self, role: str, overrides: Sequence[Override]) -> Placement:
        """The first of `overrides` counts most."""

        def chosen(name: str) -> Any:
            values = (getattr(source, name) for source in (*overrides, self.options))
            return next((value for value in values if value is not None), None)

        device = chosen("device").strip().upper()
        precision = chosen("precision")
        traits = self.traits
        if _kind(device) == "NPU" and not role.startswith(DECODER) and not any(o.device for o in overrides):
            device = "AUTO" if role == ENCODER else "CPU"
        own = {name: value for override in reversed(overrides) for name, value in override.properties.items()}
        stand_in = npu.stand_in({**self.shared, **self.by_device.get("NPU", {}), **own})
        if device != "CPU" and not (device == "NPU" and stand_in):
            device = resolve_device(device, self.machine.devices())
        given = self._given(device, own, chosen("threads"))
        if _kind(device) == "NPU":
            if precision == "f32" and not stand_in:
                raise InputError(f'The NPU computes in f16, so the {role} cannot run there with precision="f32".')
            if role.startswith(DECODER):
                given = npu.decoder_properties(given, traits.decoder, traits.columns, is_last=role == self.last_stage)
            else:
                given = {name: value for name, value in given.items() if name not in npu.SHORT_NAMES}
                given |= {"NPU_USE_NPUW": "YES"} if stand_in else {}
        if device == "CPU" and role == DECODER and traits.has_cross_attention:
            given = _held_to_f32(given)
        if _kind(device) == "GPU" and traits.overflows and role in traits.overflows:
            precision = "f32"
        return Placement(device, _plain(default_properties(role, device, precision, traits, self.machine) | given))

    def tiler(self, encoder: Placement) -> Placement:
        """The tiler's placement.

        It is always exact, since it computes pixel positions, or a spectrum, in floating point.
        """
        if encoder.is_npu:
            encoder = self.place(TILER, [Override("CPU")])
        return encoder.in_f32()

    def _given(self, device: str, own: Mapping[str, Any], threads: int | None) -> dict[str, Any]:
        options = self.options
        given = {}
        if threads and device == "CPU":
            given["INFERENCE_NUM_THREADS"] = threads
        ours = {"CACHE_DIR": options.cache_dir, "PERF_COUNT": options.profile or None}
        specific = {**self.by_device.get(_kind(device), {}), **self.by_device.get(device, {}), **own}
        _check_names(specific, [device], self.machine)
        shared = {name: value for name, value in self.shared.items() if self.machine.takes(device, name)}
        return given | {name: value for name, value in ours.items() if value is not None} | shared | specific


def _held_to_f32(properties: Mapping[str, Any]) -> dict[str, Any]:
    """The properties with f32 as the precision.

    In bf16 the CPU plugin gets a state that is computed once right only for a compiled model's first sequence.
    """
    name = "INFERENCE_PRECISION_HINT"
    given = properties.get(name, "f32")
    if str(given) not in ("f32", str(ov.Type.f32)):
        warnings.warn(
            f"{name}={given!r} is overruled: on the CPU, a decoder with cross-attention needs f32.", stacklevel=1
        )
    return {**properties, name: "f32"}


def _plain(properties: Mapping[str, Any]) -> dict[str, Any]:
    plain = {str(name): os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in properties.items()}
    folder = plain.pop("CACHE_DIR", "") or ""
    if not isinstance(folder, str):
        raise InputError(f'CACHE_DIR is {folder!r}; give a folder, or "" for no cache.')
    return plain | ({"CACHE_DIR": os.path.expanduser(folder)} if folder else {})
