"""Placement for devices that this machine need not have, and the load options on the CPU."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.properties.hint as hints
import pytest
import torch
from openvino import properties

import ovgenai
from ovgenai.package.manifest import DecoderConfig, Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import Machine, Traits, place
from ovgenai.runtime.device.pool import check_finite
from ovgenai.runtime.engine.stages import token_limits
from tests.support import reference

PROMPT = "Tell me about the sea, the ships on it, and the people who sail them."
PICTURE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
SCALE = "ACTIVATIONS_SCALE_FACTOR"
SETTABLE = {
    "CPU": ["INFERENCE_NUM_THREADS", "INFERENCE_PRECISION_HINT", "NUM_STREAMS"],
    "GPU": ["ACTIVATIONS_SCALE_FACTOR", "GPU_QUEUE_THROTTLE", "INFERENCE_PRECISION_HINT", "NUM_STREAMS"],
    "NPU": ["NUM_STREAMS"],
}


def placed(device, available=("CPU", "GPU.0", "GPU.1", "NPU"), stages=1, family="llama", others=(), **options):
    machine = Machine(lambda: available, lambda name: SETTABLE[name[:3]])
    return place(LoadOptions.from_keywords(device, options), stages, True, machine, others, Traits(family))


def devices(placements):
    return [placements[role].device for role in ("tiler", "encoder", "embeddings", "decoder")]


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [
        ("gpu", {}, ["GPU"] * 4),
        ("AUTO", {}, ["GPU.0"] * 4),
        ("AUTO:GPU,CPU", {"available": ["CPU"]}, ["CPU"] * 4),
        ("NPU", {}, ["GPU.0", "GPU.0", "CPU", "NPU"]),
        ("NPU", {"available": ["CPU", "NPU"]}, ["CPU", "CPU", "CPU", "NPU"]),
        ("CPU", {"overlay": {"encoder": "GPU.1", "decoder": {"device": "NPU"}}}, ["GPU.1", "GPU.1", "CPU", "NPU"]),
        ("CPU", {"overlay": {"encoder": "NPU"}}, ["CPU", "NPU", "CPU", "CPU"]),
    ],
)
def test_device_placement(device, options, expected):
    assert devices(placed(device, **options)) == expected


def test_a_stage_overrides_the_decoder():
    overlay = {"decoder": {"device": "GPU", "properties": {"NUM_STREAMS": 2}}, "decoder.1": "CPU"}
    placements = placed("CPU", stages=3, overlay=overlay, NUM_STREAMS=1)
    stages = [placements[f"decoder.{index}"] for index in range(3)]
    assert [(stage.device, stage.properties["NUM_STREAMS"]) for stage in stages] == [("GPU", 2), ("CPU", 2), ("GPU", 2)]
    assert placements["encoder"].properties["NUM_STREAMS"] == 1


def having(placements, name):
    return {role: place.properties[name] for role, place in placements.items() if name in place.properties}


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [
        ("GPU", {}, {}),
        ("GPU", {"family": "gemma3", "stages": 2}, {"decoder.0": "8.0", "decoder.1": "8.0"}),
        ("GPU", {"family": "qwen2_5_vl"}, {"encoder": "8.0"}),
        ("GPU", {"family": "qwen3_tts", "others": ["predictor", "vocoder"]}, {"decoder": "8.0", "predictor": "8.0"}),
        ("GPU", {"family": "gemma3", "precision": "f32"}, {}),
        ("CPU", {"family": "gemma3"}, {}),
        ("GPU", {"family": "gemma3", SCALE: -1}, {"encoder": -1, "embeddings": -1, "decoder": -1}),
        ("GPU", {"overlay": {"decoder": {"properties": {SCALE: "4.0"}}}}, {"decoder": "4.0"}),
    ],
)
def test_gpu_activation_scaling_is_only_for_families_that_overflow(device, options, expected):
    assert having(placed(device, **options), SCALE) == expected


def test_a_package_gives_its_family(package):
    assert Traits.of(Package.open(package("gemma3_text"))).family == "gemma3_text"


def test_an_overflow_names_the_remedies():
    with pytest.raises(ovgenai.InferenceError, match=r"decoder gave .*--precision f32.* wider weights"):
        check_finite(np.array([0, np.inf]), "decoder")


def test_gpu_preprocessing_runs_in_f32():
    placements = placed("GPU", INFERENCE_PRECISION_HINT="f16")
    assert placements["tiler"].properties["INFERENCE_PRECISION_HINT"] == "f32"


def test_a_property_reaches_the_devices_that_have_it():
    by_device = {"NPU": {"MAX_PROMPT_LEN": 2048}, "CPU": {"NUM_STREAMS": 3}}
    options = {"threads": 2, "GPU_QUEUE_THROTTLE": "LOW", "PREFILL_HINT": "STATIC", "MIN_RESPONSE_LEN": "256"}
    placements = placed("NPU", config={"DEVICE_PROPERTIES": by_device}, **options)
    assert having(placements, "INFERENCE_NUM_THREADS") == {"embeddings": 2}
    assert having(placements, "NUM_STREAMS") == {"embeddings": 3}
    assert having(placements, "GPU_QUEUE_THROTTLE") == {"encoder": "LOW", "tiler": "LOW"}
    assert having(placements, "NPUW_LLM_PREFILL_HINT") == {"decoder": "STATIC"}
    for facts, limits in [
        (DecoderConfig(8192, 100), (2048, 2304)),
        (DecoderConfig(1024, 100), (1024, 1024)),
        (DecoderConfig(8192, 100, rope_switch=2100), (2048, 2101)),
    ]:
        assert token_limits(facts, [placements["decoder"]]) == limits


def test_only_accelerators_have_a_compile_cache_by_default(export_cache):
    folders = {role: place.properties.get("CACHE_DIR") for role, place in placed("NPU").items()}
    assert folders["embeddings"] is None
    assert Path(folders["encoder"]) == Path(folders["decoder"]) == export_cache.resolve() / "compiled"
    assert not any("CACHE_DIR" in place.properties for place in placed("NPU", cache_dir="").values())


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        ("GPU", {"available": ["CPU", "NPU"]}, "no device GPU here. Use one of CPU, NPU"),
        ("HETERO:GPU,CPU", {}, "no device HETERO"),
        ("NPU", {"available": ["CPU"]}, "no device NPU here"),
        ("CPU", {"overlay": {"decoder": "GPU.2"}}, "no device GPU.2"),
        ("CPU", {"overlay": {"decoder.1": "CPU"}}, "decoder.1 is not a component.* encoder, embeddings, decoder"),
        ("CPU", {"overlay": {"decoder": {"devise": "CPU"}}}, "decoder: Unknown option 'devise'.*'device'"),
        ("CPU", {"overlay": {"decoder": {"threads": 0}}}, "decoder.threads is 0"),
        ("CPU", {"overlay": {"decoder": {"properties": {"NUM_STREAM": 1}}}}, "Did you mean 'NUM_STREAMS'"),
        ("CPU", {"overlay": "missing.json"}, "missing.json"),
        ("CPU", {"NUM_STREAM": 1}, "Did you mean 'NUM_STREAMS'"),
        ("NPU", {"MAX_PROMT_LEN": 1}, "Did you mean 'MAX_PROMPT_LEN'"),
        ("CPU", {"MAX_PROMPT_LEN": 64}, "MAX_PROMPT_LEN is for the NPU"),
        ("CPU", {"ATTENTION_BACKEND": "FLASH"}, "ATTENTION_BACKEND is 'FLASH'.*PA, SDPA"),
        ("CPU", {"DEVICE_PROPERTIES": {"GUP": {}}}, "GUP"),
        ("CPU", {"DEVICE_PROPERTIES": {"NUM_STREAMS": 1}}, "use the form"),
        ("NPU", {"precision": "f32"}, "NPU computes in f16"),
        ("CPU", {"threads": 0}, "threads is 0"),
    ],
)
def test_refusals(device, options, message):
    with pytest.raises(ovgenai.InputError, match=message):
        placed(device, **options)


def test_properties_as_scripts_write_them(package, llm, tmp_path):
    config = {
        hints.inference_precision: ov.Type.f32,
        hints.performance_mode: hints.PerformanceMode.LATENCY,
        hints.kv_cache_precision: ov.Type.f32,
        properties.cache_dir: tmp_path,
        "ATTENTION_BACKEND": "SDPA",
    }
    for from_cache in (False, True):
        pipe = ovgenai.LLMPipeline(package("mistral"), "CPU", **config)
        assert pipe._model.stages[-1].compiled.get_property("LOADED_FROM_CACHE") == from_cache
        for options in ({}, {"num_beams": 2}):
            expected = llm("mistral").generate(PROMPT, max_new_tokens=8, **options)
            assert pipe.generate(PROMPT, max_new_tokens=8, **options) == expected


def test_a_bad_value_names_its_property(package):
    with pytest.raises(ovgenai.InputError, match="PERFORMANCE_HINT='QUICK'"):
        ovgenai.LLMPipeline(package("mistral"), PERFORMANCE_HINT="QUICK")


@pytest.mark.parametrize("option", ["cache_dir", "dump"])
def test_a_package_is_never_written_to(package, option):
    with pytest.raises(ovgenai.InputError, match=f"{option} is in the package"):
        ovgenai.LLMPipeline(package("mistral"), **{option: package("mistral") / "more"})
    assert not (package("mistral") / "more").exists()


def test_extensions(package, tmp_path):
    class Same(ov.Op):
        def __init__(self, inputs=None):
            super().__init__(self, inputs)

        def validate_and_infer_types(self):
            self.set_output_type(0, self.get_input_element_type(0), self.get_input_partial_shape(0))

    x = ov.opset15.parameter([1], np.float32)
    ov.save_model(ov.Model(Same([x]), [x]), path := tmp_path / "custom.xml")
    with pytest.raises(RuntimeError):
        ov.Core().read_model(path)
    pipe = ovgenai.LLMPipeline(package("mistral"), extensions=[ov.OpExtension(Same)])
    assert "Same" in {node.get_type_name() for node in pipe._model.compiler.core.read_model(path).get_ops()}
    with pytest.raises(ovgenai.InputError, match=r"extension .*absent"):
        ovgenai.LLMPipeline(package("mistral"), extensions=[tmp_path / "absent"])


def test_profile(package, llm):
    pipe = ovgenai.VLMPipeline(package("idefics3"), profile=True)
    pipe.generate(PROMPT, images=[PICTURE], max_new_tokens=5, ignore_eos=True)
    rows = pipe.get_profile()
    assert {row["component"] for row in rows} == {"tiler", "encoder", "embeddings", "decoder"}
    attention = [row for row in rows if (row["component"], row["type"][:9]) == ("decoder", "PagedAtte")]
    assert [row["calls"] for row in attention] == [5, 5]
    assert rows[0]["ms"] == max(row["ms"] for row in rows) > 0
    with pytest.raises(ovgenai.InputError, match="profile=True"):
        llm("mistral").get_profile()


def test_extra_outputs_equal_transformers(checkpoint, package):
    names = ["hidden_states.1", "last_hidden_state", "logits"]
    pipe = ovgenai.LLMPipeline(package("mistral"), precision="f32", extra_outputs=names, prefill_chunk=7)
    model, _ = reference.load(checkpoint("mistral"))
    for ids, cached in [([*range(5, 25)], 0), ([*range(5, 22), 40, 41], 17), ([5, 6, 7, 50], 3)]:
        result = pipe.generate(ov.Tensor(np.array([ids])), max_new_tokens=4, ignore_eos=True)
        assert result.usage.cached_tokens == cached
        with torch.no_grad():
            output = model(torch.tensor([ids + result.token_ids[0][:-1]]), output_hidden_states=True)
        for name, expected in zip(names, [*output.hidden_states[1:], output.logits], strict=True):
            np.testing.assert_allclose(result.extra_outputs[name], expected[0], atol=2e-4)


def test_an_unknown_extra_output_lists_the_known(package):
    with pytest.raises(ovgenai.InputError, match=r"hidden_states.9.*hidden_states.1, hidden_states.2, last_hidden"):
        ovgenai.LLMPipeline(package("mistral"), extra_outputs=["hidden_states.9"])


def test_dump_and_overlay_file_from_the_command_line(cli, package, tmp_path):
    (overlay := tmp_path / "overlay.json").write_text(json.dumps({"decoder": {"threads": 1}}), encoding="utf-8-sig")
    flags = ("--overlay", overlay, "--dump", tmp_path / "dump", "--extra-output", "hidden_states.1", "--json")
    for _ in range(2):
        code, output, _ = cli("run", package("idefics3"), PROMPT, "--max-new-tokens", 3, *flags)
        assert code == 0
    files = sorted((tmp_path / "dump").iterdir())
    assert Counter(path.stem[7:] for path in files) == {"embeddings": 6, "decoder": 6}
    with np.load(files[-2]) as embedded, np.load(files[-1]) as decoded:
        tokens = json.loads(output)["token_ids"]
        assert [embedded["input.input_ids"].item(), decoded["output.logits"].argmax()] == tokens[-2:]
        assert np.array_equal(embedded["output.inputs_embeds"], decoded["input.inputs_embeds"])
        assert decoded["output.hidden_states.1"].shape == (1, 1, 96)


@pytest.mark.parametrize(
    ("has_amx", "weights", "limit", "options", "expected"),
    [
        (True, "int8", 650e6, {}, "f32"),
        (True, "int8", 650e6, {"INFERENCE_PRECISION_HINT": "bf16"}, "bf16"),
        (True, "int8", 1000, {}, None),
        (True, "f32", 650e6, {}, None),
        (False, "int8", 650e6, {}, None),
    ],
)
def test_with_amx_only_a_small_quantised_decoder_leaves_bf16(
    package, monkeypatch, has_amx, weights, limit, options, expected
):
    monkeypatch.setattr("ovgenai.runtime.device.placement._SMALL_DECODER", limit)
    machine = Machine(list, SETTABLE.get, lambda: has_amx)
    traits = Traits.of(Package.describe(package("idefics3", weights)))
    placements = place(LoadOptions.from_keywords("CPU", options), 1, True, machine, (), traits)
    encoder, decoder = (placements[role].properties for role in ("encoder", "decoder"))
    assert decoder.get("INFERENCE_PRECISION_HINT") == expected
    assert "DYNAMIC_QUANTIZATION_GROUP_SIZE" not in decoder
    assert encoder.get("INFERENCE_PRECISION_HINT") == options.get("INFERENCE_PRECISION_HINT")
