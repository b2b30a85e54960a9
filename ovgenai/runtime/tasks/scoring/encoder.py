"""Scoring's forward pass: token sequences in padded batches of like length, through an encoder or a decoder.

What overflows an encoder runs again on an f32 copy, which is loaded on demand and freed when idle.
"""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError, InputError
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.overflow import again_after_overflow
from ovgenai.runtime.device.placement import Traits
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.request.cancellation import check_cancelled

States: TypeAlias = tuple[np.ndarray, ...]

_BATCH_TOKENS = 1024
"""A batch's size, unless one input is longer."""
_MOST_PADDING = 0.1
"""The share of a batch that may be padding."""


@dataclass(frozen=True)
class EncoderInput:
    ids: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    """Takes what is wanted from the row's own outputs, `[tokens, width]`."""
    types: np.ndarray | None = None


@dataclass(frozen=True)
class Prefix:
    """A decoder's KV cache and recurrent states after some tokens."""

    length: int
    states: States


class NotFinite(InferenceError):
    pass


def finite(values: np.ndarray, stage: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise NotFinite(f"The {stage} gave values that are not finite, in f32 too. Export with wider weights.")
    return values


class Encoder:
    def __init__(self, package: Package, compiler: Compiler, role: str) -> None:
        graph = package.read_graph(compiler.core, package.components[0])
        self._pool = InferRequestPool(compiler.compile(graph, role), role)
        self._vocabulary = package.decoder.vocab_size
        self.precision = str(compiler.placements[role].properties.get("KV_CACHE_PRECISION"))
        """The precision of the encoder's states."""

    def encode(
        self,
        rows: Sequence[EncoderInput],
        prefix: Prefix | None = None,
        most_rows: int | None = None,
        cancel: threading.Event | None = None,
    ) -> list[np.ndarray]:
        """What each input reads of its outputs. With a `prefix`, every input goes on from its own copy of that."""
        results: dict[int, np.ndarray] = {}
        for batch in batches([len(row.ids) for row in rows], prefix.length if prefix else 0, most_rows):
            check_cancelled(cancel)
            with self._pool.lent() as request:
                if prefix:
                    for state, values in zip(_states(request), prefix.states, strict=True):
                        state.state = ov.Tensor(values.copy())
                outputs = self._pool.infer(request, self._inputs([rows[index] for index in batch], prefix))
                for index, output in zip(batch, outputs, strict=True):
                    row = rows[index]
                    results[index] = finite(np.array(row.read(output[: len(row.ids)])), self._pool.stage)
        return [results[index] for index in range(len(rows))]

    def prefix(self, ids: np.ndarray) -> Prefix:
        with self._pool.lent() as request:
            self._pool.infer(request, self._inputs([EncoderInput(ids, np.asarray)], None))
            states = tuple(finite(state.state.data.copy(), self._pool.stage) for state in _states(request))
            return Prefix(len(ids), states)

    def _inputs(self, rows: list[EncoderInput], prefix: Prefix | None) -> dict[str, np.ndarray]:
        """The graph's inputs for a batch. Padding comes last, so that no real token is after it."""
        ids, types, attention_mask = np.zeros((3, len(rows), max(len(row.ids) for row in rows)), np.int64)
        for index, row in enumerate(rows):
            ids[index, : len(row.ids)] = row.ids
            attention_mask[index, : len(row.ids)] = 1
            types[index, : len(row.ids)] = 0 if row.types is None else row.types
        if ids.max() >= self._vocabulary:
            raise InputError(f"A text has the token id {ids.max()}, but the model knows {self._vocabulary} tokens.")
        past = prefix.length if prefix else 0
        return {
            "input_ids": ids,
            "token_type_ids": types,
            "attention_mask": np.pad(attention_mask, ((0, 0), (past, 0)), constant_values=1),
            "position_ids": past + attention_mask.cumsum(1) - 1,
            "beam_idx": np.arange(len(rows), dtype=np.int32) * (not prefix),
        }


def _states(request: ov.InferRequest) -> list[Any]:
    return sorted(request.query_state(), key=lambda state: state.name)


def batches(lengths: Sequence[int], past: int = 0, most_rows: int | None = None) -> Iterator[list[int]]:
    """The places of the rows in each batch, the longest first. Each row also holds a copy of `past` tokens."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch:
            padded = (len(batch) + 1) * lengths[batch[0]]
            is_full = padded + (len(batch) + 1) * past // 8 > _BATCH_TOKENS or len(batch) == most_rows
            if is_full or sum(lengths[place] for place in [*batch, index]) < (1 - _MOST_PADDING) * padded:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


T = TypeVar("T")
IDLE_SECONDS = 300.0


class GuardedEncoder:
    """An encoder with the f32 fallback.

    Sessions of one model share the f32 copy for as long as any of them holds it.
    """

    _shared: ClassVar[WeakValueDictionary[tuple[str, str], Encoder]] = WeakValueDictionary()
    _loading = threading.Lock()

    def __init__(
        self, package: Package, options: LoadOptions, role: str, idle_seconds: float, others: Sequence[str] = ()
    ) -> None:
        if options.device.strip().upper() == "NPU":
            raise InputError("The NPU needs fixed sizes, and batches of texts have none. Use the CPU or a GPU.")
        is_number = isinstance(idle_seconds, int | float) and not isinstance(idle_seconds, bool)
        if not (is_number and 0 <= idle_seconds < math.inf):
            raise InputError(f"fallback_idle_seconds is {idle_seconds!r}; use a number of at least 0.")
        self._package = package
        self._options = options
        self._role = role
        self._idle_seconds = idle_seconds
        self.compiler = Compiler(options, stages=0, has_vision=False, others=[role, *others], traits=Traits.of(package))
        self._usual = Encoder(package, self.compiler, role)
        self.fingerprint = package.whole_fingerprint()
        self._hold: threading.Timer | None = None

    def run(self, work: Callable[[Encoder], T]) -> T:
        try:
            return again_after_overflow(lambda: work(self._usual))
        except NotFinite:
            if self._options.precision == "f32":
                raise
        safe = self._safe()  # this call's own reference, which no idle session can take away
        try:
            return work(safe)
        finally:
            self._keep(safe)

    def _safe(self) -> Encoder:
        device = self.compiler.placements[self._role].device
        with self._loading:
            key = (self.fingerprint, device)
            safe = self._shared.get(key)
            if safe is None:
                warnings.warn(f"The {self._role} overflowed, so it is loaded again in f32.", stacklevel=2)
                options = replace(self._options, device=device, precision="f32", properties={}, overlay=None, dump=None)
                compiler = Compiler(options, stages=0, has_vision=False, others=[self._role])
                safe = Encoder(self._package, compiler, self._role)
                self._package.check_not_replaced()
                self._shared[key] = safe
            return safe

    def _keep(self, safe: Encoder) -> None:
        """The timer's list is this session's hold, and the timer empties it."""
        with self._loading:
            if self._hold:
                self._hold.cancel()
                self._hold.function()
            self._hold = threading.Timer(self._idle_seconds, [safe].clear)
            self._hold.daemon = True
            self._hold.start()
