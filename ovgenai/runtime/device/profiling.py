"""Profiling and tensor dumps: each call to a compiled graph can record its time by node, and its tensors."""

import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import Error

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
        self._folder, self._numbers = folder, itertools.count(max(earlier, default=-1) + 1)

    def __call__(self, component: str, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> None:
        arrays: dict[str, Any] = {f"input.{name}": values for name, values in inputs.items()}
        for index, port in enumerate(request.model_outputs):
            arrays[f"output.{min(port.get_names(), default=index)}"] = request.get_output_tensor(index).data
        path = self._folder / f"{next(self._numbers):06}-{component}.npz"
        try:
            np.savez(path, **arrays)
        except OSError as error:
            raise Error(f"Cannot write {path}: {error.strerror}. Free some space, or load without dump.") from error
