"""Decides whether a decoder gets the fused step, and lets OpenVINO serve until the kernels are compiled."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import openvino as ov

from ovgenai import machine
from ovgenai.graphs.columns import Columns
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import Placement
from ovgenai.runtime.engine.blocks import BlockStorage
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.lowering import lower
from ovgenai.runtime.engine.fused.program import Program, Value
from ovgenai.runtime.engine.fused.runner import FusedRunner, Team
from ovgenai.runtime.engine.runner import Batch, OpenVINORunner, Runner

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_NEUTRAL = {"KV_CACHE_PRECISION": "f16", PRECISION_HINT: "f32", "PERFORMANCE_HINT": "LATENCY"}
"""Properties that do not ask for OpenVINO, since they are what a quantised decoder gets anyway."""
_THREADS = "INFERENCE_NUM_THREADS"
_MOST_THREADS = 32
_LOOK_SECONDS = 0.25
_log = logging.getLogger(__name__)


def check_placement(placement: Placement, options: LoadOptions) -> None:
    """Raises `Declined` where a component's settings ask for OpenVINO."""
    if not options.fused_decode:
        raise Declined("fused_decode is off")
    if options.dump is not None:
        raise Declined("its tensors are dumped")
    if placement.device != "CPU":
        raise Declined(f"it is on the {placement.device}")
    if placement.properties.get("KV_CACHE_PRECISION") == "f32":
        raise Declined("the precision is f32")
    for name, value in placement.properties.items():
        if name not in (_THREADS, "CACHE_DIR") and _NEUTRAL.get(name) != value:
            raise Declined(f"{name} is set, which is for OpenVINO")


@dataclass(frozen=True)
class FusedPlan:
    """A decoder that the kernels can run."""

    program: Program
    outputs: list[Value]
    target: str
    threads: int

    @classmethod
    def of(
        cls,
        graph: ov.Model,
        windows: Sequence[int | None],
        columns: Columns,
        placement: Placement,
        options: LoadOptions,
        outputs: Sequence[str] = ("logits",),
    ) -> Self:
        """Raises `Declined` with the reason where OpenVINO must run the decoder."""
        check_placement(placement, options)
        target = library.best_target()
        program, values = lower(graph, windows, columns, outputs)
        threads = int(placement.properties.get(_THREADS) or _MOST_THREADS)
        cores = machine.usable_cores(counts_siblings=_THREADS in placement.properties)
        return cls(program, values, target, min(threads, cores))

    @property
    def is_compiled(self) -> bool:
        return library.load(self.target) is not None

    def team(self) -> Team:
        """The kernels must have been compiled."""
        kernels = library.load(self.target)
        assert kernels
        return Team(kernels, self.threads)

    def runner(self) -> FusedRunner:
        """Only one can be made. It copies the weights."""
        return FusedRunner(self.program, self.outputs, self.team())


@dataclass(frozen=True)
class RunnerChoice:
    """What `inspect` reports."""

    name: str
    reason: str

    @classmethod
    def of(cls, make_plan: Callable[[], FusedPlan]) -> Self:
        try:
            plan = make_plan()
            if not plan.is_compiled:
                library.check_compilable(plan.target)
        except Declined as reason:
            return cls(OpenVINORunner.name, str(reason))
        meanwhile = "" if plan.is_compiled else "; OpenVINO serves until the first run has compiled them"
        return cls(FusedRunner.name, f"the {plan.target} kernels cover all its layers{meanwhile}")


def fused_plan(
    graph: ov.Model,
    windows: Sequence[int | None],
    columns: Columns,
    placement: Placement,
    options: LoadOptions,
) -> FusedPlan | None:
    """The plan, unless OpenVINO must run the decoder. If its kernels are missing, they start to be compiled."""
    try:
        plan = FusedPlan.of(graph, windows, columns, placement, options)
        if not plan.is_compiled:
            library.start_compiling(plan.target)
    except Declined as reason:
        _log.info("OpenVINO runs the decoder, since %s.", reason)
        return None
    return plan


class HandoverRunner:
    """OpenVINO's runner until the kernels are compiled, and then the fused one on the same KV blocks."""

    def __init__(self, openvino: Runner, plan: FusedPlan) -> None:
        self._runner: Runner | None = openvino
        self._plan = plan
        self._next_look = 0.0

    @property
    def name(self) -> str:
        return self._runner.name if self._runner else FusedRunner.name

    def run(self, batch: Batch, storage: BlockStorage) -> np.ndarray:
        if self.name != FusedRunner.name and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._plan.is_compiled:
                _log.info("The kernels are compiled, so the fused step takes over from OpenVINO.")
                self._runner = None  # first, so that the weights are never held twice
                machine.release_memory()
        if self._runner is None:
            self._runner = self._plan.runner()
        return self._runner.run(batch, storage)

    def detach(self) -> None:
        if self._runner:
            self._runner.detach()
