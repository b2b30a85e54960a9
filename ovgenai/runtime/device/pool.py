"""A pool of OpenVINO infer requests, shared between threads."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError, last_line
from ovgenai.runtime.device.compiler import Compiled
from ovgenai.runtime.device.placement import SCALE_FACTOR

_IDLE_REQUESTS = 8


class InferRequestPool:
    """Makes requests on demand and keeps some for reuse. It never blocks, so a paused stream stalls nobody."""

    def __init__(self, compiled: Compiled, stage: str) -> None:
        self.compiled, self.stage = compiled, stage
        self.inputs = {name for port in compiled.inputs for name in port.get_names()}
        self._idle: list[ov.InferRequest] = []
        self._has_run = False
        self._lock = threading.RLock()  # the collector may close an abandoned stream while this thread holds it

    def create(self) -> ov.InferRequest:
        try:
            return self.compiled.create_infer_request()
        except RuntimeError as error:
            raise InferenceError(f"The {self.stage} cannot start: {last_line(error)}") from error

    def acquire(self) -> ov.InferRequest:
        with self._lock:
            return self._idle.pop() if self._idle else self.create()

    def release(self, request: ov.InferRequest) -> None:
        request.reset_state()
        with self._lock:
            if len(self._idle) < _IDLE_REQUESTS:
                self._idle.append(request)

    def infer(self, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Takes those of `inputs` that the graph has. Returns a view of the first output, valid until the next call."""
        inputs = {name: values for name, values in inputs.items() if name in self.inputs}
        try:
            with nullcontext() if self._has_run else self.compiled.weights.releasing():
                request.infer(inputs, share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise InferenceError(f"The {self.stage} failed: {last_line(error)}") from error
        self._has_run = True
        for record in self.compiled.recorders:
            record(self.compiled.role, request, inputs)
        return request.get_output_tensor(0).data

    @contextmanager
    def lent(self) -> Iterator[ov.InferRequest]:
        request = self.acquire()
        try:
            yield request
        finally:
            self.release(request)

    def run(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One call, which leaves no state behind."""
        with self.lent() as request:
            return self.infer(request, inputs).copy()


def check_finite(values: np.ndarray, stage: str) -> None:
    if not (np.isfinite(values.max()) and np.isfinite(values.min())):
        raise InferenceError(
            f'The {stage} gave values that are not finite. Use precision="f32" (--precision f32), '
            f'or export with wider weights. On a GPU, first try {SCALE_FACTOR}="8.0" (--property {SCALE_FACTOR}=8.0).'
        )
