"""Scoring's forward pass: rows of tokens, in padded batches of like length, through an encoder or a decoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError, InputError
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.request.cancellation import check_cancelled

States: TypeAlias = tuple[np.ndarray, ...]

_BATCH_TOKENS, _MOST_PADDING = 1024, 0.1
"""A batch's size, unless one row is longer, and the share of it that may be padding."""


@dataclass(frozen=True)
class Row:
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
        """Of its states."""

    def encode(
        self, rows: Sequence[Row], prefix: Prefix | None = None, most_rows: int | None = None
    ) -> list[np.ndarray]:
        """What each row reads. With a `prefix`, every row goes on from its own copy of that."""
        results: dict[int, np.ndarray] = {}
        for batch in batches([len(row.ids) for row in rows], prefix.length if prefix else 0, most_rows):
            check_cancelled()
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
            self._pool.infer(request, self._inputs([Row(ids, np.asarray)], None))
            states = tuple(finite(state.state.data.copy(), self._pool.stage) for state in _states(request))
            return Prefix(len(ids), states)

    def _inputs(self, rows: list[Row], prefix: Prefix | None) -> dict[str, np.ndarray]:
        """Padding comes last, so that no real token is after it."""
        ids, types, attention_mask = np.zeros((3, len(rows), max(len(row.ids) for row in rows)), np.int64)
        for index, row in enumerate(rows):
            ids[index, : len(row.ids)], attention_mask[index, : len(row.ids)] = row.ids, 1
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
