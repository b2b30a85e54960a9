"""A stored package never answers from a faulty graph in silence."""

import json
import shlex
import warnings

import pytest

import ovgenai
from ovgenai.pipelines.exporting import open_package
from tests.promises import stored


def as_released(folder):
    manifest = json.loads((folder / "ovgenai.json").read_bytes())
    del manifest["graph_revision"]
    (folder / "ovgenai.json").write_text(json.dumps(manifest), "utf-8")


def test_a_released_idefics3_package_warns_and_another_family_does_not(tmp_path):
    for name in ("idefics3", "qwen2_vl"):
        stored.restore(stored.HERE / f"format-1-{name}.tar.xz", tmp_path / name)
    with pytest.warns(UserWarning, match="0, 0, 1, 2.*ovgenai export idefics3 .* --weights=f32$"):
        open_package(tmp_path / "idefics3", {})
    with warnings.catch_warnings(action="error"):
        open_package(tmp_path / "qwen2_vl", {})


def test_the_command_in_the_warning_repairs_the_package(checkpoint, cli, tmp_path):
    options = {"weights": "int4", "group_size": 32, "symmetric": True}
    as_released(folder := ovgenai.export_model(checkpoint("smolvlm"), tmp_path / "my model", **options))
    with pytest.warns(UserWarning, match="Export it again") as caught:
        open_package(folder, {})
    assert cli(*shlex.split(str(caught[0].message).partition("again: ovgenai ")[2]))[0] == 0
    with warnings.catch_warnings(action="error"):
        assert open_package(folder, options).graph_revision > 1


def test_a_cached_export_with_a_fault_is_renewed(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path))
    as_released(open_package(checkpoint("idefics3"), {}).folder)
    assert open_package(checkpoint("idefics3"), {}).graph_revision > 1
