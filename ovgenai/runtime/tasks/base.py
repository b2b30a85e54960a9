"""Loading a package: what the models of all tasks share."""

import time
from abc import ABC, abstractmethod
from pathlib import Path

import openvino as ov

from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.pool import InferRequestPool


class TaskModel(ABC):
    """A package, compiled for its devices. All requests share it, and it holds the state of none."""

    compiler: Compiler

    def __init__(self, package: Package, options: LoadOptions) -> None:
        start = time.perf_counter()
        self._package = package
        self._load(package, options)
        package.check_not_replaced()
        self.load_time = 1000 * (time.perf_counter() - start)

    @abstractmethod
    def _load(self, package: Package, options: LoadOptions) -> None:
        """Make `compiler`, and compile the graphs with it.

        Read here all that is ever needed: an export may replace the package while the model is in use.
        """

    def _read(self, component: str) -> ov.Model:
        return self._package.read_graph(self.compiler.core, component)

    def _pool(self, component: str, role: str, stage: str = "") -> InferRequestPool:
        """Compiles a component, and pools its infer requests. `stage` names it in errors, where its role does not."""
        return InferRequestPool(self.compiler.compile(self._read(component), role), stage or role)

    @property
    def _generation_config(self) -> Path:
        """The file of generation settings. Older checkpoints have them in config.json."""
        path = self._package.folder / "generation_config.json"
        return path if path.exists() else path.with_name("config.json")
