"""The pages of a mapped .bin file are released once the plugin has its own copy."""

import sys

import numpy as np
import openvino as ov
import psutil
import pytest

from ovgenai.graphs.ops import build_model, f32, parameter
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.pool import InferRequestPool


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is told")
@pytest.mark.parametrize("is_mapped", [True, False])
def test_weights_are_resident_once_and_stay_intact(tmp_path, is_mapped):
    x, matrix = parameter("x", [-1, 4096], "f32"), np.random.default_rng(0).random((4200, 4096), np.float32)
    graph = build_model("layer", {"y": ov.opset15.matmul(x, f32(matrix), False, True)}, [x])
    compiler = Compiler(LoadOptions(precision="f32"), has_vision=False)
    if is_mapped:
        ov.save_model(graph, tmp_path / "a.xml", compress_to_fp16=False)
        graph = compiler.core.read_model(tmp_path / "a.xml")
    for _ in range(2):
        pool = InferRequestPool(compiler.compile(graph, "decoder"), "decoder")
        np.testing.assert_allclose(pool.run({"x": np.ones((1, 4096), np.float32)})[0], matrix.sum(1), rtol=1e-4)
    resident = [each.rss for each in psutil.Process().memory_maps() if each.path == str(tmp_path / "a.bin")]
    assert [size < matrix.nbytes / 10 for size in resident] == [True] * is_mapped
