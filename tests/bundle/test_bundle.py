"""Offline bundles, installed as on a machine with no network. Making one needs pip's index."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution, packages_distributions

import openai
import pytest
import torch

import ovgenai
from ovgenai import InputError
from ovgenai.bundle.wheels import Target, libraries
from ovgenai.package.manifest import Package
from tests.support import lora
from tests.support.paths import ROOT

PHOTO = ROOT / "samples" / "coffee.jpg"
OFFLINE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PIP_NO_INDEX": "1"}
LOOK = """
import importlib.util as u, json, ovgenai.server.app, uvicorn
print(json.dumps([name for name in ("torch", "transformers", "nncf") if u.find_spec(name)]))
"""
SAMPLES = ROOT / "samples"
SCHEMA = '{"type": "object", "properties": {"full": {"type": "boolean"}}, "required": ["full"]}'
FEATURES = [
    ["run", "eyes", "What?", "--video", SAMPLES / "ball.mp4", "--max-frames=2", "--max-new-tokens=2", "--prune=50"],
    ["run", "eyes", "What?", "--image", SAMPLES / "report.pdf", "--choices=a,b", "--prefix-cache-dir=prefixes"],
    ["batch", "eyes", "scans", "Read it.", "--schema", SCHEMA, "-o", "fields.csv"],
    ["watch", "eyes", SAMPLES / "ball.mp4", "A ball?", "--threshold=0", "--save=frames"],
    ["parse", "pages", SAMPLES / "report.pdf", "--mode=text", "--to=chunks"],
    ["transcribe", "ears", SAMPLES / "question.wav", "--max-new-tokens=4", "--no-fallback", "-o", "a.srt"],
    ["inspect", "eyes"],
    ["list"],
    ["doctor", "--check", "--device=CPU"],
]
IN_PYTHON = """
import sys, ovgenai
tuned = ovgenai.VLMPipeline("eyes", adapters=ovgenai.AdapterConfig(ovgenai.Adapter("tuned")))
tuned.generate("What?", sys.argv[1], max_new_tokens=2)
ovgenai.TextEmbeddingPipeline("photos").embed_images(sys.argv[1])
"""


@pytest.mark.filterwarnings("ignore:No card or licence")
@pytest.mark.skipif(sys.platform != "linux", reason="runs the shell script")
@pytest.mark.slow
def test_a_bundle_installs_offline_and_runs_from_a_read_only_folder(cli, checkpoint, copied, package, vlm, tmp_path):
    source = copied(checkpoint("idefics3"), "eyes")
    (source / "README.md").write_text("---\nlicense: mit\n---\nA card.", "utf-8")
    (source / "LICENSE").write_text("The terms.", "utf-8")
    others = {"pages": "docling", "ears": "whisper", "photos": "siglip"}
    named = [f"{name}={package(kind)}" for name, kind in others.items()]
    bundle = tmp_path / "my bundle"
    code, out, error = cli("bundle", ovgenai.export_model(source, tmp_path / "package", weights="f32"), *named, bundle)
    shutil.rmtree(source)  # a folder of that name would be taken before the bundle's model
    assert (bundle / "licences/model/LICENSE").read_text("utf-8") == "The terms."
    readme = (bundle / "README.txt").read_text("utf-8")
    assert all(words in readme for words in ("licences/model/ (mit)", "run eyes", "parse pages", "transcribe ears"))
    assert "watch /opt/ovgenai/model " in (bundle / "ovgenai-watch.service").read_text("utf-8")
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
    lora.tune(checkpoint("idefics3"), tmp_path / "tuned", dtype=torch.bfloat16)
    (tmp_path / "scans").mkdir()
    shutil.copy(PHOTO, tmp_path / "scans")
    for command in FEATURES:
        result = run("venv/bin/ovgenai", *command)
        assert result.returncode == 0, (command, result.stderr)
    result = run("venv/bin/python", "-c", IN_PYTHON, PHOTO)
    assert result.returncode == 0, result.stderr
    serve = ["venv/bin/ovgenai", "serve", bundle, "--lora", "mine=tuned", "--port", "0"]
    with subprocess.Popen(serve, cwd=tmp_path, env=OFFLINE, stderr=subprocess.PIPE, text=True) as server:
        try:
            with openai.OpenAI(base_url=f"{server.stderr.readline().split()[-1]}/v1", api_key="none") as client:
                asked = [{"role": "user", "content": "Hi"}]
                assert client.chat.completions.create(model="mine", messages=asked, max_tokens=2).model == "mine"
        finally:
            server.terminate()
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
    assert b"py -3.12" in (tmp_path / "out" / "install.cmd").read_bytes()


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
