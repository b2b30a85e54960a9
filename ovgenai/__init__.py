"""Compile Hugging Face checkpoints to OpenVINO graphs with image preprocessing fused in, and run them."""

import lazy_loader

from ovgenai import _telemetry

_telemetry.keep_off()

# The public names are in __init__.pyi. Each is imported on first use, so that a program pays only for its own task.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
