"""The fused runner's promises: equal bits, checked indices, quiet threads, and no waiting for the compiler."""

import shutil
import subprocess
import threading
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ovgenai
from ovgenai import machine
from ovgenai.errors import InferenceError, InputError
from ovgenai.runtime.engine.backend import Span
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.engine.fused.library import Declined
from ovgenai.runtime.engine.fused.matrices import Matrix
from ovgenai.runtime.engine.fused.program import Program
from ovgenai.runtime.engine.fused.records import Op
from ovgenai.runtime.engine.runner import Batch
from tests.support.waiting import is_soon

PROMPT = "The harbour lantern is copper. " * 6
GREEDY = {"max_new_tokens": 24, "ignore_eos": True}


@pytest.fixture(scope="module", params=[("llama", "int8"), ("granitemoe", "int4")], ids=str)
def pipe(request, package):
    with ovgenai.LLMPipeline(package(*request.param), prefix_cache=False) as pipe:
        yield pipe


def span(slot, tokens):
    return Span(slot, tokens, slot.length + np.arange(len(tokens))[None], len(tokens))


@given(st.integers(0, 99), st.lists(st.lists(st.integers(0, 40), min_size=3, max_size=3), min_size=1, max_size=4))
def test_a_rows_logits_do_not_depend_on_what_shares_its_step(pipe, seed, steps):
    backend = pipe._model.engine.backend
    rng = np.random.default_rng(seed)
    slots = [backend.create({}) for _ in range(3)]
    tokens, logits = ([[] for _ in slots] for _ in range(2))
    for counts in filter(any, steps):
        parts = {number: rng.integers(0, 200, count) for number, count in enumerate(counts) if count}
        rows = iter(backend.extend([span(slots[number], part) for number, part in parts.items()]))
        for number, part in parts.items():
            tokens[number] += part.tolist()
            logits[number] += [next(rows) for _ in part]
    for slot, own, together in zip(slots, tokens, logits, strict=True):
        backend.truncate(slot, 0)
        np.testing.assert_array_equal([backend.extend([span(slot, np.array([token]))])[0] for token in own], together)
        backend.release(slot)


def test_a_prompt_gives_the_same_scores_alone_in_a_batch_and_with_drafts(pipe):
    alone = pipe.generate([PROMPT], logprobs=1, **GREEDY)
    batched = pipe.generate(["Hi", PROMPT, PROMPT[9:]], logprobs=1, **GREEDY)
    drafted = pipe.generate([PROMPT], logprobs=1, prediction=alone.texts[0], **GREEDY)
    assert alone.logprobs[0] == batched.logprobs[1] == drafted.logprobs[0]


@pytest.mark.parametrize(
    "damage",
    [
        {"blocks": [-1, 0]},
        {"blocks": [0, 1 << 20]},
        {"past_lengths": [30]},
        {"past_lengths": [-1]},
        {"token_begins": [0, 41]},
        {"block_begins": [0, 3]},
        {"logit_rows": [40]},
        {"logit_rows": [-1]},
        {"logit_rows": [3, 3]},
    ],
    ids=str,
)
def test_a_batch_that_points_outside_is_refused(pipe, damage):
    backend = pipe._model.engine.backend
    slot = backend.create({})
    whole = span(slot, np.arange(40))
    backend.extend([whole])
    slot.length = 0
    batch = replace(Batch.of([whole]), **{name: np.array(values) for name, values in damage.items()})
    with pytest.raises(InferenceError, match="does not fit"):
        backend.runner.run(batch, backend.storage)
    backend.release(slot)


@pytest.mark.parametrize("token", [-1, 1 << 20])
def test_a_token_beyond_the_table_is_refused(pipe, token):
    backend = pipe._model.engine.backend
    slot = backend.create({})
    with pytest.raises(InputError, match="beyond the model's"):
        backend.extend([span(slot, np.array([token]))])
    backend.release(slot)


@pytest.mark.parametrize(
    "build",
    [
        lambda program, x: program.gather(x, np.array([8])),
        lambda program, x: program.gather(x, np.array([-1])),
        lambda program, x: program.normalise(x, 3, 0.1, is_centred=False),
        lambda program, x: program.rotate(x, 4, x, x),
        lambda program, x: program.elementwise(Op.ADD, x, program.constant(np.zeros(7))),
        lambda program, x: program.linear(x, Matrix("i8", np.zeros((4, 9), np.uint8), np.ones((4, 1)), None)),
        lambda program, x: program.attend(x, x, x, 3, 1.0, 0, is_two_way=False),
        lambda program, x: program.route(x, 9),
        lambda program, x: program.sort(x),
        lambda program, x: program.look_up(np.zeros(7), program.route(x, 2)[1]),
    ],
)
def test_a_graph_with_sizes_that_do_not_fit_is_declined(build):
    program = Program()
    with pytest.raises(Declined, match="sizes"):
        build(program, program.fed(8, None))


def helpers():
    return {thread.native_id for thread in threading.enumerate() if thread.name == "ovgenai-step"}


@pytest.mark.parametrize(("threads", "expected"), [(None, 3), (2, 1), (9, 3)])
def test_helpers_keep_to_the_cores_sleep_when_idle_and_end_with_the_model(package, monkeypatch, threads, expected):
    monkeypatch.setattr(machine, "usable_cores", lambda counts_siblings: 4)
    others = helpers()
    with ovgenai.LLMPipeline(package("llama", "int8"), threads=threads) as pipe:
        pipe.generate(PROMPT, **GREEDY)
        own = helpers() - others
        assert len(own) == expected
        if psutil.LINUX:  # only there is a thread also a process
            assert is_soon(lambda: all(psutil.Process(each).status() == psutil.STATUS_SLEEPING for each in own))
            switches = [psutil.Process(each).num_ctx_switches() for each in own]
            time.sleep(0.2)
            assert [psutil.Process(each).num_ctx_switches() for each in own] == switches
    assert is_soon(lambda: not own & helpers(), collecting=True)


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 6), ("250000 100000", 2), ("10000 100000", 1)])
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, quota, cores):
    (tmp_path / "cpu.max").write_text(quota, "ascii")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(6)))
    assert machine.usable_cores(counts_siblings=True) == cores


@pytest.fixture
def no_kernels(package, monkeypatch, tmp_path):
    """The compiled kernels, where they are now looked for, and the stand-in for starting their compiler."""
    package("llama", "int8")
    compiled = library.compiled(library.best_target())
    monkeypatch.setenv("OVGENAI_KERNELS", str(tmp_path))
    with mock.patch.object(subprocess, "Popen") as started:
        yield compiled, tmp_path / compiled.name, started


def test_openvino_serves_until_the_kernels_are_ready_and_hands_its_cache_over(package, no_kernels):
    compiled, awaited, started = no_kernels
    awaited.write_bytes(compiled.read_bytes()[:-1])
    with ovgenai.LLMPipeline(package("llama", "int8")) as pipe:
        assert str(awaited) in started.call_args.args[0]
        before = pipe.generate([PROMPT], logprobs=1, **GREEDY)
        shutil.copy(compiled, awaited)
        assert is_soon(lambda: pipe.generate(["Hi"], max_new_tokens=1).perf_metrics.runner == "fused")
        after = pipe.generate([PROMPT], logprobs=1, **GREEDY)
    assert before.perf_metrics.runner == "openvino"
    assert after.usage.cached_tokens == after.usage.prompt_tokens - 1
    assert after.token_ids[0][0] == before.token_ids[0][0]
    assert after.logprobs[0][0].logprob == pytest.approx(before.logprobs[0][0].logprob, abs=0.1)


def test_a_compiler_that_failed_is_not_started_again_and_inspect_says_so(package, no_kernels, cli):
    _, awaited, started = no_kernels
    library.failure_file(awaited).touch()
    with ovgenai.LLMPipeline(package("llama", "int8")) as pipe:
        assert pipe.generate(["Hi"], max_new_tokens=1).perf_metrics.runner == "openvino"
    assert not started.called
    assert "openvino, since its kernels failed to compile" in cli("inspect", package("llama", "int8"))[1]
