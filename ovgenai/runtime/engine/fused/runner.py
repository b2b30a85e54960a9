"""The fused runner: it checks a batch, describes it to the kernels, and leads a team of threads through the program."""

import ctypes
import threading
import weakref
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import openvino as ov

from ovgenai.errors import InferenceError
from ovgenai.runtime.engine.blocks import BlockStorage, Forms
from ovgenai.runtime.engine.fused import records
from ovgenai.runtime.engine.fused.library import Entry, Kernels
from ovgenai.runtime.engine.fused.matrices import aligned, lay_out, padded
from ovgenai.runtime.engine.fused.program import Program, Value
from ovgenai.runtime.engine.fused.records import BLOCK_TOKENS, GROUP_TOKENS, PADDING, SEGMENT_TOKENS, Op
from ovgenai.runtime.engine.runner import Batch

_PASS_TOKENS = 256
"""A longer batch goes through the layers in parts, whose rows stay in the CPU's caches."""
_PARTIAL_FLOATS = 8 << 20
"""A pass also ends when attention's partial sums fill this many floats."""
_NO_STORAGE = BlockStorage({}, lambda: None)

_Token = tuple[int, int, int, int]
_Group = tuple[int, int, int]


class Team:
    """The threads that help a leader. They never enter the interpreter, and sleep when there is no step.

    Several runners may share a team, if they take turns.
    """

    def __init__(self, kernels: Kernels, size: int) -> None:
        self.lanes = kernels.lanes
        self.size = size
        entry = kernels.entry
        api = ctypes.pythonapi
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", api))
        free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", api))
        members = _zeros((size + 1) * records.MEMBER_INTEGERS, np.int64).reshape(size + 1, -1)
        record = np.zeros(1, records.TEAM)
        for member in members:
            member[records.LOCK] = lock = allocate()
            acquire(lock, 0)
            weakref.finalize(record, free, lock).atexit = False
        functions = (ctypes.cast(each, ctypes.c_void_p).value for each in (acquire, api.PyThread_release_lock))
        record[0] = (size, members.ctypes.data, 0, 0, 0, *functions)
        self._entry = entry
        self._record = record[0]
        self._address = record.ctypes.data
        self._shared = (record, members)
        weakref.finalize(self, _dismiss, entry, self._shared).atexit = False
        for number in range(1, size):
            threading.Thread(target=_help, args=(entry, self._shared, number), name="ovgenai-step", daemon=True).start()

    def lead(self, step_address: int) -> None:
        self._record["step"] = step_address
        self._entry(self._address, 0)


def _help(entry: Entry, shared: tuple[np.ndarray, ...], number: int) -> None:
    entry(shared[0].ctypes.data, number)


def _dismiss(entry: Entry, shared: tuple[np.ndarray, ...]) -> None:
    entry(shared[0].ctypes.data, records.DISMISS)


class FusedRunner:
    """A token's results do not depend on what shares its step, or on how its sequence was cut into steps."""

    name = "fused"

    def __init__(self, program: Program, outputs: list[Value], team: Team) -> None:
        self._program = program
        self._team = team
        self._weights = lay_out(program.matrices, team.lanes, team.size)
        program.matrices.clear()
        self._assembly = assembly = program.assembled(outputs)
        self._is_two_way = any(layer["is_two_way"] for layer in program.layers)
        self._partial_floats = max((int(each["heads"] * each["partial_floats"]) for each in program.layers), default=1)
        self._operands = np.zeros(len(assembly.buffers), records.OPERAND)
        self._caches = np.zeros(2 * len(program.layers), np.int64)
        self._block_count = 0
        """Of the storage whose addresses `_caches` has. It is 0 while there is none."""
        scratch_floats = padded(program.scratch_floats, PADDING)
        self._scratch = aligned(team.size * scratch_floats)
        self._steps = np.zeros(1, records.STEP)
        self._step = step = self._steps[0]
        step["operands"] = self._operands.ctypes.data
        step["instructions"] = assembly.instructions.ctypes.data
        step["stages"] = assembly.stages.ctypes.data
        step["stage_count"] = len(assembly.stages)
        step["caches"] = self._caches.ctypes.data
        step["scratch"] = self._scratch.ctypes.data
        step["scratch_floats"] = scratch_floats
        self._partials = aligned(0)
        self._reserve_rows(1)
        self._step_address = self._steps.ctypes.data

    def run(self, batch: Batch, storage: BlockStorage) -> np.ndarray:
        return self.outputs(batch, storage)[0]

    def run_on_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """The outputs of a program without attention."""
        count = len(rows)
        blocks = np.zeros(count, np.int32)
        begins = np.array([0, count])
        batch = Batch(rows, np.arange(count)[None], blocks[:1], begins, blocks, begins, np.arange(count), blocks[:0])
        return self.outputs(batch, _NO_STORAGE)

    def outputs(self, batch: Batch, storage: BlockStorage) -> list[np.ndarray]:
        """Each output of the program: the head's for the batch's `logit_rows`, and any other for all its tokens."""
        if not self._block_count:
            self._attach(storage)
        blocks = np.ascontiguousarray(batch.blocks, np.int32)
        logit_rows = batch.logit_rows.tolist()
        is_in_order = all(before < after for before, after in pairwise([-1, *logit_rows, len(batch.inputs)]))
        _check(is_in_order and blocks.view(np.uint32).max(initial=0) < self._block_count)
        self._step["blocks"] = blocks.ctypes.data
        results = [self._result(number, len(logit_rows), len(batch.inputs)) for number in self._assembly.outputs]
        first = first_logit = 0
        for tokens, groups, partials in self._passes(batch):
            stop = first + len(tokens)
            wanted = [row - first for row in logit_rows if first <= row < stop]
            self._describe(tokens, groups, partials, wanted)
            for buffer, value in self._fed:
                buffer[: len(tokens)] = value.feed(batch.inputs[first:stop], batch.positions[:, first:stop])  # type: ignore[misc]
            for number, result in zip(self._assembly.outputs, results, strict=True):
                row = first_logit if self._assembly.buffers[number].is_head else first
                self._operands[number] = (result.ctypes.data + row * result.strides[0], result.strides[0] // 4)
            self._team.lead(self._step_address)
            first = stop
            first_logit += len(wanted)
        return results

    def detach(self) -> None:
        self._block_count = 0

    def _attach(self, storage: BlockStorage) -> None:
        counts = []
        for place, (name, (kind, shape)) in enumerate(cache_forms(self._program).items()):
            tensor = storage.tensors[name]
            _check(tensor.element_type == kind and list(tensor.shape)[1:] == shape)
            self._caches[place] = tensor.data.ctypes.data
            counts.append(tensor.shape[0])
        self._block_count = min(counts, default=1)

    def _result(self, number: int, logit_count: int, token_count: int) -> np.ndarray:
        """The kernels write an output in place. Only a matrix product keeps within its row."""
        value = self._assembly.buffers[number]
        stride = value.width if value.op is Op.LINEAR else value.width + PADDING
        return np.empty((logit_count if value.is_head else token_count, stride), np.float32)[:, : value.width]

    def _passes(self, batch: Batch) -> Iterator[tuple[list[_Token], list[_Group], int]]:
        """The TOKEN and GROUP records of each part of the batch, and its number of partial sums for each head."""
        tokens: list[_Token] = []
        groups: list[_Group] = []
        partials = 0
        begins = batch.token_begins.tolist()
        tables = batch.block_begins.tolist()
        _check(
            begins[0] == 0 and begins[-1] == len(batch.inputs) and tables[0] == 0 and tables[-1] == len(batch.blocks)
        )
        sequences = zip(batch.past_lengths.tolist(), pairwise(begins), pairwise(tables), strict=True)
        for past, (begin, stop), (table, table_stop) in sequences:
            count = stop - begin
            _check(past >= 0 and count > 0 and past + count <= (table_stop - table) * BLOCK_TOKENS)
            ends = _picture_ends(batch.inputs[begin:stop, -1]) if self._is_two_way else range(1, count + 1)
            for start in range(0, count, GROUP_TOKENS):
                is_full = len(tokens) >= _PASS_TOKENS or partials * self._partial_floats >= _PARTIAL_FLOATS
                if is_full and (not start or ends[start - 1] == start):
                    yield tokens, groups, partials
                    tokens = []
                    groups = []
                    partials = 0
                members = range(start, min(start + GROUP_TOKENS, count))
                segments = -(-(past + ends[members[-1]]) // SEGMENT_TOKENS)
                groups += [(len(tokens), len(members), segment) for segment in range(segments)]
                for member in members:
                    tokens.append((past + member, past + ends[member], table, partials))
                    partials += segments
        yield tokens, groups, partials

    def _describe(self, tokens: list[_Token], groups: list[_Group], partials: int, logit_rows: list[int]) -> None:
        step = self._step
        if len(tokens) > len(self._tokens):
            self._reserve_rows(max(len(tokens), min(2 * len(self._tokens), _PASS_TOKENS + GROUP_TOKENS)))
        if partials * self._partial_floats > len(self._partials):
            self._partials = aligned(2 * partials * self._partial_floats)
            step["partials"] = self._partials.ctypes.data
        self._groups = np.array(groups, np.int64)
        self._tokens[: len(tokens)] = tokens
        self._logit_rows[: len(logit_rows)] = logit_rows
        step["groups"] = self._groups.ctypes.data
        step["group_count"] = len(groups)
        step["token_count"] = len(tokens)
        step["logit_count"] = len(logit_rows)

    def _reserve_rows(self, count: int) -> None:
        buffers = []
        for number, value in enumerate(self._assembly.buffers):
            stride = padded(value.width, 32) + PADDING + 16  # an odd number of cache lines spreads rows over the sets
            is_own = value.constant is None and number not in self._assembly.outputs
            buffers.append(_zeros(count * stride).reshape(count, stride) if is_own else value.constant)
        tokens = np.zeros((count, records.TOKEN.itemsize // 8), np.int64)
        logit_rows = np.zeros(count, np.int64)
        self._buffers = buffers
        self._tokens = tokens
        self._logit_rows = logit_rows
        self._step["tokens"] = tokens.ctypes.data
        self._step["logit_rows"] = logit_rows.ctypes.data
        self._fed = []
        for number, (value, buffer) in enumerate(zip(self._assembly.buffers, buffers, strict=True)):
            if buffer is not None:
                self._operands[number] = (buffer.ctypes.data, buffer.shape[1] if value.constant is None else 0)
            if value.feed and buffer is not None:
                self._fed.append((buffer[:, : value.width], value))


def cache_forms(program: Program) -> Forms:
    """The KV cache's tensors, named and laid out as OpenVINO's paged attention has them."""
    return {
        f"{kind}_cache.{number}": (ov.Type.f16, [int(layer["kv_heads"]), BLOCK_TOKENS, int(layer["size"])])
        for number, layer in enumerate(program.layers)
        for kind in ("key", "value")
    }


def _picture_ends(flags: np.ndarray) -> list[int]:
    """For each token, the end of the run of flagged tokens that it is in, or else its own end."""
    is_flagged = (flags > 0.5).tolist()
    ends = list(range(1, len(flags) + 1))
    for place in reversed(range(len(flags) - 1)):
        if is_flagged[place] and is_flagged[place + 1]:
            ends[place] = ends[place + 1]
    return ends


def _zeros(count: int, kind: type = np.float32) -> np.ndarray:
    """Padding is computed on too, where stray denormal numbers would be slow."""
    values = aligned(count, kind)
    values.fill(0)
    return values


def _check(is_right: object) -> None:
    if not is_right:
        raise InferenceError("The fused step was given a batch that does not fit its KV cache.")
