"""The kernels' entry: a leader takes a step through its stages, and a team of threads shares each stage's tasks.

Each thread has a run of tasks, which reads memory in order, and then takes what is left of the others'. No thread is
waited for unless it holds a task, so one that is slow, asleep or not scheduled costs only its own work.
"""

from typing import Any

from ovgenai.runtime.engine.fused.kernels.attention import attend
from ovgenai.runtime.engine.fused.kernels.products import linear, pieces, sort
from ovgenai.runtime.engine.fused.kernels.rows import run_on_row
from ovgenai.runtime.engine.fused.kernels.vectors import (
    atomic_add,
    atomic_load,
    atomic_swap,
    attention_at,
    call_on_lock,
    floats,
    indices,
    instruction_at,
    integers,
    kernel,
    matrix_at,
    operand_at,
    pause,
    stage_at,
    step_at,
    team_at,
)
from ovgenai.runtime.engine.fused.records import COUNT, DISMISS, END, IS_ASLEEP, LOCK, MEMBER_INTEGERS, STAGE, StageKind

_STAGE_BYTES = STAGE.itemsize
_SPINS = 8000
"""About a quarter of a millisecond, which bridges the interpreter's work between two steps."""


@kernel
def _member(team: Any, number: int) -> Any:
    return integers(team.members) + number * MEMBER_INTEGERS


@kernel
def _wait(team: Any, member: Any) -> None:
    """Spin, and then sleep, until the member's count is above 0 or the team is dismissed."""
    spins = 0
    while atomic_load(member + COUNT) <= 0:
        pause()
        spins += 1
        if spins == _SPINS:
            spins = 0
            atomic_swap(member + IS_ASLEEP, 1)
            if team.is_closing:
                return
            if atomic_load(member + COUNT) <= 0 or not atomic_swap(member + IS_ASLEEP, 0):
                call_on_lock(team.acquire, member[LOCK])


@kernel
def _wake(team: Any, member: Any) -> None:
    if atomic_load(member + IS_ASLEEP) and atomic_swap(member + IS_ASLEEP, 0):
        call_on_lock(team.release, member[LOCK])


@kernel
def _linear_tasks(step: Any, instruction: Any, tokens: int) -> int:
    matrix = matrix_at(instruction.detail, 0)
    used = indices(operand_at(step.operands, instruction.c).address)[0] if matrix.experts > 1 else 1
    return used * pieces(matrix, tokens)


@kernel
def _tasks(step: Any, stage: Any) -> int:
    tokens = step.logit_count if stage.is_head else step.token_count
    if stage.kind == StageKind.ROWS or not tokens:
        return tokens
    if stage.kind == StageKind.SORT:
        return 1
    if stage.kind == StageKind.ATTENTION:
        return step.group_count * attention_at(instruction_at(step.instructions, stage.first).detail, 0).kv_heads
    count = 0
    for number in range(stage.first, stage.stop):
        count += _linear_tasks(step, instruction_at(step.instructions, number), tokens)
    return count


@kernel
def _run_task(step: Any, stage: Any, task: int, thread: int) -> None:
    scratch = floats(step.scratch) + thread * step.scratch_floats
    tokens = step.logit_count if stage.is_head else step.token_count
    for number in range(stage.first, stage.stop):
        instruction = instruction_at(step.instructions, number)
        if stage.kind == StageKind.ROWS:
            run_on_row(step, instruction, task, scratch)
        elif stage.kind == StageKind.SORT:
            sort(step, instruction, tokens)
        elif stage.kind == StageKind.ATTENTION:
            attend(step, instruction, task, scratch)
        else:
            count = _linear_tasks(step, instruction, tokens)
            if 0 <= task < count:
                linear(step, instruction, tokens, task, scratch)
            task -= count


@kernel
def _work(team: Any, thread: int) -> None:
    """Take tasks until none is left. The stage cannot change while this thread has a task that it has not reported."""
    done = 0
    for offset in range(team.size):
        member = _member(team, (thread + offset) % team.size)
        while atomic_load(member + COUNT) > 0:
            left = atomic_add(member + COUNT, -1)
            if left > 0:
                _run_task(step_at(team.step, 0), stage_at(team.stage, 0), member[END] - left, thread)
                done += 1
    progress = _member(team, team.size)
    if done and atomic_add(progress + COUNT, done) + done > 0:
        _wake(team, progress)


@kernel
def _share(team: Any, count: int) -> None:
    """Give each thread a run of the tasks. The stage is over when its progress has risen to 1."""
    atomic_swap(_member(team, team.size) + COUNT, 1 - count)
    for thread in range(team.size):
        member = _member(team, thread)
        begin = -(-count * thread // team.size)
        member[END] = -(-count * (thread + 1) // team.size)
        if member[END] > begin:
            atomic_swap(member + COUNT, member[END] - begin)
            _wake(team, member)


@kernel
def entry(address: int, thread: int) -> None:
    """Thread 0 runs the team's step. Each other thread helps with every step, until the team is dismissed."""
    team = team_at(address, 0)
    if thread == DISMISS:
        team.is_closing = 1
        for other in range(1, team.size):
            if atomic_swap(_member(team, other) + IS_ASLEEP, 0):
                call_on_lock(team.release, _member(team, other)[LOCK])
        return
    if thread:
        while not team.is_closing:
            _wait(team, _member(team, thread))
            _work(team, thread)
        return
    step = step_at(team.step, 0)
    for number in range(step.stage_count):
        team.stage = step.stages + number * _STAGE_BYTES
        count = _tasks(step, stage_at(step.stages, number))
        if count == 1:
            _run_task(step, stage_at(step.stages, number), 0, 0)
        elif count:
            _share(team, count)
            _work(team, 0)
            _wait(team, _member(team, team.size))
