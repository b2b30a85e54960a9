"""A pool of OpenVINO infer requests, shared between threads, that recovers from a failed call."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError, last_line
from ovgenai.runtime.device.compiler import Compiled
from ovgenai.runtime.device.overflow import Overflowed, again_after_overflow

_IDLE_REQUESTS = 8


class InferRequestPool:
    """Makes requests on demand and keeps some for reuse. It never blocks, so a paused stream stalls nobody.

    A call that fails, as for want of memory, leaves the compiled graph with buffers that do not fit its shapes. So the
    graph is compiled again for the next request, and the requests of the old one are refused. The same happens,
    in f32, when a graph overflows f16 on a GPU.
    """

    def __init__(self, compiled: Compiled, stage: str) -> None:
        self.stage = stage
        self.inputs = {name for port in compiled.inputs for name in port.get_names()}
        self._compiled: Compiled | None = compiled
        self._compile_again = compiled.again
        self._has_one_thread = compiled.has_one_thread
        self._may_overflow = compiled.may_overflow
        self._has_widened = False
        self._usable: weakref.WeakSet[ov.InferRequest] = weakref.WeakSet()
        self._idle: list[ov.InferRequest] = []
        self._has_run = False
        self._lock = threading.RLock()  # the collector may close an abandoned stream while this thread holds it

    @property
    def compiled(self) -> Compiled:
        with self._lock:
            if self._compiled is None:
                self._compiled = self._compile_again()
                self._has_run = False
            return self._compiled

    def create(self) -> ov.InferRequest:
        try:
            with self._lock:
                request = self.compiled.create_infer_request()
                self._usable.add(request)
                return request
        except InferenceError:
            raise
        except (RuntimeError, MemoryError) as error:
            raise InferenceError(f"The {self.stage} cannot start: {_cause(error)}") from error

    def is_usable(self, request: ov.InferRequest) -> bool:
        """Whether no call has failed since the request was made."""
        return request in self._usable

    def acquire(self) -> ov.InferRequest:
        with self._lock:
            return self._idle.pop() if self._idle else self.create()

    def release(self, request: ov.InferRequest) -> None:
        request.reset_state()
        with self._lock:
            if self.is_usable(request) and len(self._idle) < _IDLE_REQUESTS:
                self._idle.append(request)

    def infer(self, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Takes those of `inputs` that the graph has. Returns a view of the first output, valid until the next call."""
        compiled = self._compiled
        if compiled is None or not self.is_usable(request):
            kind = Overflowed if self._has_widened else InferenceError
            raise kind(f"The {self.stage} failed for another request while this one ran. Try again.")
        inputs = {name: values for name, values in inputs.items() if name in self.inputs}
        try:
            with nullcontext() if self._has_run else compiled.weights.releasing():
                self._call(request, inputs)
        except (RuntimeError, MemoryError) as error:
            self._has_widened = False
            self._discard()
            raise InferenceError(f"The {self.stage} failed: {_cause(error)}") from error
        self._has_run = True
        for record in compiled.recorders:
            record(compiled.role, request, inputs)
        output = request.get_output_tensor(0).data
        if self._may_overflow and output.size and not _is_finite(output):
            self._widen(compiled)
            raise Overflowed(f"The {self.stage} overflowed f16, and now computes in f32. Try again.")
        return output

    def _widen(self, compiled: Compiled) -> None:
        with self._lock:
            if self._may_overflow and compiled.widen:
                self._may_overflow = False
                self._has_widened = True
                self._discard()
                compiled.widen()

    @contextmanager
    def lent(self) -> Iterator[ov.InferRequest]:
        request = self.acquire()
        try:
            yield request
        finally:
            self.release(request)

    def run(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One call, which leaves no state behind."""

        def call() -> np.ndarray:
            with self.lent() as request:
                return self.infer(request, inputs).copy()

        return again_after_overflow(call)

    def _call(self, request: ov.InferRequest, inputs: Mapping[str, np.ndarray]) -> None:
        """Runs an infer request.

        On one thread, the CPU plugin's `infer` swallows every error and keeps the last output. `wait` does not.
        """
        if not self._has_one_thread:
            request.infer(inputs, share_inputs=True, share_outputs=True)
            return
        try:
            request.start_async(inputs, share_inputs=True)
        finally:  # also after Ctrl-C, since the request reads our arrays
            request.wait()

    def _discard(self) -> None:
        with self._lock:
            self._compiled = None
            self._usable.clear()
            self._idle.clear()


def _cause(error: Exception) -> str:
    line = last_line(error)
    if isinstance(error, MemoryError) or "alloc" in line:
        return f"out of memory ({line}). Free some, or use a shorter prompt or a smaller model."
    return line


def _is_finite(values: np.ndarray) -> bool:
    return bool(np.isfinite(values.max()) and np.isfinite(values.min()))


def check_finite(values: np.ndarray, stage: str) -> None:
    if not _is_finite(values):
        raise InferenceError(
            f'The {stage} gave values that are not finite. Use precision="f32" (--precision f32), '
            "or export with wider weights."
        )
