"""Positions must not be rounded to 16 bits. No GPU runs here, so these tests read the graphs.

The patterns are those of the GPU plugin's IncreasePositionIdsPrecision, and of the NPU plugin's RopeCache.
"""

import numpy as np
import openvino as ov
import openvino.opset15 as op
import pytest
from openvino._offline_transformations import compress_model_transformation
from openvino.passes import AnyInput, Matcher, Or, WrapType

import ovgenai
from ovgenai.graphs.load_passes import KEEP_PRECISION, keep_angles_in_f32
from ovgenai.graphs.ops import build_model, f32, parameter
from ovgenai.graphs.rope import Rope
from ovgenai.runtime.device.compiler import Compiler
from tests.promises import stored

FREQUENCIES = (1.0, 0.7, 0.3, 0.11, 0.013, 0.0017)
ONE_AXIS = {
    "plain": Rope(FREQUENCIES),
    "yarn": Rope(FREQUENCIES, gain=1.2),
    "longrope": Rope(FREQUENCIES, gain=1.2, switch=4096, long_frequencies=FREQUENCIES[::-1]),
}
THREE_AXES = {
    "sections": Rope(FREQUENCIES, sections=(3, 2, 1)),
    "interleaved": Rope(FREQUENCIES, sections=(3, 2, 1), is_interleaved=True),
}


def tables(rope):
    positions = parameter("position_ids", [3, -1, -1] if rope.sections else [-1, -1], "i64")
    return build_model("rope", dict(zip(("cos", "sin"), rope.tables(positions), strict=True)), [positions])


def nodes(graph, *kinds):
    return [node for node in graph.get_ordered_ops() if node.get_type_name() in kinds]


def wrap(kind, *inputs):
    return WrapType(f"opset15.{kind}", list(inputs)) if inputs else WrapType(f"opset15.{kind}")


def matches(pattern, node):
    return Matcher(pattern, "pattern").match(node)


def angles(frequencies):
    """The plugin widens only a Convert that feeds the MatMul itself."""
    positions = wrap("Convert", wrap("Unsqueeze", wrap("Parameter"), wrap("Constant")))
    return wrap("Transpose", wrap("MatMul", frequencies, positions), wrap("Constant"))


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize("kind", ["Cos", "Sin"])
def test_rope_has_the_gpus_pattern(name, kind):
    half = angles(AnyInput())
    wave = wrap(kind, wrap("Concat", half, half))
    pattern = wrap("Reshape", Or([wave, wrap("Multiply", wave, wrap("Constant"))]), wrap("Constant"))
    assert matches(pattern, tables(ONE_AXIS[name]).output(kind.lower()).get_node().input_value(0).get_node())


@pytest.mark.parametrize("name", THREE_AXES)
def test_mrope_has_the_gpus_pattern_for_qwen3_vl(name):
    """From the Transpose, the plugin looks for Sin and Cos within 30 nodes, and widens no other input on the way."""
    graph = tables(THREE_AXES[name])
    [node] = nodes(graph, "Transpose")
    assert matches(angles(wrap("Broadcast", AnyInput(), AnyInput())), node)
    for wave in nodes(graph, "Cos", "Sin"):
        way = [wave]
        while way[-1].get_instance_id() != node.get_instance_id():
            [source] = {port for port in way[-1].input_values() if port.get_element_type().is_real()}
            way.append(source.get_node())
        assert len(way) < 30


def test_rope_has_the_npus_pattern():
    batch = wrap("Gather", wrap("ShapeOf", AnyInput()), AnyInput(), AnyInput())
    half = angles(wrap("Broadcast", wrap("Constant"), wrap("Concat", batch, AnyInput(), AnyInput())))
    [wave] = nodes(tables(ONE_AXIS["plain"]), "Sin")
    assert matches(wrap("Sin", wrap("Concat", half, half)), wave)


@pytest.mark.parametrize(("name", "axes"), [("sections", [0, 0, 0, 1, 1, 2]), ("interleaved", [0, 1, 2, 0, 1, 0])])
def test_far_positions_in_the_cpus_own_precision(name, axes):
    """That is bf16 where the CPU has it."""
    core, graph = ov.Core(), tables(THREE_AXES[name])
    keep_angles_in_f32(graph, core)
    positions = np.random.default_rng(0).integers(2049, 9000, (3, 2, 5))
    expected = np.cos(positions[axes].transpose(1, 2, 0) * FREQUENCIES)
    np.testing.assert_allclose(core.compile_model(graph, "CPU")(positions)[0][:, 0], np.tile(expected, 2), atol=0.01)


@pytest.mark.parametrize(("is_marked", "expected"), [(True, ov.Type.f32), (False, ov.Type.f16)])
def test_openvino_honours_the_keep_precision_mark(is_marked, expected):
    """Its compression to f16 asks what the plugins ask."""
    graph = tables(ONE_AXIS["plain"])
    if is_marked:
        keep_angles_in_f32(graph, ov.Core())
    compress_model_transformation(graph)
    assert [node.get_element_type() for node in nodes(graph, "Constant") if node.data.size == 6] == [expected]


def test_activations_are_not_marked():
    x = parameter("x", [4], "f32")
    graph = build_model("snake", {"y": op.sin(x * f32(3))}, [x])
    keep_angles_in_f32(graph, ov.Core())
    assert not any(KEEP_PRECISION in node.get_rt_info() for node in graph.get_ordered_ops())


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("format-1-llama", ["decoder"]),
        ("format-1-qwen2_vl", ["decoder", "encoder"]),
        ("qwen3_vl", ["decoder", "encoder"]),
        ("minicpmv-2.6", ["decoder", "encoder"]),
    ],
)
def test_every_rope_angle_is_kept_in_f32_at_load(name, roles, package, tmp_path, monkeypatch):
    """Also in stored packages, whose nodes are in an order that the GPU does not know."""
    graphs, compile_graph = {}, Compiler.compile

    def recording(compiler, graph, role):
        graphs[role] = graph
        return compile_graph(compiler, graph, role)

    monkeypatch.setattr(Compiler, "compile", recording)
    if is_stored := name.startswith("format"):
        stored.restore(stored.HERE / f"{name}.tar.xz", tmp_path)
    ovgenai.VLMPipeline(tmp_path if is_stored else package(name), ATTENTION_BACKEND="SDPA")
    for role in roles:
        pending = nodes(graphs[role], "Cos", "Sin")
        readers = [reader.get_node() for wave in pending for reader in wave.output(0).get_target_inputs()]
        assert {node.get_type_name() for node in readers} == {"Convert"}
        assert not any(KEEP_PRECISION in node.get_rt_info() for node in readers)
        while pending:
            node = pending.pop()
            assert KEEP_PRECISION in node.get_rt_info()
            pending += [port.get_node() for port in node.input_values() if port.get_element_type().is_real()]
