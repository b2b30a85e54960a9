"""The machine itself. A limit is the best of several tries."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from benchmarks.contenders import Figures, serve

_SIDE, _BYTES, _TRIES = 2048, 1 << 30, 8


class Limits:
    def __init__(self, threads: int) -> None:
        self._threads = threads

    def measure(self) -> Figures:
        return {"gflops": self._flops() / 1e9, "read_gb_per_second": self._bytes_per_second() / 1e9}

    def _flops(self) -> float:
        values = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
        rows = ops.parameter(values.shape, np.float32)
        model = ov.Model(ops.matmul(rows, ops.constant(values), False, True), [rows])
        request = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
        request.set_input_tensor(ov.Tensor(values))
        return 2 * _SIDE**3 / min(timeit.repeat(lambda: request.infer(share_outputs=True), number=1, repeat=_TRIES))

    def _bytes_per_second(self) -> float:
        parts = np.array_split(np.ones(_BYTES, np.uint8), self._threads)
        with ThreadPoolExecutor(self._threads) as threads:  # NumPy's maximum is vectorised, and drops the GIL.
            return _BYTES / min(timeit.repeat(lambda: list(threads.map(np.max, parts)), number=1, repeat=_TRIES))


if __name__ == "__main__":
    serve(Limits)
