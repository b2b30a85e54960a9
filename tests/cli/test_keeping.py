"""`pull`, `list`, `rm`, `inspect` and `doctor`, against a hub on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import psutil
import pytest
from huggingface_hub import constants

import ovgenai
from ovgenai.export.checkpoints.source import find_source
from ovgenai.package import cache
from ovgenai.package.manifest import GRAPH_REVISION
from ovgenai.pipelines.exporting import CachedModel, open_package
from ovgenai.runtime.device import diagnosis
from ovgenai.server.versions import Origin, Version
from tests.support import layouts
from tests.support.hub import serving_hub
from tests.support.paths import PHOTO
from tests.support.waiting import is_soon


@pytest.fixture
def hub(monkeypatch, tmp_path, checkpoint):
    with serving_hub() as hub:
        monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        settings = {"ENDPOINT": hub.url, "HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(tmp_path / "downloads")}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        spare = dict.fromkeys(
            ("model.fp32-00001-of-00001.safetensors", "pytorch_model.bin", "onnx/model.onnx"), b"spare"
        )
        hub.first = hub.publish("own/text", checkpoint("llama"), **spare)
        yield hub


@pytest.fixture
def listed(cli):
    return lambda *keys: [tuple(row[key] for key in keys) for row in json.loads(cli("list", "--json")[1])]


def test_pull_pins_and_updates_and_downloads_only_what_it_reads(cli, hub, listed, checkpoint):
    code, out, error = cli("pull", "own/absent", "own/text")
    assert (code, "own/text is ready" in out, "1 of 2 models" in error) == (2, True, True)
    assert [name for name in hub.fetched if not name.endswith((".json", ".jinja"))] == ["model.safetensors"]
    assert "here already" in cli("pull", "own/text")[1]
    second = hub.publish("own/text", checkpoint("qwen2"))
    assert cli("run", "own/text", "Hi", "--max-new-tokens=1")[0] == 0
    assert listed("id", "revision", "task", "weights") == [("own/text", hub.first, "generation", "int8")]

    ovgenai.LLMPipeline("own/text", revision=hub.first).close()
    assert cli("pull", "own/text", f"own/text@{hub.first}")[1].count("here already") == 1
    assert listed("id", "revision") == [("own/text", second), (f"own/text@{hub.first}", hub.first)]
    assert "has no revision v9" in cli("pull", "own/text@v9")[2]
    hub.stop()
    assert "may be out of date" in cli("pull", "own/text")[2]


def test_a_mirror_that_lists_a_branch_at_a_commit_that_it_lacks_still_serves(cli, hub, listed):
    hub.absent_commit = "0" * 40
    assert cli("run", "own/text", "Hi", "--max-new-tokens=1")[0] == 0
    assert listed("id", "revision") == [("own/text", hub.first)]
    count = len(hub.fetched)
    assert (cli("pull", "own/text")[0], len(hub.fetched)) == (0, count)


def test_other_graph_code_renews_a_package_and_offline_the_old_one_opens(cli, hub):
    def outdate():
        with layouts.edited_json(CachedModel.of("own/text", {}).target / "ovgenai.json") as manifest:
            manifest["graph_revision"] -= 1

    cli("pull", "own/text")
    outdate()
    assert open_package("own/text", {}).graph_revision == GRAPH_REVISION
    outdate()
    cli("rm", "--checkpoints")
    hub.stop()
    code, _, error = cli("run", "own/text", "Hi", "--max-new-tokens=1")
    assert (code, "runs as it was exported earlier" in error) == (0, True)
    assert cli("pull", "own/text")[0] == 2


def test_an_update_that_fails_leaves_the_package_running(cli, hub, checkpoint, listed):
    cli("pull", "own/text")
    hub.publish("own/text", checkpoint("llama"), **{"model.safetensors": b"cut"})
    assert cli("pull", "own/text")[0] == 2
    hub.stop()
    assert cli("run", "own/text", "Hi", "--max-new-tokens=1")[0] == 0
    assert listed("revision") == [(hub.first,)]


def test_a_served_update_of_a_pinned_branch_is_opened_and_held(cli, hub, checkpoint):
    origin = Origin("own/text", {}, lambda model: open_package(model, {"revision": "main"}))
    origin.open()
    origin.accept()
    hub.publish("own/text", checkpoint("qwen2"))
    assert cli("pull", "own/text@main")[0] == 0
    updated = origin.open(Version(None))
    assert updated.package.manifest.values["family"] == "qwen2"
    assert cache.Entry.at(updated.package.folder).is_in_use


def test_a_package_of_a_changed_checkpoint_never_stands_in(checkpoint, copied):
    open_package(source := copied(checkpoint("llama")), {})
    (source / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ovgenai.ModelError, match="damaged"):
        open_package(source, {})


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot rename a folder that is in use")
def test_a_pipeline_keeps_its_model_when_pull_replaces_the_package(cli, hub, checkpoint):
    options = {"max_new_tokens": 8, "structured_output_config": ovgenai.StructuredOutputConfig(regex="[a-z]{12}")}
    expected = ovgenai.LLMPipeline("own/text").generate(["Hi"], **options).texts
    pipe = ovgenai.LLMPipeline("own/text")
    opened = open_package("own/text", {})
    hub.publish("own/text", checkpoint("qwen2"))
    assert "is ready" in cli("pull", "own/text")[1]
    assert pipe.generate(["Hi"], **options).texts == expected
    with pytest.raises(ovgenai.ModelError, match="exported again while it was being loaded"):
        ovgenai.LLMPipeline(opened)


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot remove a folder that is in use")
def test_the_aligner_needs_no_file_after_loading(package, copied):
    pipe = ovgenai.WhisperPipeline(folder := copied(package("whisper")))
    shutil.rmtree(folder)
    assert pipe._model.aligner(pipe._model.defaults).inputs


def test_rm_spares_what_is_in_use_or_not_ours(cli, hub, listed, package, copied, tmp_path):
    hub.publish("own/ready", package("llama"))
    assert cli("pull", "own/text", "own/ready", own := copied(package("llama")))[0] == 0
    with ovgenai.LLMPipeline("own/text") as pipe:
        (compiled := cache.compiled_folder(pipe._package.folder)).mkdir(parents=True)
        assert ("in use" in cli("rm", "own/text")[2], "in use" in cli("list")[1]) == (True, True)
    assert all(size for [size] in listed("checkpoint_size")[1:])
    assert cli("rm", "--checkpoints")[0] == 0
    assert [(name, bool(size)) for name, size in listed("id", "checkpoint_size")[1:]] == [
        ("own/ready", True),
        ("own/text", False),
    ]
    count = len(hub.fetched)
    assert "here already" in cli("pull", "own/ready")[1]
    assert (cli("run", "own/text", "Hi", "--max-new-tokens=1")[0], cli("pull", "own/text")[0]) == (0, 0)
    assert len(hub.fetched) == count

    assert is_soon(lambda: not any(used for [used] in listed("in_use")), collecting=True)
    for name in ("..", "", tmp_path, "own"):
        assert "is not in the cache" in cli("rm", name)[2]
    assert (cli("rm", "own/text", own)[0], cli("rm", "own/ready", "--checkpoints")[0]) == (0, 0)
    assert (listed("id"), compiled.exists(), (own / "ovgenai.json").exists()) == ([], False, True)
    assert not list((tmp_path / "downloads").glob("models--*"))


def test_inspect_and_export_refuse_before_the_weights(cli, hub, checkpoint, copied, monkeypatch, tmp_path):
    hub.publish("own/eyes", checkpoint("idefics3"))
    hub.publish("own/odd", checkpoint("llama"), **{"config.json": b'{"model_type": "t5", "is_encoder_decoder": true}'})
    report = json.loads(cli("inspect", "own/eyes", "--image", PHOTO, "--json")[1])
    assert (report["supported"], report["package"], report["pictures"][0]["tiles"] > 0) == (True, None, True)
    assert report["download_bytes"] == (checkpoint("idefics3") / "model.safetensors").stat().st_size
    assert "supported       no: config.json: model_type is 't5'" in cli("inspect", "own/odd")[1]
    assert "model_type is 't5'" in cli("export", "own/odd", tmp_path / "out")[2]
    with monkeypatch.context() as patch:
        patch.setattr("ovgenai.machine.free_disk", lambda _: 1000)
        assert "which is too little" in cli("inspect", "own/eyes")[1]
        code, _, error = cli("pull", "own/eyes")
        assert (code, "of disk for" in error) == (1, True)
    assert "model.safetensors" not in hub.fetched
    cli("pull", "own/eyes")
    assert "vision_model" in json.loads(cli("inspect", "own/eyes", "--json")[1])["components"]


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((429, {}), "rate limit is reached"),
        ((403, {"X-Error-Code": "GatedRepo"}), "gated model"),
        ((503, {}), "status 503. Try again later"),
        (None, "cannot be reached"),
    ],
)
def test_each_refusal_of_the_hub_has_its_own_message(cli, hub, refusal, message):
    hub.refusal = refusal
    if not refusal:
        hub.stop()
    code, _, error = cli("pull", "own/text")
    assert (code, message in error) == (2, True), error


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_a_waiting_export_says_so_and_a_terminated_one_leaves_nothing(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path))
    (target := CachedModel.of(checkpoint("llama"), {}).target).parent.mkdir()
    command = [sys.executable, "-m", "ovgenai", "pull", checkpoint("llama")]
    (lock := cache.export_lock(target)).acquire()
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            line = process.stderr.readline()
        finally:
            lock.release()
        assert line.startswith("Waiting for another process")
        assert is_soon(lambda: psutil.Process(process.pid).children() and any(target.parent.glob("*/new/*.bin")))
        children = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    assert not any(child.is_running() for child in children)
    assert not any(path.is_dir() for path in target.parent.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_what_a_killed_pull_leaves_is_listed_and_removed(cli, listed, checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path))
    source = checkpoint("llama")
    with subprocess.Popen([sys.executable, "-m", "ovgenai", "pull", source]) as process:
        assert is_soon(lambda: psutil.Process(process.pid).children() and any(tmp_path.glob("*/*/new/*.bin")))
        [worker] = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGSTOP)
        running = listed("id")
        process.kill()
    assert running == []
    assert is_soon(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert listed("id", "task") == [(str(source), "unfinished")]
    assert cli("rm", source)[0] == 0
    assert not any(path.is_dir() for path in cache.packages_folder().iterdir())


def test_a_worker_ends_with_its_parent(tmp_path):
    (tmp_path / "endless.py").write_text("import threading; print(flush=True); threading.Event().wait()", "utf-8")
    script = (
        "import sys; from ovgenai.export.worker import start_worker; sys.path.append(sys.argv[1]);"
        "worker = start_worker('endless', variables={}); worker.stdout.readline(); print(worker.pid, flush=True);"
        "worker.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert is_soon(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_doctor_says_what_an_accelerator_lacks(cli, tmp_path):
    for name, (vendor, kind) in enumerate([("0x8086", "0x030000"), ("0x8086", "0x120000"), ("0x10de", "0x030200")]):
        (device := tmp_path / f"sys/bus/pci/devices/{name}").mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n", "ascii")
        (device / "class").write_text(f"{kind}\n", "ascii")
    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/dri/renderD128").touch()
    advice = diagnosis.advice(["CPU"], tmp_path)
    assert ("intel-opencl-icd" in advice["GPU"], "no /dev/accel" in advice["NPU"]) == (True, True)
    assert diagnosis.advice(["CPU", "GPU.0", "NPU"], tmp_path) == {}
    shutil.rmtree(tmp_path / "sys/bus/pci/devices/0")
    assert "not Intel's" in diagnosis.advice(["CPU"], tmp_path)["GPU"]
    features = {"avx2": True, "avxvnni": True, "amx-int8": False, "amx-bf16": False}
    assert diagnosis.cpu_support(features) == {"int8": "yes (avxvnni)", "bf16": "no fast instructions"}
    assert diagnosis.cpu_support({"neon": True}) == {}
    assert {"amx-int8", "amx-bf16", "avx512vnni", "avxvnni", "avx512bf16"} < diagnosis.cpu_features().keys()
    assert {"memory", "disk"} < json.loads(cli("doctor", "--json")[1])["system"].keys()


def test_what_cannot_run_is_refused_before_its_weights_are_fetched(cli, hub, checkpoint, copied):
    odd = copied(checkpoint("llama"))
    with layouts.edited_json(odd / "config.json") as config:
        config["hidden_act"] = "relu6"  # only building the graph reads it
    hub.publish("own/odd", odd)
    hub.publish("own/recurrent", checkpoint("lfm2"))
    assert "hidden_act is 'relu6'" in json.loads(cli("inspect", "own/odd", "--json")[1])["reason"]
    assert "hidden_act is 'relu6'" in cli("pull", "own/odd")[2]
    assert "recurrent layers on the NPU" in cli("run", "own/recurrent", "Hello", "--device", "NPU")[2]
    assert "model.safetensors" not in hub.fetched


@pytest.mark.parametrize("name", ["embeddinggemma", pytest.param("qwen3_tts", marks=pytest.mark.slow)])
def test_the_files_of_subfolders_are_fetched_when_they_are_needed(cli, hub, checkpoint, name):
    hub.publish("own/more", checkpoint(name))
    assert json.loads(cli("inspect", "own/more", "--json")[1])["supported"]
    assert not any(file.endswith(".safetensors") for file in hub.fetched)
    assert cli("pull", "own/more")[0] == 0


def test_sidecars_are_not_taken_for_a_gguf_model(hub, tmp_path):
    (tmp_path / "empty").mkdir()
    model = [f"BF16/a-long-name-BF16-0000{number}-of-00002.gguf" for number in (1, 2)]
    others = ["MTP/mtp-a-BF16.gguf", "dflash-a-BF16.gguf", "mmproj-BF16.gguf", "imatrix-BF16.gguf"]
    hub.publish("own/gguf", tmp_path / "empty", **{name: name.encode() for name in model + others})
    assert find_source("own/gguf:BF16").folder.name == Path(model[0]).name
    assert sorted(hub.fetched) == model


def test_a_partial_download_gives_the_hubs_reason(cli, hub, monkeypatch):
    """Older clients return the files that they have when the hub refuses the rest."""
    snapshot = find_source("own/text", weights=False).folder
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(snapshot))
    assert "stopped before model.safetensors" in cli("run", "own/text", "Hello")[2]
    hub.refusal = 403, {}
    assert "status 403" in cli("run", "own/text", "Hello")[2]
