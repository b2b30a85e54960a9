"""A rotated vision tower computes what the plain one does, takes adapters, and gets int8 inputs only where allowed."""

import numpy as np
import pytest

import ovgenai
from ovgenai.graphs.rotation import rotation
from ovgenai.runtime.device import compiler
from tests.support import lora


@pytest.mark.parametrize("size", [8, 33, 768])
def test_the_rotation_is_its_own_inverse_and_keeps_the_mean(size):
    matrix = rotation(size)
    np.testing.assert_allclose(matrix @ matrix, np.eye(size), atol=1e-5)
    np.testing.assert_allclose(matrix.sum(0), 1, atol=1e-5)


def test_no_channel_leaves_the_fixed_range_however_large_it_is():
    assert np.abs(rotation(768)).max() * 768**0.5 < 5


def rows(folder, **options):
    with ovgenai.VLMPipeline(folder, **options) as pipe:
        return pipe.encode_image(lora.PICTURE, detail="reference").embeddings


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_it_equals_the_plain_tower_with_an_adapter_too(checkpoint, package, tmp_path):
    tuned = lora.tune(checkpoint("idefics3"), tmp_path)
    adapters = ovgenai.AdapterConfig(ovgenai.Adapter(tuned.folder))
    plain, rotated = (rows(package("idefics3", weights), precision="f32") for weights in ("f32", "int8"))
    assert error(rotated, plain) < 0.03
    adapted = [rows(package("idefics3", weights), precision="f32", adapters=adapters) for weights in ("f32", "int8")]
    assert error(adapted[0], plain) > 0.3
    assert error(adapted[1], adapted[0]) < 0.05


@pytest.mark.parametrize(("has_vnni", "precision", "is_rounded"), [(1, "auto", 1), (1, "f32", 0), (0, "auto", 0)])
def test_each_norms_output_is_rounded_with_vnni(package, monkeypatch, has_vnni, precision, is_rounded):
    def counting(graph):
        fix_input_ranges(graph)
        kinds.extend(node.get_type_name() for node in graph.get_ops())

    kinds, fix_input_ranges = [], compiler.fix_input_ranges
    monkeypatch.setattr(compiler, "cpu_features", lambda: {"avxvnni": has_vnni})
    monkeypatch.setattr(compiler, "fix_input_ranges", counting)
    ovgenai.VLMPipeline(package("idefics3", "int8"), precision=precision).close()
    assert kinds.count("FakeQuantize") == (kinds.count("MVN") - 1) * is_rounded
    assert bool(kinds) == is_rounded
