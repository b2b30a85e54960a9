"""Keeps OpenVINO's usage statistics off.

OpenVINO and NNCF report to a server as they are imported, unless `openvino_telemetry` cannot be imported; then
they bind a stub for good. The block is lifted afterwards, so that the rest of the program is left alone.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_TELEMETRY = "openvino_telemetry"
_REDISTRIBUTABLE = "Install Microsoft's Visual C++ Redistributable: https://aka.ms/vs/17/release/vc_redist.x64.exe"


def keep_off() -> None:
    """Makes every later import of OpenVINO leave its usage statistics off."""
    sys.meta_path.insert(0, _QuietFinder())


def import_quietly(name: str) -> ModuleType:
    with _blocked():
        return import_module(name)


@contextmanager
def _blocked() -> Iterator[None]:
    if _TELEMETRY in sys.modules:
        yield
        return
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_TELEMETRY]


class _QuietLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        try:
            with _blocked():
                super().exec_module(module)
        except ImportError as error:
            if "DLL load failed" not in str(error):
                raise
            raise ImportError(f"OpenVINO cannot be loaded. {_REDISTRIBUTABLE}", name="openvino") from error


class _QuietFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "openvino" or not (spec := PathFinder.find_spec(name, path)) or not spec.origin:
            return None
        spec.loader = _QuietLoader(name, spec.origin)
        return spec
