"""A copy of a paged decoder with fixed shapes, for the commonest step: one token of one sequence.

Open shapes cost the CPU plugin a few milliseconds a call, which is a seventh of a small decoder's step. The copy costs
a compilation and the weights' memory again, so only a small decoder gets one, once it has been used for a while.
"""

import logging
import threading
from collections.abc import Callable

import openvino as ov

from ovgenai.errors import Error
from ovgenai.graphs.logit_rows import LOGIT_ROWS
from ovgenai.runtime.device.pool import InferRequestPool

LARGEST_DECODER = 400 << 20
"""In bytes of weights."""
_STEPS_BEFORE = 256
"""About as many as it takes to win the compilation back."""
_BY_TOKEN = ("input_ids", "inputs_embeds", "position_ids")
_BY_SEQUENCE = {"past_lens": [1], "subsequence_begins": [2], "block_indices_begins": [2], LOGIT_ROWS: [1]}
_log = logging.getLogger(__name__)


class StaticDecodeGraph:
    def __init__(self, graph: ov.Model, compile_graph: Callable[[ov.Model], InferRequestPool]) -> None:
        self._graph, self._compile, self._steps = graph, compile_graph, 0
        self._ready: tuple[InferRequestPool, ov.InferRequest] | None = None

    def runner(self) -> tuple[InferRequestPool, ov.InferRequest] | None:
        """Call it for each such step. None until the copy, which is made in the background, is ready."""
        self._steps += 1
        if self._steps == _STEPS_BEFORE:
            threading.Thread(target=self._prepare, name="ovgenai-compile").start()
        return self._ready

    def _prepare(self) -> None:
        graph = self._graph.clone()
        by_token = {
            name: [1 if length.is_dynamic else length.get_length() for length in port.get_partial_shape()]
            for port in graph.inputs
            for name in port.get_names().intersection(_BY_TOKEN)
        }
        graph.reshape(by_token | _BY_SEQUENCE)
        try:
            pool = self._compile(graph)
            self._ready = pool, pool.create()
        except Error as error:  # such as for want of memory; the decoder itself goes on serving
            _log.info("The decoder gets no copy with fixed shapes, so lone steps stay slower. %s", error)
