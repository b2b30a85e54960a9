"""Offline bundles, installed as on a machine with no network. Making one needs pip's index."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import distribution, packages_distributions

import pytest

from ovgenai import InputError
from ovgenai.bundle.wheels import Target, libraries
from ovgenai.package.manifest import Package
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
    assert (
        cli(
            "bundle",
            f"a={package('bert')}",
            f"b={package('clm')}",
            tmp_path / "out",
            "--platform",
            "win_amd64",
            "--python",
            "3.12",
        )[0]
        == 0
    )
    wheels = [path.name for path in (tmp_path / "out" / "wheels").iterdir()]
    assert all(name.endswith(("-any.whl", "win_amd64.whl")) for name in wheels)
    assert any(name.startswith("openvino-") and "cp312" in name for name in wheels)
    assert not any(name.startswith(("av-", "llguidance-", "pypdfium2-", "sentencepiece-")) for name in wheels)
    assert json.loads((tmp_path / "out" / "bundle.json").read_bytes())["models"] == {"a": "model", "b": "model-2"}
    assert b"py -3.12 " in (tmp_path / "out" / "install.cmd").read_bytes()


ONLY_THESE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import ovgenai.server.app, ovgenai.cli.serve
from ovgenai.cli import main
sys.exit(main(sys.argv[2:]))
"""
COMMANDS = {
    "llama": ["run", "Hi", "--max-new-tokens=9", "--choices=a,b"],
    "whisper": ["transcribe", ROOT / "samples" / "question.wav", "--max-new-tokens=4", "--no-fallback"],
    "marian": ["translate", "Hi. Bye.", "--max-new-tokens=4"],
    "qwen3_tts-custom": ["speak", "Hi. Bye.", "--speaker=ryan", "--max-new-tokens=4", "-o", "a.wav"],
    "bert": ["rank", "-"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_each_task_runs_with_only_its_own_libraries(package, tmp_path, name):
    own = set.union(*libraries([Package.describe(package(name))], is_windows=False))
    declared = {re.split(r"[^\w-]", each)[0] for each in distribution("ovgenai").requires if "extra" not in each}
    modules = [
        module
        for module, owners in packages_distributions().items()
        if {each.lower().replace("_", "-") for each in owners} & declared - own
    ]
    command = [
        sys.executable,
        "-c",
        ONLY_THESE,
        " ".join(modules),
        COMMANDS[name][0],
        package(name),
        *COMMANDS[name][1:],
    ]
    request = '{"state": "a", "candidates": ["b", "c"]}'
    run = subprocess.run(command, cwd=tmp_path, input=request, capture_output=True, text=True, check=False)
    assert (run.returncode, "transformers" in modules) == (0, True), run.stderr


def test_a_failed_download_leaves_nothing(cli, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    code, _, error = cli("bundle", package("idefics3"), tmp_path / "out")
    assert (code, "pip cannot fetch" in error, list(tmp_path.iterdir())) == (1, True, [])
    for platform, python in (("amiga", None), (None, "3.9"), (None, "three")):
        with pytest.raises(InputError, match=platform or python):
            Target.of(platform, python)
