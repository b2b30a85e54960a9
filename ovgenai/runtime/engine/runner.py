"""Runners compute one step of a paged decoder: a batch and the KV blocks go in, and logits come out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Protocol, Self

import numpy as np
import openvino as ov

from ovgenai.graphs.load_passes import LOGIT_ROWS
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.backend import Span
from ovgenai.runtime.engine.blocks import BlockStorage


@dataclass(frozen=True, slots=True)
class Batch:
    """The spans of several sequences, end to end."""

    inputs: np.ndarray
    """Ids `[tokens]`, or embeddings `[tokens, hidden]`."""
    positions: np.ndarray
    """`[axes, tokens]`"""
    past_lengths: np.ndarray
    """For each sequence, the tokens that its blocks hold already."""
    token_begins: np.ndarray
    """Where each sequence's tokens begin, and where the last one's end."""
    blocks: np.ndarray
    block_begins: np.ndarray
    """Where each sequence's part of `blocks` begins, and where the last one's ends."""
    logit_rows: np.ndarray
    """The tokens that need logits."""
    state_blocks: np.ndarray
    """For each sequence, the block that has its recurrent states and the block that gets the next. Else empty."""

    @classmethod
    def of(cls, spans: Sequence[Span]) -> Self:
        """Each span's slot has `length`, `states` and `blocks`, which have room for the span."""
        ends = list(accumulate(len(span.inputs) for span in spans))
        tables = [span.slot.blocks for span in spans]
        rows = [row for span, end in zip(spans, ends, strict=True) for row in range(end - span.logit_rows, end)]
        return cls(
            inputs=np.concatenate([span.inputs for span in spans]),
            positions=np.concatenate([span.positions for span in spans], 1),
            past_lengths=np.array([span.slot.length for span in spans], np.int32),
            token_begins=np.array([0, *ends], np.int32),
            blocks=np.fromiter(chain.from_iterable(tables), np.int32),
            block_begins=np.array([0, *accumulate(map(len, tables))], np.int32),
            logit_rows=np.array(rows, np.int64),
            state_blocks=np.array([span.slot.states for span in spans], np.int32),
        )


class Runner(Protocol):
    @property
    def name(self) -> str:
        """What computes a decoding step now: "fused" or "openvino"."""

    def run(self, batch: Batch, storage: BlockStorage) -> np.ndarray:
        """Write the batch's keys, values and states to its blocks. Returns new logits, `[logit rows, vocabulary]`."""

    def detach(self) -> None:
        """Let go of the storage's tensors, which have been replaced."""


class OpenVINORunner:
    """Runs a graph that `graphs.paging` made, on one infer request."""

    name = "openvino"

    def __init__(self, pool: InferRequestPool) -> None:
        self._pool = pool
        self._request: ov.InferRequest | None = None
        self._tokens_input = "input_ids" if "input_ids" in pool.inputs else "inputs_embeds"

    def run(self, batch: Batch, storage: BlockStorage) -> np.ndarray:
        lengths = batch.past_lengths + np.diff(batch.token_begins)
        inputs = {
            self._tokens_input: batch.inputs,
            "position_ids": batch.positions if len(batch.positions) > 1 else batch.positions[0],
            "past_lens": batch.past_lengths,
            "subsequence_begins": batch.token_begins,
            "block_indices": batch.blocks,
            "block_indices_begins": batch.block_begins,
            "max_context_len": np.array(lengths.max(), np.int32),
            LOGIT_ROWS: batch.logit_rows,
        }
        if batch.state_blocks.size:
            inputs |= _state_inputs(batch)
        try:
            return self._pool.infer(self._attached(storage), inputs)[:, 0].copy()
        except Exception:
            self.detach()  # so that a graph which failed is freed before it is compiled again
            raise

    def detach(self) -> None:
        self._request = None

    def _attached(self, storage: BlockStorage) -> ov.InferRequest:
        if self._request is None:
            request = self._pool.create()
            for name, tensor in storage.graph_inputs().items():
                request.set_tensor(name, tensor)
            self._request = request
        return self._request


def _state_inputs(batch: Batch) -> dict[str, np.ndarray]:
    """The inputs of the paged recurrent nodes. With an interval of 0 they write only the last token's state."""
    return {
        "la.block_indices": batch.state_blocks.ravel(),
        "la.block_indices_begins": np.arange(0, batch.state_blocks.size + 1, 2, dtype=np.int32),
        "la.past_lens": batch.past_lengths,
        "la.cache_interval": np.zeros_like(batch.past_lengths),
    }
