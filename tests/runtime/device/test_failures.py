"""A call that fails, as for want of memory, is an error on any number of threads, and the next call works."""

import subprocess
import sys
from functools import partial

import numpy as np
import openvino as ov
import openvino.opset15 as op
import pytest

import ovgenai
from ovgenai.runtime.device.compiler import Compiled
from ovgenai.runtime.device.pool import InferRequestPool

UNDER_A_CAP = """
import resource, sys, numpy, openvino, psutil, ovgenai
pipe = ovgenai.LLMPipeline(sys.argv[1], threads=int(sys.argv[2]), ATTENTION_BACKEND=sys.argv[3], prefix_cache=False)
def ask(length):
    return pipe.generate(openvino.Tensor(numpy.arange(length)[None] % 200), max_new_tokens=4).token_ids
ask(9)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms, -1))
try:
    print(ask(4000))
except (ovgenai.InferenceError, MemoryError):
    print("failed")
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(ask(4000))
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_call_raises_and_its_requests_are_not_used_again(threads):
    x = op.parameter([-1], ov.Type.f32, name="x")
    graph = ov.Model([op.result(op.relu(op.reshape(x, op.constant([2, -1]), False)))], [x])
    compile_graph = partial(ov.Core().compile_model, graph, "CPU", {"INFERENCE_NUM_THREADS": threads})
    pool = InferRequestPool(Compiled(compile_graph, "halves", ()), "halving")
    bystander = pool.create()
    assert pool.run({"x": np.ones(4, np.float32)}).shape == (2, 2)
    with pytest.raises(ovgenai.InferenceError, match=r"The halving failed: .*conflicts"):
        pool.run({"x": np.ones(5, np.float32)})
    assert pool.run({"x": np.ones(6, np.float32)}).shape == (2, 3)
    with pytest.raises(ovgenai.InferenceError, match="failed for another request"):
        pool.infer(bystander, {"x": np.ones(4, np.float32)})


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_cached_prefix_is_safe_to_use_after_a_failure(package, monkeypatch, backend):
    def fail(*_):
        raise RuntimeError("Failed to allocate 9 bytes")

    pipe = ovgenai.LLMPipeline(package("llama"), precision="f32", ATTENTION_BACKEND=backend)
    ask = partial(pipe.generate, max_new_tokens=9)
    expected = ask("The harbour lantern is copper. " * 30)
    with monkeypatch.context() as patch, pytest.raises(ovgenai.InferenceError, match="out of memory"):
        patch.setattr(InferRequestPool, "_call", fail)
        ask("Another.", apply_chat_template=False)
    assert ask("The harbour lantern is copper. " * 30) == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize(("threads", "backend"), [(1, "PA"), (2, "PA"), (1, "SDPA")])
def test_running_out_of_memory_is_an_error_and_the_request_works_afterwards(package, threads, backend):
    pipe = ovgenai.LLMPipeline(package("llama"), threads=threads, ATTENTION_BACKEND=backend)
    expected = pipe.generate(ov.Tensor(np.arange(4000)[None] % 200), max_new_tokens=4).token_ids
    command = [sys.executable, "-c", UNDER_A_CAP, package("llama"), str(threads), backend]
    assert subprocess.check_output(command, text=True).splitlines() == ["failed", str(expected)]
