"""A stored package whose patch positions are wrong is repaired at load."""

import shutil
from unittest import mock

import numpy as np
import openvino as ov
import pytest

import ovgenai
from ovgenai.families.multimodal.idefics3 import position_ids
from ovgenai.graphs.ops import build_model, i64, parameter, pick
from ovgenai.package.manifest import VISION, Package, graph_path
from ovgenai.pipelines.exporting import open_package
from ovgenai.pipelines.repairing import _filled
from tests.support import layouts
from tests.support.paths import PHOTO

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def wrong_ids(patches, trained):
    buckets = np.maximum(np.arange(patches) - 1, 0)
    return (buckets[:, None] * trained + buckets).ravel()


def export_as_released(source, folder):
    with mock.patch("ovgenai.families.multimodal.idefics3.position_ids", wrong_ids):
        ovgenai.export_model(source, folder, weights="f32", progress=False)
    with layouts.edited_json(folder / "ovgenai.json") as manifest:
        del manifest["graph_revision"]
    return folder


def embeddings(model):
    return ovgenai.VLMPipeline(model, precision="f32").encode_image(PHOTO, detail="low").embeddings


def test_with_the_checkpoint_the_repair_is_exact(checkpoint, package, tmp_path):
    folder = export_as_released(checkpoint("smolvlm"), tmp_path / "old")
    right = embeddings(package("smolvlm"))
    assert not np.allclose(embeddings(Package.open(folder)), right, atol=1e-3)
    np.testing.assert_allclose(embeddings(folder), right, atol=1e-5)
    assert open_package(folder, {}).fingerprint != Package.open(folder).fingerprint
    assert open_package(folder, {}).whole_fingerprint() != Package.open(folder).whole_fingerprint()


def test_without_its_own_checkpoint_a_smooth_table_is_continued(checkpoint, copied, tmp_path):
    source = copied(checkpoint("idefics3"))
    tensors = layouts.read_tensors(source)
    table = tensors["model.vision_model.embeddings.position_embedding.weight"]
    for place in range(len(table)):
        table[place] = table[0] + place / len(table) * table[0].flip(0)
    layouts.write_tensors(source, tensors)
    right = embeddings(source)
    folder = export_as_released(source, tmp_path / "old")
    shutil.rmtree(source)
    np.testing.assert_allclose(embeddings(folder), right, atol=1e-4)
    shutil.copytree(checkpoint("idefics3"), source)
    np.testing.assert_allclose(embeddings(folder), right, atol=1e-4)


def test_a_traced_encoder_looks_up_the_right_rows(package, copied):
    folder = copied(package("idefics3"))
    table = parameter("table", [64], "f32")
    graph = build_model("encoder", {"rows": pick(table, i64(wrong_ids(8, 8)[None]))}, [table])
    with layouts.edited_json(folder / "ovgenai.json") as manifest:
        del manifest["graph_revision"]
    opened = open_package(folder, {})
    ov.save_model(graph, graph_path(folder, VISION))
    rows = ov.compile_model(opened.read_graph(ov.Core(), VISION), "CPU")(np.arange(64, dtype=np.float32))[0]
    assert rows[0].tolist() == position_ids(8, 8).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_filling_keeps_what_is_known(seed):
    random = np.random.default_rng(seed)
    grid = random.normal(size=(6, 6, 3))
    known = np.sort(random.choice(6, seed + 1, replace=False))
    assert np.array_equal(_filled(grid, known)[np.ix_(known, known)], grid[np.ix_(known, known)])
