"""The stateful backend: each sequence's KV cache is the state of an OpenVINO infer request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.graphs.decoder import RECURRENT
from ovgenai.graphs.load_passes import LOGIT_ROWS
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.backend import CHUNK_TOKENS, SNAPSHOTS, DeviceLimits, Span


@dataclass(eq=False)
class _Lane:
    """An infer request for each stage, with the forks of one sequence as the rows of their batch."""

    requests: list[ov.InferRequest]
    extra_inputs: Mapping[str, np.ndarray]
    attention_mask: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The attention mask over its KV cache: 0 where a token was dropped."""
    slots: int = 1
    snapshots: dict[int, list[np.ndarray]] = field(default_factory=dict)
    """The recurrent states as they were at some lengths."""

    def states(self, *, is_recurrent: bool) -> list[Any]:
        found = (state for request in self.requests for state in request.query_state())
        return [state for state in found if state.name.startswith(RECURRENT) == is_recurrent]


@dataclass(eq=False)
class _Slot:
    lane: _Lane
    row: int = 0
    extra: tuple[dict[str, np.ndarray], ...] = ()
    """The extra outputs of each call."""
    source: int = 0
    """Its row of the further inputs, on which it starts when it is empty."""


class StatefulBackend:
    can_batch = False
    limits = DeviceLimits(requests_at_once=1)
    runner_name = "openvino"

    def __init__(
        self,
        stages: Sequence[InferRequestPool],
        position_axes: int = 1,
        extra: Mapping[str, int] = MappingProxyType({}),
        *,
        skips_masked: bool = False,
        uses_npu: bool = False,
        uses_gpu: bool = False,
        can_truncate: bool = True,
    ) -> None:
        """`extra` has the stage that gives each extra output."""
        self._stages, self._extra, self._skips_masked, self._uses_npu = stages, extra, skips_masked, uses_npu
        self.can_append, self.can_truncate = not uses_npu, can_truncate
        self.can_speculate = self.can_append and can_truncate and skips_masked and not extra
        self._tokens_input = "input_ids" if "input_ids" in stages[0].inputs else "inputs_embeds"
        self.position_axes = position_axes
        self._blank_token = None
        if uses_gpu:
            _, _, *width = stages[0].compiled.input(self._tokens_input).get_partial_shape()
            self._blank_token = np.zeros([1, *(each.get_length() for each in width)], np.float32 if width else np.int64)

    def create(self, extra_inputs: Mapping[str, np.ndarray]) -> _Slot:
        return _Slot(_Lane([stage.acquire() for stage in self._stages], extra_inputs))

    def extend(self, spans: Sequence[Span]) -> np.ndarray:
        logits: dict[_Slot, np.ndarray] = {}
        for lane in dict.fromkeys(span.slot.lane for span in spans):
            batch = [span for span in spans if span.slot.lane is lane]
            logits.update(zip((span.slot for span in batch), self._extend_lane(lane, batch), strict=True))
        return np.concatenate([logits[span.slot] for span in spans])

    def _extend_lane(self, lane: _Lane, batch: list[Span]) -> np.ndarray:
        tokens, positions = np.stack([span.inputs for span in batch]), np.stack([span.positions for span in batch], 1)
        count, wanted = tokens.shape[1], batch[0].logit_rows
        if self._uses_npu and count == 1 and not len(lane.attention_mask):
            # The NPU takes a single token for the next of whatever a request ran before, even after a reset.
            lane.requests = [stage.create() for stage in self._stages]
        lane.attention_mask = np.append(lane.attention_mask, np.ones(count, np.int64))
        inputs = {
            self._tokens_input: tokens,
            "attention_mask": np.tile(lane.attention_mask, (len(batch), 1)),
            "position_ids": positions if self.position_axes > 1 else positions[0],
            "beam_idx": np.array([span.slot.row for span in batch], np.int32),
            LOGIT_ROWS: np.arange(count - wanted, count, dtype=np.int64),
            **lane.extra_inputs,
        }
        for stage, request in zip(self._stages, lane.requests, strict=True):
            inputs["inputs_embeds"] = output = stage.infer(request, inputs)[:, -count:]  # the NPU pads on the left
        if batch[0].is_snapshot:
            saved = [state.state.data.copy() for state in lane.states(is_recurrent=True)]
            latest = list(lane.snapshots.items())[1 - SNAPSHOTS :]
            lane.snapshots = dict(latest) | {int(lane.attention_mask.sum()): saved}
        extra = {name: lane.requests[stage].get_tensor(name).data for name, stage in self._extra.items()}
        for row, span in enumerate(batch):
            span.slot.row = row
            if extra:
                span.slot.extra += ({name: values[row, -count:].copy() for name, values in extra.items()},)
        return output[:, output.shape[1] - wanted :]

    def has_room(self, ranges: Sequence[range]) -> bool:
        """Each slot has a KV cache of its own, so none is ever preempted."""
        return True

    def is_lost(self, slot: _Slot) -> bool:
        return not all(map(InferRequestPool.is_usable, self._stages, slot.lane.requests))

    def reach(self, slot: _Slot, length: int) -> int:
        if self.can_truncate or length >= slot.lane.attention_mask.sum():
            return length
        return max((saved for saved in slot.lane.snapshots if saved <= length), default=0)

    def truncate(self, slot: _Slot, length: int) -> int:
        """Dropped tokens are masked, which is free, until they outnumber the live ones. Then the state is rewritten."""
        lane = slot.lane
        if self.is_lost(slot):
            lane.requests = []  # so that the failed graph is freed before it is compiled again
            lane.requests = [stage.acquire() for stage in self._stages]
            lane.attention_mask = lane.attention_mask[:0]
        live = np.flatnonzero(lane.attention_mask)
        length = min(length, len(live))
        if length < len(live) and not self.can_truncate:
            length = self._restore(lane, length)
        lane.attention_mask[live[length:]] = 0
        if slot.extra:
            slot.extra = ({name: values[:length] for name, values in self.extra_outputs(slot).items()},)
        if not length:
            for request in lane.requests:
                request.reset_state()
            lane.attention_mask = lane.attention_mask[:0]
            slot.row = slot.source
        elif len(lane.attention_mask) > (2 * length if self._skips_masked else length):
            for state in lane.states(is_recurrent=False):
                state.state = ov.Tensor(state.state.data.take(live[:length], axis=2))
            lane.attention_mask = np.ones(length, np.int64)
        return length

    def _restore(self, lane: _Lane, most: int) -> int:
        """Put back the recurrent states of the last snapshot within `most` tokens, and return its length."""
        lane.snapshots = {length: saved for length, saved in lane.snapshots.items() if length <= most}
        if length := max(lane.snapshots, default=0):
            for state, values in zip(lane.states(is_recurrent=True), lane.snapshots[length], strict=True):
                state.state = ov.Tensor(values)
        return length

    def fork(self, slot: _Slot, row: int | None = None) -> _Slot:
        if self._uses_npu:
            raise InputError(
                "The NPU decodes one sequence at a time. Set num_beams and num_return_sequences to 1, "
                "or put the decoder on the CPU or a GPU."
            )
        slot.lane.slots += 1
        if row is None:
            return _Slot(slot.lane, slot.row, slot.extra, slot.source)
        return _Slot(slot.lane, row, slot.extra, row)

    def dump(self, slot: _Slot, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        states = [state.state.data[slot.row] for state in _by_name(slot.lane)] if numbers else []
        live = np.flatnonzero(slot.lane.attention_mask)
        for number in numbers:
            places = live[number * CHUNK_TOKENS :][:CHUNK_TOKENS]
            yield np.concatenate([values[:, places].ravel().view(np.uint8) for values in states])

    def load(self, slot: _Slot, chunks: Iterable[np.ndarray]) -> int:
        chunks = list(chunks)
        start = 0
        if chunks and self._blank_token is not None:  # until a request has run, the GPU's states have no shape
            self._extend_lane(slot.lane, [Span(slot, self._blank_token, np.zeros((self.position_axes, 1), np.int64))])
        for state in _by_name(slot.lane) if chunks else ():
            empty = state.state.data
            _, heads, _, size = empty.shape
            part = slice(start, start := start + heads * CHUNK_TOKENS * size * empty.itemsize)
            pieces = [chunk[part].view(empty.dtype).reshape(1, heads, CHUNK_TOKENS, size) for chunk in chunks]
            state.state = ov.Tensor(np.concatenate(pieces, 2))
        slot.lane.attention_mask = np.ones(len(chunks) * CHUNK_TOKENS, np.int64)
        return len(slot.lane.attention_mask)

    def release(self, slot: _Slot) -> None:
        slot.lane.slots -= 1
        if not slot.lane.slots:
            for stage, request in zip(self._stages, slot.lane.requests, strict=False):
                stage.release(request)

    def extra_outputs(self, slot: _Slot) -> dict[str, np.ndarray]:
        return {name: np.concatenate([call[name] for call in slot.extra]) for name in self._extra if slot.extra}

    def take_extra_outputs(self, slot: _Slot) -> dict[str, np.ndarray]:
        """Those since the last such call, for a slot that is read after each step and never truncated."""
        outputs, slot.extra = self.extra_outputs(slot), ()
        return outputs


def _by_name(lane: _Lane) -> list[Any]:
    """The KV cache's states, in an order that is the same in every process."""
    return sorted(lane.states(is_recurrent=False), key=lambda state: state.name)
