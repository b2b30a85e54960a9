"""Compile Hugging Face checkpoints to OpenVINO graphs with image preprocessing fused in, and run them."""

from ovgenai import _telemetry  # noqa: F401  (first, since it imports OpenVINO)
from ovgenai._version import __version__
from ovgenai.errors import Error, InferenceError, InputError, ModelError
from ovgenai.pipelines.exporting import export_model
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.config import GenerationConfig

__all__ = [
    "Error",
    "GenerationConfig",
    "InferenceError",
    "InputError",
    "ModelError",
    "VLMPipeline",
    "__version__",
    "export_model",
]
