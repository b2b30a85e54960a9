"""What ovgenai hands the NPU plugin compiles. Without an NPU its compiler runs offline, and nothing is executed."""

import json
from contextlib import suppress

import openvino as ov
import pytest

import ovgenai
from tests.devices.stand_ins import HERE, has_real, on_windows
from tests.support import catalogue

pytestmark = [pytest.mark.npu, pytest.mark.slow]
PLATFORMS = {"3720": "Meteor Lake and Arrow Lake", "4000": "Lunar Lake", "5010": "Panther Lake", "5020": "Wildcat Lake"}
SMALL = {"NPUW_ONLINE_PIPELINE": "NONE", "group_size": -1}
"""The plugin's search for repeated blocks fails on two layers, and a tiny row holds no whole groups."""
SHORT = {"MAX_PROMPT_LEN": 64, "MIN_RESPONSE_LEN": 8}
"""Quicker to compile, but too short for the first generation."""
OFFERED = [
    name for name in (*catalogue.TEXT, *catalogue.VISION) if name not in (*catalogue.RECURRENT, "phi4_multimodal")
]

WIDE = {name: {"hidden_size": 384, "head_dim": 64} for name in OFFERED if name in catalogue.TEXT}
WIDE["gpt2"] = {"n_embd": 384}
WIDE["phi3"] = {"hidden_size": 768}
WIDE["gemma4_text"] |= {"global_head_dim": 128}
WIDE |= dict.fromkeys(("idefics3", "gemma3", "llava"), WIDE["llama"])
WIDE |= {name: {"hidden_size": 256} for name in ("qwen2_vl", "qwen2_5_vl")}
"""Families with heads of a released size."""


class Captured(BaseException):
    pass


@pytest.fixture
def errors(tmp_path, monkeypatch):
    """`errors(platform, pipeline, *arguments, **options)`: what the compiler says of the graph for the NPU."""
    compile_model = ov.Core.compile_model

    def capture(core, model, device=None, properties=None, **more):
        if device != "NPU":
            return compile_model(core, model, device, properties, **more)
        stand_ins = {"NPUW_DEVICES", "CACHE_DIR"} | (set() if "NPUW_LLM" in properties else {"NPU_USE_NPUW"})
        kept = {name: value for name, value in properties.items() if name not in stand_ins}
        ov.save_model(model, tmp_path / "graph.xml", compress_to_fp16=False)
        (tmp_path / "graph.json").write_text(json.dumps(kept), "utf-8")
        raise Captured

    def compile_for(platform, pipeline, *arguments, **options):
        if has_real("NPU"):
            pipeline(*arguments, progress=False, **options)
            return None
        monkeypatch.setattr(ov.Core, "compile_model", capture)
        with suppress(Captured):
            pipeline(*arguments, progress=False, NPUW_DEVICES="CPU", **options)
        return offline(platform, tmp_path / "graph.xml")

    return compile_for


def offline(platform, graph):
    code, out, err = on_windows("python", HERE / "npu_compile.py", platform, graph)
    assert code == 0, err
    return json.loads(out.splitlines()[-1])


def test_the_control_is_refused(tmp_path):
    """If this fails, the compiler is not being asked."""
    unbounded = ov.opset15.parameter([1, -1, 64], ov.Type.f32)
    ov.save_model(ov.Model([ov.opset15.softmax(unbounded, 1)], [unbounded]), tmp_path / "graph.xml")
    (tmp_path / "graph.json").write_text("{}", "utf-8")
    assert "bound" in offline("4000", tmp_path / "graph.xml")


@pytest.mark.parametrize("platform", PLATFORMS)
class TestCompiles:
    @pytest.mark.parametrize("name", OFFERED)
    def test_a_family(self, errors, checkpoint, name, platform):
        if platform == "3720" and name not in WIDE:
            pytest.skip("This generation's compiler fails on tiny heads.")
        source = checkpoint(name, **WIDE[name]) if platform == "3720" else checkpoint(name)
        lengths = {} if platform == "3720" else SHORT
        assert errors(platform, ovgenai.VLMPipeline, source, "NPU", **SMALL, **lengths) is None

    def test_a_deep_decoder_with_the_default_partitioning(self, errors, checkpoint, platform):
        source = checkpoint("qwen3", num_hidden_layers=28, hidden_size=128, intermediate_size=256, head_dim=64)
        assert errors(platform, ovgenai.LLMPipeline, source, "NPU") is None

    def test_an_encoder_of_fixed_size(self, errors, package, platform):
        assert errors(platform, ovgenai.VLMPipeline, package("idefics3", "int8"), overlay={"encoder": "NPU"}) is None

    def test_a_released_model_with_no_options(self, errors, platform):
        assert errors(platform, ovgenai.LLMPipeline, "HuggingFaceTB/SmolLM2-135M-Instruct", "NPU") is None
