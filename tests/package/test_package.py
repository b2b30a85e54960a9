"""Package integrity and atomic writes: a package is whole or it is refused."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ovgenai
from ovgenai.package.manifest import Package, write_manifest
from ovgenai.package.staging import staged
from tests.support.layouts import edited_json


def write(target, content=b"weights"):
    with staged(target) as folder:
        (folder / "a.bin").write_bytes(content)
        write_manifest(folder, {})


@pytest.mark.parametrize("name", ["openvino_language_model.bin", "openvino_vision_model.xml", "tokenizer.json"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_file_is_named(package, copied, name, damage):
    path = copied(package("idefics3")) / name
    data = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(data[:-9] if damage == "cut" else data[:99] + bytes([data[99] ^ 1]) + data[100:])
    with pytest.raises(ovgenai.ModelError, match=name):
        ovgenai.VLMPipeline(path.parent)


@pytest.mark.parametrize("name", ["ovgenai.json", "config.json", "generation_config.json"])
def test_a_cut_settings_file_is_named(package, copied, name):
    path = copied(package("idefics3")) / name
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(ovgenai.ModelError, match=f"{name} is not valid JSON"):
        ovgenai.VLMPipeline(path.parent)


def test_a_newer_format_asks_for_an_upgrade(package, copied):
    folder = copied(package("idefics3"))
    with edited_json(folder / "ovgenai.json") as manifest:
        manifest["format_version"] = 99
    with pytest.raises(ovgenai.ModelError, match="upgrade ovgenai"):
        Package.open(folder)


def test_a_moved_package_opens_without_being_written_to(package, copied, vlm):
    folder = copied(package("idefics3"), "my model ñ 写真")
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    result = ovgenai.VLMPipeline(folder, precision="f32").generate("Hi", max_new_tokens=4)
    assert result.token_ids == vlm("idefics3").generate("Hi", max_new_tokens=4).token_ids
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())} == before


def test_only_a_package_or_an_empty_folder_is_replaced(tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "thesis.txt").write_bytes(b"years")
    for target in (mine, mine / "thesis.txt"):
        with pytest.raises(ovgenai.InputError, match="not an ovgenai package"):
            write(target)
    assert [path.read_bytes() for path in mine.iterdir()] == [b"years"]

    (target := tmp_path / "empty").mkdir()
    write(target, b"old")
    (target / "notes.txt").write_bytes(b"mine")
    write(target, b"new")
    assert [(target / name).read_bytes() for name in ("a.bin", "notes.txt")] == [b"new", b"mine"]


def test_a_full_disk_leaves_the_old_package(tmp_path):
    write(tmp_path / "out", b"old")
    with pytest.raises(ovgenai.Error, match="No space left"), staged(tmp_path / "out") as folder:
        (folder / "a.bin").write_bytes(b"ne")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (Package.open(tmp_path / "out").folder / "a.bin").read_bytes() == b"old"


def test_concurrent_writers_leave_one_whole_package(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda index: write(tmp_path / "out", bytes([index]) * 999), range(40)))
    assert Package.open(tmp_path / "out").files == ["a.bin"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.slow
def test_a_killed_export_leaves_nothing_that_loads_and_the_next_one_tidies_up(checkpoint, tmp_path):
    stall = "import sys, time, ovgenai.pipelines.exporting as e; e.smoke_run = lambda _: time.sleep(99)"
    script = f"{stall}; e.export_model(*sys.argv[1:], progress=False)"
    with subprocess.Popen([sys.executable, "-c", script, checkpoint("idefics3"), tmp_path / "out"]) as process:
        while not (manifests := list(tmp_path.glob("*/*/ovgenai.json"))) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert not (tmp_path / "out").exists()
    with pytest.raises(ovgenai.ModelError, match="did not finish"):
        ovgenai.VLMPipeline(manifests[0].parent)
    write(tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
