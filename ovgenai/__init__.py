"""Compile Hugging Face checkpoints to OpenVINO graphs with image preprocessing fused in, and run them."""

import lazy_loader

from ovgenai import _lacking, _telemetry

_telemetry.keep_off()

# The public names are in __init__.pyi. Each is imported on first use, so that a program pays only for its own task.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in _lacking.LACKING:
        raise AttributeError(f"ovgenai has no {name}. {_lacking.LACKING[name]}.")
    return _public(name)
