"""Which device a component runs on, and with which properties."""

from collections.abc import Sequence
from typing import Any

import openvino as ov

from ovgenai.errors import InferenceError, InputError, last_line, unknown_option
from ovgenai.runtime.options import LoadOptions

TILER, ENCODER, EMBEDDER, DECODER = "tiler", "encoder", "embeddings", "decoder"


def resolve_device(device: str, available: Sequence[str]) -> str:
    device = str(device).upper()
    if device == "AUTO":
        return next((name for name in available if name.startswith("GPU")), "CPU")
    if device not in available and not any(name.startswith(f"{device}.") for name in available):
        raise InputError(f"There is no device {device} here. Use one of {', '.join(available)} or AUTO.")
    return device


def default_properties(role: str, device: str, precision: str) -> dict[str, Any]:
    """The tiler is always exact: it computes pixel positions in floating point."""
    properties: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if precision == "f32" or role == TILER:
        properties |= {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    if role == DECODER and device == "CPU":
        properties["KV_CACHE_PRECISION"] = "f32" if precision == "f32" else "f16"
    return properties


class Compiler:
    def __init__(self, options: LoadOptions) -> None:
        self.core, self._options = ov.Core(), options
        self.device = "CPU" if options.device == "CPU" else resolve_device(options.device, self.core.available_devices)
        supported = [*self.core.get_property(self.device, "SUPPORTED_PROPERTIES"), "CACHE_DIR"]
        for name in options.properties.keys() - supported:
            raise unknown_option(name, supported)

    def compile(self, model: ov.Model, role: str) -> ov.CompiledModel:
        properties = default_properties(role, self.device, self._options.precision)
        properties = self._options.properties | properties if role == TILER else properties | self._options.properties
        try:
            return self.core.compile_model(model, self.device, properties)
        except RuntimeError as error:
            raise InferenceError(f"{self.device} cannot compile the {role}: {last_line(error)}") from error

    def profile(self) -> list[dict[str, Any]]:
        raise NotImplementedError
