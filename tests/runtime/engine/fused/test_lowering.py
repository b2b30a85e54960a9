"""Each family's quantised decoder as a fused step, against OpenVINO in f32 on the same weights."""

import json
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ovgenai
from tests.support import catalogue
from tests.support.awkward import picture

PROMPT = "The harbour lantern is copper, and the ferry leaves at nine. " * 3
TEXT = [name for name in (*catalogue.TEXT, "gemma4-moe_text") if name not in (*catalogue.RECURRENT, "gpt_oss")]
VISION = ["idefics3", "qwen2_vl", "qwen3_vl", "gemma3", "gemma4", "glm_ocr"]
"""One for each kind of position, mask and further input."""
INT4 = ["llama", "gpt2", "granitemoe"]


@pytest.mark.parametrize(
    ("name", "weights"), [*((name, "int8") for name in TEXT + VISION), *((name, "int4") for name in INT4)]
)
def test_the_logits_are_openvinos(package, name, weights):
    """Both get the spans that the fused step's answer led to. Only its f16 cache and 16-bit inputs differ."""
    folder = package(name, weights)
    with ovgenai.VLMPipeline(folder, speculation=False) as pipe:
        backend = pipe._model.engine.backend
        with mock.patch.object(backend, "extend", wraps=backend.extend) as extend:
            images = [picture(130, 90)] * (name in VISION)
            result = pipe.generate(PROMPT, images=images, max_new_tokens=4, ignore_eos=True)
        spans = [call.args[0][0] for call in extend.call_args_list]
        fused = logits_of(backend, spans)
    with ovgenai.VLMPipeline(folder, precision="f32") as pipe:
        exact = logits_of(pipe._model.engine.backend, spans)
    assert result.perf_metrics.runner == "fused"
    errors = np.linalg.norm(fused - exact, axis=1) / np.linalg.norm(exact, axis=1)
    is_near_tie = (errors > 0.05) & ("moe" in name)  # another expert is chosen, and all later tokens see that one
    compared = errors[~np.logical_or.accumulate(is_near_tie)]
    assert len(compared) >= 20
    assert compared.max() < 0.005


def logits_of(backend, spans):
    slot = backend.create({})
    return np.vstack([backend.extend([replace(span, slot=slot, logit_rows=len(span.inputs))]) for span in spans])


@pytest.mark.parametrize(
    ("name", "weights", "runner", "reason"),
    [
        ("llama", "int8", "fused", "kernels cover all its layers"),
        ("llama", "f32", "openvino", "its weights are not int8 or int4"),
        ("lfm2", "int8", "openvino", "it has recurrent layers"),
        ("gpt_oss", "int8", "openvino", r"the kernels lack its \w+ node \S+"),
    ],
)
def test_inspect_names_the_runner_that_run_reports(package, cli, name, weights, runner, reason):
    folder = package(name, weights)
    assert any(
        line.split(None, 2)[:2] == ["runner", f"{runner},"] and re.search(f"{reason}$", line)
        for line in cli("inspect", folder)[1].splitlines()
    )
    assert json.loads(cli("run", folder, "Hi", "--max-new-tokens", 2, "--json")[1])["timing"]["runner"] == runner


@pytest.mark.parametrize(
    "flags", [["--no-fused-decode"], ["--precision", "f32"], ["--property", "KV_CACHE_PRECISION=u8"], ["--profile"]]
)
def test_a_setting_for_openvino_keeps_openvino(package, cli, flags):
    _, printed, _ = cli("run", package("llama", "int8"), "Hi", "--max-new-tokens", 2, "--json", *flags)
    assert json.loads(printed)["timing"]["runner"] == "openvino"
