"""In the CPU's own precision, which may be bf16, a request's answer does not depend on the one before it."""

import subprocess
import sys

import numpy as np
import openvino as ov
import pytest

import ovgenai
from ovgenai.graphs.load_passes import unfuse_for_one_thread
from tests.support.awkward import picture
from tests.support.families import whisper

TEXTS = ("The cat sat on the table.", "A dog waits by the river.")
CASES = {
    "whisper": (
        ovgenai.WhisperPipeline,
        lambda pipe, turn: pipe.generate(whisper.CHIRP[:: 1 - 2 * turn], vad_filter=False, max_new_tokens=8).scores,
    ),
    "marian": (ovgenai.TranslationPipeline, lambda pipe, turn: pipe.generate(TEXTS[turn], max_new_tokens=8).scores),
    "qwen3_tts-custom": (
        ovgenai.Text2SpeechPipeline,
        lambda pipe, turn: pipe.generate(TEXTS[turn], speaker="ryan", max_new_tokens=4).speeches[0].data,
    ),
    **dict.fromkeys(
        ("qwen3_5", "lfm2_vl"),
        (
            ovgenai.VLMPipeline,
            lambda pipe, turn: (
                pipe.generate(TEXTS[turn], picture(60 + turn * 30, 90), max_new_tokens=8, logprobs=1).scores
            ),
        ),
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_second_request_equals_a_first(package, name):
    kind, ask = CASES[name]
    used, new = (kind(package(name), prefix_cache=False) for _ in range(2))
    first, second = ask(used, 0), ask(used, 1)
    np.testing.assert_allclose(second, ask(new, 1), atol=1e-4)
    assert not np.allclose(first, second, atol=1e-4)


def test_only_a_measured_encoder_gets_coarser_activations(vlm):
    def group(name, precision):
        return (
            vlm(name, precision=precision)
            ._model.compiler.placements["encoder"]
            .properties.get("DYNAMIC_QUANTIZATION_GROUP_SIZE")
        )

    assert (group("idefics3", "auto"), group("idefics3", "f32"), group("qwen2_vl", "auto")) == (128, 0, None)


def test_cross_attention_overrules_bf16(package):
    with pytest.warns(UserWarning, match="INFERENCE_PRECISION_HINT.* is overruled"):
        ovgenai.TranslationPipeline(package("marian"), INFERENCE_PRECISION_HINT="bf16")


ON_ONE_THREAD = """
import sys, ovgenai
from ovgenai.cli import main
for options in ({"threads": 1}, {"NUM_STREAMS": 2}, {"PERFORMANCE_HINT": "THROUGHPUT"}):
    assert ovgenai.LLMPipeline(sys.argv[1], **options).generate(["Hi"], max_new_tokens=2, ignore_eos=True).token_ids[0]
sys.exit(main(["inspect", sys.argv[1]]))
"""


@pytest.mark.slow
def test_one_thread_runs_a_gated_mlp_in_16_bits(package):
    """With AMX, the plugin's fused MLP would end the process."""
    run = subprocess.run([sys.executable, "-c", ON_ONE_THREAD, package("llama")], capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()


def unfused(graph):
    products = [node for node in graph.get_ops() if node.get_type_name() == "Multiply"]
    return sum(node.get_attributes()["auto_broadcast"] == "none" for node in products)


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2, "NUM_STREAMS": 2}], ids=["thread", "streams"])
def test_the_plugin_is_given_no_mlp_to_fuse_for_one_thread(package, monkeypatch, options, backend):
    """Unlike the crash itself, this shows on a CPU without AMX."""
    folder = package("llama")
    compile_model = ov.Core.compile_model
    counts = []

    def counting(core, graph, *settings):
        if "logits" in graph.outputs[0].get_names():
            counts.append(unfused(graph))
        return compile_model(core, graph, *settings)

    monkeypatch.setattr(ov.Core, "compile_model", counting)
    ovgenai.LLMPipeline(folder, ATTENTION_BACKEND=backend, **options)
    assert set(counts) == {2}


@pytest.mark.parametrize(("name", "count"), [("llama", 2), ("phi3", 2), ("gemma3_text", 2), ("granitemoe", 0)])
def test_one_thread_unfuses_each_gated_mlp_and_no_experts(package, name, count):
    graph = ov.Core().read_model(package(name) / "openvino_model.xml")
    unfuse_for_one_thread(graph, {"INFERENCE_NUM_THREADS": 1})
    assert unfused(graph) == count
