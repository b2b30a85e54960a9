"""AWQ, GPTQ, compressed-tensors and FP8 checkpoints, against each format's own dequantiser."""

import runpy
import sys

import numpy as np
import openvino as ov
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.package.manifest import Package
from ovgenai.pipelines.tasks import may_fuse
from ovgenai.runtime.packages.inspection import count_fusions
from tests.families.text.test_parity import IDS, assert_continues_as_reference, load
from tests.support import fourth, layouts, lora

GROUP = 32


@pytest.fixture(scope="module")
def makers():
    """One file of a package that cannot be imported whole beside transformers 5."""
    if sys.platform == "darwin":
        pytest.skip("auto-gptq has no wheels for macOS")
    folder = fourth.install(("autoawq==0.2.7.post3", "auto-gptq==0.7.1"))
    return lambda path: runpy.run_path(folder / path)


@pytest.fixture
def quantise(checkpoint, copied):
    """The quantised folder, and one with the values that `pack` says its tensors have."""

    def write(name, settings, pack):
        packed, plain = copied(checkpoint(name), "packed"), copied(checkpoint(name), "plain")
        tensors, values = layouts.read_tensors(packed), layouts.read_tensors(plain)
        torch.manual_seed(0)
        for key in [key for key in tensors if key.endswith("_proj.weight")]:
            parts, values[key] = pack(tensors.pop(key))
            tensors |= {key.replace("weight", part): tensor.contiguous() for part, tensor in parts.items()}
        layouts.write_tensors(packed, tensors)
        layouts.write_tensors(plain, {key: tensor.float().contiguous() for key, tensor in values.items()})
        with layouts.edited_json(packed / "config.json") as config:
            config["quantization_config"] = settings
        return packed, plain

    return write


def assert_exact(packed, plain, tmp_path, kind=None, matrices=14):
    ours, theirs = Checkpoint(packed), Checkpoint(plain)
    for name in theirs:
        np.testing.assert_allclose(ours.read(name), theirs.read(name), rtol=1e-6, err_msg=name)
    exact = ovgenai.export_model(packed, tmp_path / "exact", weights="f32", progress=False)
    assert_continues_as_reference(load(exact), plain, IDS[:20], 4)
    if not kind:
        return None
    # Tensors that came as floats are rounded on both sides alike, so the graphs' own constants are compared.
    package = ovgenai.export_model(packed, tmp_path / "kept", progress=False)
    assert (
        f"own integers ({matrices} in {kind})"
        in Package.open(package).manifest.values["components"]["model"]["weights"]
    )
    assert may_fuse(Package.open(package))
    graph = ov.Core().read_model(package / "openvino_model.xml")
    [product] = (node for node in graph.get_ops() if node.get_friendly_name() == "model.layers.1.self_attn.o_proj")
    source = product.input_value(0).get_node()
    is_reordered = source.get_type_name() == "Gather"
    port = ov.opset15.parameter([1, -1, product.get_input_shape(1)[1]], np.float32)
    (source if is_reordered else product).input(0).replace_source_output(port.output(0))
    properties = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    layer = ov.compile_model(ov.Model([product], [port]), "CPU", properties)
    matrix = layer(np.eye(product.get_input_shape(1)[1], dtype=np.float32)[None])[0][0].T
    np.testing.assert_allclose(matrix, theirs.read("model.layers.1.self_attn.o_proj.weight"), rtol=1e-6, atol=1e-7)
    fusions = count_fusions(load(package)._model.stages[-1].compiled)
    assert fusions["FullyConnectedCompressed"] + fusions.get("GatherMatmulCompressed", 0) == matrices + 1
    return package


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe"])
def test_awq(makers, quantise, tmp_path, name):
    dequantise = makers("awq/utils/packing_utils.py")["dequantize_gemm"]

    def pack(weight):
        outputs, inputs = weight.shape
        words = [torch.randint(-(2**31), 2**31, (rows, outputs // 8)).int() for rows in (inputs, inputs // GROUP)]
        scales = (weight.std() / 6 * (0.5 + torch.rand(inputs // GROUP, outputs))).half()
        return {"qweight": words[0], "qzeros": words[1], "scales": scales}, dequantise(
            *words, scales.float(), 4, GROUP
        ).T

    settings = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True}
    assert_exact(*quantise(name, settings, pack), tmp_path, "int4")


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "desc_act"), [(4, False), (4, True), (8, False), (2, False)])
def test_gptq(makers, quantise, tmp_path, bits, desc_act):
    kind = makers("auto_gptq/nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]

    def pack(weight):
        outputs, inputs = weight.shape
        groups = (torch.randperm(inputs) if desc_act else torch.arange(inputs)).int() // GROUP
        scales = (weight.abs().max() / 2 ** (bits - 1) * (1 + torch.rand(outputs, inputs // GROUP))).half().float()
        zeros = torch.randint(2 ** (bits - 1) - 1, 2 ** (bits - 1) + 1, scales.shape)
        levels = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**bits - 1)
        linear, layer = torch.nn.Linear(inputs, outputs, bias=False), kind(bits, GROUP, inputs, outputs, bias=True)
        linear.weight.data = (levels - zeros[:, groups]) * scales[:, groups]
        layer.pack(linear, scales, zeros.float(), groups)
        return layer.state_dict(), layer.float()(torch.eye(inputs)).T

    settings = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "desc_act": desc_act}
    packed, plain = quantise("llama", settings, pack)
    package = assert_exact(packed, plain, tmp_path, f"int{bits}")
    if desc_act:  # an adapter takes its inputs in their own order
        tuned = lora.tune(plain, tmp_path / "adapter")
        merged = ovgenai.export_model(packed, tmp_path / "merged", adapter=tuned.folder, weights="f32", progress=False)
        tuned.check(load(merged))
        adapted = load(package, adapters=ovgenai.AdapterConfig(ovgenai.Adapter(tuned.folder)))
        assert lora.tokens(adapted)[:3] == tuned.answer().tokens[:3]


@pytest.mark.parametrize(
    ("form", "weights", "kind"),
    [
        ("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": GROUP}, "int4"),
        ("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": GROUP, "symmetric": False}, "int4"),
        ("pack-quantized", {"num_bits": 8, "strategy": "channel"}, "int8"),
        ("int-quantized", {"num_bits": 8, "strategy": "channel"}, "int8"),
        ("int-quantized", {"num_bits": 8, "strategy": "tensor", "symmetric": False}, "int8"),
        ("float-quantized", {"num_bits": 8, "strategy": "channel", "type": "float"}, None),
    ],
)
def test_compressed_tensors(quantise, tmp_path, form, weights, kind):
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    compressor = BaseCompressor.get_value_from_registry(form)

    def pack(weight):
        groups = weight.reshape(len(weight), -1, weights.get("group_size", weight.shape[1]))
        groups = weight.reshape(1, -1) if weights["strategy"] == "tensor" else groups
        scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
        parts = compressor.compress({"weight": weight, "weight_scale": scale, "weight_zero_point": zero}, scheme)
        return parts | {"input_scale": torch.ones(1)}, compressor.decompress(parts, scheme)["weight"]

    settings = {"quant_method": "compressed-tensors", "format": form, "config_groups": {"0": {"weights": weights}}}
    assert_exact(*quantise("llama", settings, pack), tmp_path, kind)


@pytest.mark.parametrize("block", [None, [64, 64]])
def test_fp8(quantise, tmp_path, block):
    def pack(weight):
        scales = (0.5 + torch.rand([-(-side // 64) for side in weight.shape] if block else [])) / 400
        spread = torch.kron(scales, torch.ones(64, 64))[: len(weight), : weight.shape[1]] if block else scales
        narrow = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        return {
            "weight": narrow,
            "weight_scale_inv": scales,
            "activation_scale": torch.ones(()),
        }, narrow.float() * spread

    assert_exact(*quantise("ministral3", {"quant_method": "fp8", "weight_block_size": block}, pack), tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"load_in_4bit": True}, r"already quantised \(bitsandbytes\)"),
        ({"quant_method": "gptq", "bits": 3}, "bits is 3"),
        ({"quant_method": "awq", "version": "gemv"}, "version is 'gemv'"),
        ({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}, "format is 'nvfp4"),
        ({"quant_method": "awq"}, "does not fit the tensors of model.layers.0|has the shape"),
    ],
)
def test_other_kinds_are_refused_by_name(quantise, tmp_path, settings, cause):
    def pack(weight):
        words = torch.zeros(weight.shape[1], len(weight) // 8).int()
        return {"qweight": words, "qzeros": words[:2].clone(), "scales": torch.ones(7, len(weight))}, weight

    with pytest.raises(ovgenai.ModelError, match=cause):
        ovgenai.export_model(quantise("llama", settings, pack)[0], tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()
