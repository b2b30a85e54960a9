"""The records through which Python describes a step to the kernels. Fields that name an array hold its address."""

from enum import IntEnum

import numpy as np

BLOCK_TOKENS = 32
SEGMENT_TOKENS = 256
"""Attention sums each such run of keys apart, so that threads can share a sequence without changing a bit."""
GROUP_TOKENS = 16
"""The most tokens of one sequence that attend together."""
FEW_TOKENS = 16
"""Up to this many, a matrix product waits for memory and not for arithmetic."""
PADDING = 64
"""Every row of floats is followed by this many, which a kernel may read and overwrite."""
HEADER = 16
"""The floats before a packed row's values. The first is the row's unit."""


class Op(IntEnum):
    """What an instruction does to each token's row. The kernels give the formulas."""

    ADD = 0
    MULTIPLY = 1
    ACTIVATE = 2
    NORMALISE = 3
    ROTATE = 4
    GATHER = 5
    JOIN = 6
    SELECT = 7
    PACK = 8
    STORE = 9
    MERGE = 10
    ROUTE = 11
    RESCALE = 12
    LOOK_UP = 13
    MIX = 14
    SORT = 15
    LINEAR = 16
    ATTEND = 17


class Activation(IntEnum):
    SILU = 0
    GELU_TANH = 1
    GELU = 2
    RELU = 3
    TANH = 4
    SIGMOID = 5


class Format(IntEnum):
    """How a matrix's levels are stored. The unsigned ones have a scale and a zero point for each group of inputs."""

    UINT4 = 0
    UINT8 = 1
    INT8 = 2
    F16 = 3
    F32 = 4


class StageKind(IntEnum):
    """How a stage's work is shared among threads."""

    ROWS = 0
    """A task takes one token through all of the stage's instructions."""
    SORT = 1
    """One task lists each expert's tokens."""
    LINEAR = 2
    """A task multiplies all the tokens by a piece of a matrix."""
    ATTENTION = 3
    """A task is a group of tokens, one head of keys, and one segment."""


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f4") for name in floats.split()]
    return np.dtype(fields, align=True)


OPERAND = _record("address stride")
"""A row of floats for each token, `stride` floats apart. A constant has the stride 0."""
INSTRUCTION = _record("op out a b c width size count detail", "value")
"""`out`, `a`, `b` and `c` number operands. `detail` is a MATRIX, an ATTENTION or a table of indices."""
STAGE = _record("kind first stop is_head")
"""A range of instructions. Those of the head run only for the tokens that need logits."""
MATRIX = _record(
    "format address panels panel_bytes inputs outputs group group_count group_lines "
    "packed_floats piece wide_piece experts chosen sharing"
)
"""`experts` matrices of `outputs` rows. Each token takes `chosen` of them, and `sharing` of those read one input.

A matrix is a run of panels, each with as many rows as a vector has lanes. A panel is a run of lines, which have four
bytes for each of its rows. Each group of inputs has `group_lines` of levels and, if they are unsigned, a line with its
scales and then its zero points in f16. The panel's last line has a factor for each row, in f32.

A task takes a `piece` of that many panels, or a `wide_piece` in a step of more than FEW_TOKENS.
"""
ATTENTION = _record("layer heads kv_heads size window is_two_way partial_floats", "scale")
TOKEN = _record("place end blocks partial")
"""Its place in its sequence, the end of its picture or else `place + 1`, its block table, and its first partial sum."""
GROUP = _record("first count segment")
STEP = _record(
    "operands instructions stages stage_count tokens token_count groups group_count logit_rows logit_count "
    "blocks caches partials scratch scratch_floats"
)
TEAM = _record("size members step stage is_closing acquire release")
"""`acquire` and `release` are the interpreter's functions for the locks on which threads sleep."""

MEMBER_INTEGERS = 16
"""Each thread has this many integers on cache lines of its own. One more set counts the finished tasks of a stage."""
COUNT, END, IS_ASLEEP, LOCK = range(4)
"""A member's integers: how many tasks of its share are left, where that share ends, and how to wake the thread."""
DISMISS = -1
"""In place of a thread's number, it makes the kernels' entry end the team's other threads."""
