"""Offline bundles, installed as on a machine with no network. Making one needs pip's index."""

import json
import os
import subprocess
import sys

import pytest

from ovgenai import InputError
from ovgenai.bundle.wheels import Target
from tests.support.paths import ROOT

PHOTO = ROOT / "samples" / "coffee.jpg"
OFFLINE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PIP_NO_INDEX": "1"}
LOOK = """
import importlib.util as u, json, ovgenai.server.app, uvicorn
print(json.dumps([name for name in ("torch", "transformers", "nncf", "huggingface_hub") if u.find_spec(name)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="runs the shell script")
@pytest.mark.slow
def test_a_bundle_installs_offline_and_runs_from_a_read_only_folder(cli, package, vlm, tmp_path):
    code, out, error = cli("bundle", package("idefics3"), bundle := tmp_path / "my bundle")
    assert (code, out.strip(), " MB." in error) == (0, str(bundle), True)

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=OFFLINE, capture_output=True, text=True, check=False)

    whole = (weights := bundle / "model" / "openvino_vision_model.bin").read_bytes()
    weights.write_bytes(whole[:-1])
    assert "openvino_vision_model.bin is damaged" in run(bundle / "install.sh").stderr
    assert not (tmp_path / "venv").exists()
    weights.write_bytes(whole)
    for path in [*bundle.rglob("*"), bundle]:
        path.chmod(path.stat().st_mode & 0o555)
    before = {path: path.stat().st_mtime_ns for path in [*bundle.rglob("*"), bundle]}  # root could write anyway

    installed = run(bundle / "install.sh")
    assert installed.returncode == 0, installed.stderr
    assert run("venv/bin/python", "-c", LOOK).stdout == "[]\n"
    answer = run(
        "venv/bin/ovgenai",
        "run",
        bundle / "model",
        "What?",
        "--image",
        PHOTO,
        "--precision=f32",
        "--json",
        "--max-new-tokens=8",
    )
    assert (
        json.loads(answer.stdout)["token_ids"]
        == vlm("idefics3").generate("What?", PHOTO, max_new_tokens=8).token_ids[0]
    )
    assert {path: path.stat().st_mtime_ns for path in [*bundle.rglob("*"), bundle]} == before
    assert "only runs packages" in run("venv/bin/ovgenai", "run", "owner/model", "What?").stderr
    assert "is not empty" in cli("bundle", package("idefics3"), bundle)[2]


@pytest.mark.slow
def test_a_bundle_for_windows_has_its_wheels_and_its_script(cli, package, tmp_path):
    assert cli("bundle", package("idefics3"), tmp_path / "out", "--platform", "win_amd64", "--python", "3.12")[0] == 0
    wheels = [path.name for path in (tmp_path / "out" / "wheels").iterdir()]
    assert all(name.endswith(("-any.whl", "win_amd64.whl")) for name in wheels)
    assert any(name.startswith("openvino-") and "cp312" in name for name in wheels)
    assert b"py -3.12 " in (tmp_path / "out" / "install.cmd").read_bytes()


def test_a_failed_download_leaves_nothing(cli, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    code, _, error = cli("bundle", package("idefics3"), tmp_path / "out")
    assert (code, "pip cannot fetch" in error, list(tmp_path.iterdir())) == (1, True, [])
    for platform, python in (("amiga", None), (None, "3.9"), (None, "three")):
        with pytest.raises(InputError, match=platform or python):
            Target.of(platform, python)
