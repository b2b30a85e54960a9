"""The backend that keeps each sequence's cache in the state of an infer request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import openvino as ov

from ovgenai.graphs.logit_rows import LOGIT_ROWS
from ovgenai.runtime.backend import Span
from ovgenai.runtime.pool import RequestPool


@dataclass(eq=False)
class _Lane:
    """An infer request, with the forks of one sequence as the rows of its batch."""

    request: ov.InferRequest
    adapters: Mapping[str, np.ndarray]
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The attention mask over its cache: 0 where a token was dropped."""
    slots: int = 1


@dataclass(eq=False)
class _Slot:
    lane: _Lane
    row: int = 0


class StatefulBackend:
    can_append = True
    can_batch = False
    shares_prefixes = False

    def __init__(self, pool: RequestPool, *, skips_masked: bool) -> None:
        self._pool, self._skips_masked = pool, skips_masked
        self._tokens_input = "input_ids" if "input_ids" in pool.inputs else "inputs_embeds"
        shape = pool.compiled.input("position_ids").get_partial_shape()
        self.position_axes = shape[0].get_length() if len(shape) == 3 else 1

    def create(self, adapters: Mapping[str, np.ndarray]) -> _Slot:
        return _Slot(_Lane(self._pool.acquire(), adapters))

    def extend(self, spans: Sequence[Span]) -> list[np.ndarray]:
        logits: dict[_Slot, np.ndarray] = {}
        for lane in dict.fromkeys(span.slot.lane for span in spans):
            batch = [span for span in spans if span.slot.lane is lane]
            logits.update(zip((span.slot for span in batch), self._extend_lane(lane, batch), strict=True))
        return [logits[span.slot] for span in spans]

    def _extend_lane(self, lane: _Lane, batch: list[Span]) -> np.ndarray:
        count, wanted = len(batch[0].inputs), batch[0].logit_rows
        lane.seen = np.append(lane.seen, np.ones(count, np.int64))
        positions = np.stack([span.positions for span in batch], 1)
        inputs = {
            self._tokens_input: np.stack([span.inputs for span in batch]),
            "attention_mask": np.tile(lane.seen, (len(batch), 1)),
            "position_ids": positions if self.position_axes > 1 else positions[0],
            "beam_idx": np.array([span.slot.row for span in batch], np.int32),
            LOGIT_ROWS: np.arange(count - wanted, count, dtype=np.int64),
        }
        for row, span in enumerate(batch):
            span.slot.row = row
        return self._pool.infer(lane.request, inputs | dict(lane.adapters))

    def truncate(self, slot: _Slot, length: int) -> None:
        """Dropped tokens are masked, which is free, until they outnumber the live ones. Then the cache is rewritten."""
        lane = slot.lane
        live = np.flatnonzero(lane.seen)
        lane.seen[live[length:]] = 0
        if not length:
            lane.request.reset_state()
            lane.seen, slot.row = lane.seen[:0], 0
        elif len(lane.seen) > (2 * length if self._skips_masked else length):
            for state in lane.request.query_state():
                state.state = ov.Tensor(state.state.data.take(live[:length], axis=2))
            lane.seen = np.ones(length, np.int64)

    def fork(self, slot: _Slot) -> _Slot:
        slot.lane.slots += 1
        return _Slot(slot.lane, slot.row)

    def release(self, slot: _Slot) -> None:
        slot.lane.slots -= 1
        if not slot.lane.slots:
            self._pool.release(slot.lane.request)

    def extra_outputs(self, slot: _Slot) -> dict[str, np.ndarray]:
        return {}
