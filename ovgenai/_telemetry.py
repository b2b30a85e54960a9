"""Imports OpenVINO with its usage statistics off.

OpenVINO and NNCF report to a server as they are imported, unless `openvino_telemetry` cannot be imported; then
they bind a stub for good. The block is lifted afterwards, so that the rest of the program is left alone.
"""

import sys
from importlib import import_module
from types import ModuleType

_TELEMETRY = "openvino_telemetry"


def import_quietly(name: str) -> ModuleType:
    if _TELEMETRY in sys.modules:
        return import_module(name)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        del sys.modules[_TELEMETRY]


import_quietly("openvino")
