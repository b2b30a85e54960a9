"""The commands on Windows, or with its wheels under Wine, which shows nothing of speed or of a real console."""

import csv
import json
import signal
import socket
import subprocess
import sys
import urllib.request
import wave
from contextlib import contextmanager

import pytest
from PIL import Image

import ovgenai
from tests.devices.stand_ins import on_windows, windows_command, windows_environment, windows_path
from tests.support.awkward import picture
from tests.support.pdfs import pdf

pytestmark = [pytest.mark.windows, pytest.mark.slow]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
PROMPT = "Tell me about the sea, the ships on it, and the people who sail them."
HOLD = "import sys; file = open(sys.argv[1], 'rb'); print('held', flush=True); sys.stdin.read()"


def command(*arguments, **options):
    return on_windows("python", "-m", "ovgenai", *arguments, **options)


def python(code, *arguments, **options):
    status, out, err = on_windows("python", "-c", code, *arguments, **options)
    assert status == 0, err
    return out


@contextmanager
def running(*arguments, **options):
    """A program that has printed its first line."""
    with subprocess.Popen(windows_command(*arguments), env=windows_environment(), **PIPES, **options) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.stdin.close()
            process.kill()


def assert_refused(result, words):
    code, _, err = result
    assert (code != 0, words in err, "Traceback" in err) == (True, True, False), err


@pytest.mark.skipif(sys.platform == "win32", reason="only Wine can hide a library")
def test_the_missing_redistributable_is_named():
    assert_refused(command("doctor", WITHOUT_DLL="msvcp140"), "vc_redist.x64.exe")


def test_wildcards_and_the_home_folder(package, tmp_path):
    for name in ("one.wav", "twö.wav"):
        with wave.open(str(tmp_path / name), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(bytes(16000))
    code, _, err = command("transcribe", package("whisper"), "*.wav", "-o", "out\\", cwd=tmp_path)
    assert (code, sorted(path.stem for path in (tmp_path / "out").glob("*.txt"))) == (0, ["one", "twö"]), err
    Image.fromarray(picture(40, 40)).save(tmp_path / "café.png")
    asking = ("run", package("idefics3"), "Why?", "--image", "~\\café.png", "--max-new-tokens", 2)
    code, out, err = on_windows(
        "cmd", "/c", "set", f"USERPROFILE={windows_path(tmp_path)}&&python", "-m", "ovgenai", *asking
    )
    assert (code, bool(out.strip())) == (0, True), err


def test_a_reader_that_leaves():
    pipes = PIPES | {"stderr": subprocess.PIPE}
    with subprocess.Popen(
        windows_command("python", "-m", "ovgenai", "doctor"), env=windows_environment(), **pipes
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_standard_input_that_is_not_utf8(package, encoding):
    assert_refused(command("run", package("llama"), "-", stdin="Un café".encode(encoding)), "UTF-8")


def test_a_drive_that_is_not_there(checkpoint):
    assert_refused(command("export", checkpoint("llama"), "Q:\\no\\such"), "drive Q:")
    code, out, _ = command("doctor", OVGENAI_CACHE="Q:\\cache")
    assert (code, "drive Q:" in out) == (0, True)


def test_a_package_in_use_is_refused_before_the_export(checkpoint, package, copied):
    folder = copied(package("llama"), "pkg é")
    with running("python", "-c", HOLD, next(folder.glob("*model.bin"))):
        assert_refused(command("export", checkpoint("llama"), folder), "is in use")
    assert ovgenai.LLMPipeline(folder).generate(PROMPT, max_new_tokens=2)


def test_a_file_that_a_scanner_holds_for_a_while(tmp_path):
    code = """
import pathlib, sys, threading
from ovgenai.package.staging import staged
with staged(pathlib.Path(sys.argv[1])) as folder:
    (folder / "weights.bin").write_bytes(b"whole")
    threading.Timer(2, open(folder / "weights.bin").close).start()
"""
    python(code, tmp_path / "package")
    assert (tmp_path / "package/weights.bin").read_bytes() == b"whole"


def test_a_result_that_a_spreadsheet_holds(package, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"prompt": "Why?"}\n', "utf-8")
    job = ("batch", package("llama"), "in.jsonl", "-o", "out.csv", "--max-new-tokens", 2)
    assert command(*job, cwd=tmp_path)[0] == 0
    (tmp_path / "in.jsonl").write_text('{"prompt": "Why?"}\n{"prompt": "How?"}\n', "utf-8")
    with running("python", "-c", HOLD, tmp_path / "out.csv"):
        code, _, err = command(*job, cwd=tmp_path)
    assert (code != 0, "close it" in err.lower()) == (True, True), err
    assert command(*job, cwd=tmp_path)[0] == 0
    assert len(list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines(True)))) == 2


def test_the_fused_step_and_the_scheduler_give_the_same_tokens_there(package):
    code = """
import ctypes, json, sys, ovgenai
from ovgenai.runtime.engine.fused import library
ctypes.windll.user32.GetDesktopWindow()  # or Wine starts its desktop from the compiler, and it holds that one's pipe
library.compiled(library.best_target())
results = ovgenai.LLMPipeline(sys.argv[1]).generate(sys.argv[2:], max_new_tokens=12)
print(json.dumps([results.perf_metrics.runner, results.texts]))
"""
    folder, prompts = package("llama", "int8"), [PROMPT, "Why?", "How so?"]
    expected = ovgenai.LLMPipeline(folder).generate(prompts, max_new_tokens=12)
    assert json.loads(python(code, folder, *prompts)) == [expected.perf_metrics.runner, expected.texts]


def test_parse(package, tmp_path):
    (tmp_path / "é.pdf").write_bytes(pdf([(50, 200, "The ship sails at dawn.")], drawing=""))
    code, out, err = command("parse", package("docling"), "*.pdf", cwd=tmp_path)
    assert (code, out.strip()) == (0, "The ship sails at dawn."), err


def test_doctors_check():
    code, out, err = command("doctor", "--check", "--device", "CPU", "--json")
    assert (code, {check["outcome"] for check in json.loads(out)["checks"]}) == (0, {"agrees"}), err


def test_serve_answers_and_ends_on_ctrl_c(package):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if sys.platform == "win32":
        options, ctrl_c = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}, signal.CTRL_BREAK_EVENT
    else:  # Wine makes Ctrl-C of SIGINT
        options, ctrl_c = (
            {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)},
            signal.SIGINT,
        )
    with running("python", "-m", "ovgenai", "serve", package("llama"), "--port", port, **options) as server:
        body = json.dumps({"max_tokens": 3, "messages": [{"role": "user", "content": "Café 😀?"}]}).encode()
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        with urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})) as reply:
            assert json.load(reply)["usage"]["completion_tokens"] == 3
        server.send_signal(ctrl_c)
        assert server.wait(30) in (0, 130)
