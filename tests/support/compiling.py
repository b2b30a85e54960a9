"""Compiles equal graphs once. That takes most of a tiny pipeline's load, and most tests load one of a few packages."""

import os
import re
import threading
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import openvino as ov
from blake3 import blake3

from ovgenai.package.staging import is_staging

MOST_MODELS = 200
MOST_WEIGHT_BYTES = 16 << 20


class CompiledModels:
    """The compiled models of the packages in `shared`, which no test changes, and every tiler.

    A compiled model keeps its package's file mapped. So once a test has read a graph from elsewhere, or a large one,
    all that it compiles but tilers is compiled anew.
    """

    def __init__(self, shared, scratch):
        self.reads_only_shared = None
        """None until the test has read a graph."""
        self._shared = shared
        self._scratch = scratch
        self._models = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def installed(self):
        read_anew = ov.Core.read_model
        compile_anew = ov.Core.compile_model

        def read_model(core, model, *more, **options):
            if isinstance(model, str | os.PathLike):
                self.reads_only_shared = self.reads_only_shared is not False and self._is_shared(Path(model))
            return read_anew(core, model, *more, **options)

        def compile_model(core, graph, *settings, **more):
            is_tiler = isinstance(graph, ov.Model) and any("tiles" in port.get_names() for port in graph.outputs[:1])
            is_shared = isinstance(graph, ov.Model) and self.reads_only_shared and settings[:1] == ("CPU",)
            described = repr((settings, more))
            if not (is_tiler or is_shared) or "CACHE_DIR" in described:
                return compile_anew(core, graph, *settings, **more)
            text, constants = self._serialised(graph)
            key = blake3(re.sub(rb'(<net|<layer id="\d+") name="[^"]*"', b"", text) + constants).digest(), described
            compiled = self._models.get(key)
            if compiled is None:
                source = read_anew(core, text, constants) if is_tiler else graph  # a copy maps no package's file
                compiled = compile_anew(core, source, *settings, **more)
            self._keep(key, compiled)
            return compiled

        with mock.patch.multiple(ov.Core, read_model=read_model, compile_model=compile_model):
            yield self

    def _is_shared(self, path):
        if any(map(is_staging, path.parents)):  # Windows cannot rename it while a compiled model is kept
            return False
        weights = path.with_suffix(".bin")
        return self._shared in path.parents and weights.exists() and weights.stat().st_size < MOST_WEIGHT_BYTES

    def _serialised(self, graph):
        path = self._scratch / f"{threading.get_ident()}.xml"
        ov.serialize(graph, path, path.with_suffix(".bin"))
        return path.read_bytes(), path.with_suffix(".bin").read_bytes()

    def _keep(self, key, compiled):
        with self._lock:
            self._models[key] = compiled
            self._models.move_to_end(key)
            if len(self._models) > MOST_MODELS:
                self._models.popitem(last=False)
