"""The commands export, run, inspect, doctor and bench."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.paths import PHOTO


def test_export_then_run(cli, checkpoint, vlm, tmp_path):
    code, out, err = cli("export", checkpoint("qwen2_vl"), tmp_path / "out", "--weights", "f32")
    assert (code, out.strip()) == (0, str(tmp_path / "out"))
    assert "Exporting: 100%" in err

    request = ("run", tmp_path / "out", "Hi", "--image", PHOTO, "--max-new-tokens", 6, "--precision", "f32")
    expected = vlm("qwen2_vl").generate("Hi", [PHOTO], max_new_tokens=6)
    answer = json.loads(cli(*request, "--json")[1])
    assert (answer["text"], answer["token_ids"]) == (expected.texts[0], expected.token_ids[0])
    assert answer["finish_reason"] == "length"
    assert answer["usage"].keys() == {"prompt_tokens", "visual_tokens", "cached_tokens", "completion_tokens"}
    assert answer["timing"].keys() == {"load_ms", "ttft_ms", "tpot_ms", "runner"}
    _, out, err = cli(*request)
    assert out == expected.texts[0].lstrip(" ") + "\n"
    assert "cut at 6 tokens" in err


def test_sampling_flags(cli, package):
    def run(*flags):
        return cli("run", package("qwen2_vl"), "Hi", "--max-new-tokens", 12, *flags)[1]

    assert (
        run("--temperature", 0) == run() != run("--temperature", 2, "--seed", 1) == run("--temperature", 2, "--seed", 1)
    )


def test_inspect_and_doctor(cli, package):
    _, out, _ = cli("inspect", package("idefics3"), "--image", PHOTO)
    assert "frames u8 [?,?,?,3]" in out
    assert "4 RoPE" in out
    assert "600x400 -> 256x170 -> 256x192 -> 64x64, 13 tiles, 208 visual tokens" in out
    assert "CPU" in json.loads(cli("doctor", "--json")[1])["devices"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image", "missing.png"], "missing.png"),
        (["--max-new-tokens", "0"], "--max-new-tokens"),
        (["--temperature", "-1"], "temperature"),
        (["--detial", "low"], "--detial"),
        (["--device", "TPU"], "TPU"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(cli, package, flags, cause):
    code, out, err = cli("run", package("idefics3"), "Hi", *flags)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


def test_output_is_utf8_under_a_legacy_code_page(package):
    command = [sys.executable, "-m", "ovgenai", "run", package("idefics3"), "Hi", "--image", "写真.png"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=False)
    assert done.returncode == 2
    assert "写真.png" in done.stderr.decode("utf-8")


def test_bench_bypasses_the_caches_on_every_repeat(cli, package):
    report = json.loads(cli("bench", package("idefics3"), "--image", PHOTO, "--max-new-tokens", 5, "--json")[1])
    assert (report["visual_tokens"], report["completion_tokens"]) == (208, 5)
    assert min(report["stages_ms"][stage] for stage in ("preprocessing", "vision_encoding", "prefill", "decode")) > 0
    assert report["peak_memory_mb"] > 50
