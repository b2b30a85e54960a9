"""Qwen3.5's recurrent state over a long prompt, at the default precision."""

import numpy as np
import openvino as ov
import pytest

import ovgenai
from ovgenai.graphs.load_passes import LOGIT_ROWS
from ovgenai.runtime.device.placement import DECODER, Machine, Traits, default_properties
from tests.support import layouts


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_a_slowly_decaying_state_does_not_drift(checkpoint, copied, backend):
    source = copied(checkpoint("qwen3_5_text"))
    tensors = layouts.read_tensors(source)
    for name, tensor in tensors.items():
        if name.endswith(("A_log", "dt_bias")):
            tensor.fill_(-8 if name.endswith("A_log") else 0)
    layouts.write_tensors(source, tensors)
    ids = np.random.default_rng(0).integers(10, 400, (1, 2048))

    def states(precision):
        pipe = ovgenai.LLMPipeline(source, weights="f32", precision=precision, ATTENTION_BACKEND=backend)
        if backend == "PA":
            pipe.generate(ov.Tensor(ids), max_new_tokens=1)
            engine = pipe._model.engine
            block = engine.prefix_cache.evict().states[0]
            tables = engine.backend.storage.states.tensors
            return np.stack([table.data[block].copy() for name, table in tables.items() if "delta" in name])
        request = pipe._model.stages[-1].acquire()
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        request.infer(inputs | {"beam_idx": np.zeros(1, np.int32), LOGIT_ROWS: np.array([ids.size - 1])})
        found = sorted(request.query_state(), key=lambda state: state.name)
        return np.stack([state.state.data.copy() for state in found if "memory" in state.name])

    exact = states("f32")
    assert np.linalg.norm(states("auto") - exact) < 1e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"])
def test_every_stage_of_the_decoder_computes_in_f32_on_any_cpu(name):
    for role in (DECODER, f"{DECODER}.1"):
        properties = default_properties(role, "CPU", "auto", Traits(name), Machine(list, list))
        assert properties["INFERENCE_PRECISION_HINT"] == "f32"
