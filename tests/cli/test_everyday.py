"""Piped text, many recordings, and CSV."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest

from ovgenai.pipelines.whisper import WhisperPipeline
from tests.support import pdfs, sounds
from tests.support.families import whisper


@pytest.fixture
def pipe_in(monkeypatch):
    """The end to write to."""
    reading, writing = os.pipe()
    with open(reading, encoding="utf-8") as stdin, open(writing, "wb", 0) as other_end:
        monkeypatch.setattr("sys.stdin", stdin)
        yield other_end
        other_end.close()


@pytest.mark.parametrize(("prompt", "seen"), [("Sum up.", "Größe\nzwei\n\nSum up."), ("-", "Größe\nzwei")])
def test_run_reads_piped_text(cli, thinker, replies, pipe_in, prompt, seen):
    prompts = replies("Yes.")
    pipe_in.write("\ufeffGröße\r\nzwei\r\n".encode())
    pipe_in.close()
    code, out, error = cli("run", thinker, prompt, "--system", "Be brief.")
    assert (code, out) == (0, "Yes.\n")
    assert re.fullmatch(r"Waiting for standard input to end.* read \d+ characters\.\n", error)
    assert f"system\nBe brief.<|im_end|>\n<|im_start|>user\n{seen}<|im_end|>" in prompts()[0]


def test_run_warns_of_a_cut_answer_in_json_too(cli, thinker, replies):
    replies("Yes, and much more than that.")
    code, out, error = cli("run", thinker, "Hi", "--json", "--max-new-tokens", 2)
    assert (code, json.loads(out)["finish_reason"], "was cut at 2 tokens" in error) == (0, "length", True)


def test_run_refuses_too_many_pages_before_it_loads(cli, package, tmp_path, monkeypatch):
    (tmp_path / "a.pdf").write_bytes(pdfs.pdf(*[[]] * 2000))
    monkeypatch.setattr("ovgenai.cli.run.VLMPipeline", lambda *_, **__: pytest.fail("The model was loaded."))
    code, _, error = cli("run", package("idefics3"), "Hi", "--image", tmp_path / "a.pdf")
    assert (code, "but the budget is 4096" in error) == (2, True)


def test_run_waits_for_a_slow_pipe(cli, thinker, replies, pipe_in):
    def write_late():
        for piece in (b"The password ", b"is zebra."):
            time.sleep(1.2)
            pipe_in.write(piece)
        pipe_in.close()

    prompts = replies("Yes.")
    threading.Thread(target=write_late).start()
    code, _, error = cli("run", thinker, "Which?")
    assert (code, error.endswith(" read 22 characters.\n")) == (0, True)
    assert "user\nThe password is zebra.\n\nWhich?<|im_end|>" in prompts()[0]


@pytest.mark.parametrize(("offset", "seen", "left"), [(0, "France\nSpain\n\nHi", b""), (7, "Hi", b"Spain\n")])
def test_run_leaves_a_partly_read_file_alone(cli, thinker, replies, monkeypatch, tmp_path, offset, seen, left):
    prompts = replies("Yes.")
    (tmp_path / "list").write_bytes(b"France\nSpain\n")
    with open(tmp_path / "list", encoding="utf-8") as stdin:
        os.lseek(stdin.fileno(), offset, os.SEEK_SET)
        monkeypatch.setattr("sys.stdin", stdin)
        assert cli("run", thinker, "Hi")[0] == 0
        assert os.read(stdin.fileno(), 99) == left
    assert f"user\n{seen}<|im_end|>" in prompts()[0]


@pytest.mark.parametrize("default", [("cp1252", "strict"), ("utf-8", "surrogateescape")])
@pytest.mark.parametrize("command", ["run -", "chat", "translate -", "speak - -o a.wav", "rank -", "decide -"])
def test_standard_input_is_strict_utf8(cli, thinker, monkeypatch, command, default):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("café au lait".encode("cp1252")), *default))
    name, *rest = command.split()
    code, out, error = cli(name, thinker, *rest)
    assert (code, out, "Standard input is not UTF-8" in error) == (2, "", True)


@pytest.mark.filterwarnings("always")
def test_transcribe_takes_a_folder_loads_once_and_skips_what_is_done(cli, package, tmp_path, monkeypatch):
    loads, load = [], WhisperPipeline.__init__
    monkeypatch.setattr(
        WhisperPipeline, "__init__", lambda *arguments, **options: loads.append(load(*arguments, **options))
    )
    (folder := tmp_path / "talks" / "old").mkdir(parents=True)
    shutil.copy(first := sounds.write(folder.parent / "a.wav", whisper.CHIRP), folder / "b.WAV")
    (folder.parent / "broken.mp3").write_bytes(b"junk")
    (folder.parent / "notes.txt").touch()
    options = ["--no-vad", "--no-fallback", "--max-new-tokens=8"]
    command = ["transcribe", package("whisper"), folder.parent, "-o", out := tmp_path / "out", *options]
    code, written, error = cli(*command)
    assert (code, written.split(), len(loads)) == (2, [str(out / "a.txt"), str(out / "old/b.txt")], 1)
    assert ("broken.mp3" in error, "1 of 3 files" in error, "notes.txt" in error) == (True, True, True)
    (folder.parent / "notes.txt").unlink()
    (folder.parent / "broken.mp3").unlink()
    assert (cli(*command), len(loads)) == ((0, "", "Skipping 2 of 2 files, which are done.\n"), 1)
    assert (out / "a.txt").read_text("utf-8") == cli("transcribe", package("whisper"), first, *options)[1] != ""


@pytest.mark.filterwarnings("always")
def test_a_transcript_is_done_only_for_the_same_recording_and_options(cli, package, tmp_path, monkeypatch):
    def transcribe(*arguments):
        code, written, error = cli("transcribe", package("whisper"), *arguments, *options)
        return code, [Path(line).as_posix() for line in written.splitlines()], error

    monkeypatch.chdir(tmp_path)
    options = ["--no-vad", "--no-fallback", "--max-new-tokens=4"]
    for number, name in enumerate("abe"):
        Path(name).mkdir()
        sounds.write(Path(name, "x.wav"), whisper.CHIRP[1000 * number :])
    assert transcribe("a")[:2] == (0, ["transcripts/x.txt"])
    code, _, error = transcribe("b")
    assert (code, "is the result of" in error) == (2, True)
    Path("transcripts/x.txt").write_text("corrected", encoding="utf-8")
    assert transcribe("a")[:2] == (0, [])
    assert transcribe("a", "--language", "de")[:2] == (0, ["transcripts/x.txt"])
    assert Path("transcripts/x.edited-1.txt").read_text(encoding="utf-8") == "corrected"

    assert transcribe("b/x.wav", "a/x.wav", "-o", "m")[1] == ["m/a/x.txt", "m/b/x.txt"]
    assert transcribe("e/x.wav", "a/x.wav", "b/x.wav", "-o", "m")[1] == ["m/e/x.txt"]
    Path("b/x.wav").replace("a/x.wav")
    assert transcribe("a", "e", "-o", "m")[1] == ["m/a/x.txt"]
    transcribe("a/x.wav", "-o", "m/e/x.txt")
    assert transcribe("a", "e", "-o", "m")[1] == ["m/e/x.txt"]

    assert "track" in transcribe("a/x.wav", "--track", 2)[2]
    Path("a/x.txt").write_text("mine", encoding="utf-8")
    assert (transcribe("a", "-o", "a")[0], Path("a/x.kept-1.txt").read_text(encoding="utf-8")) == (0, "mine")


@pytest.mark.parametrize(
    "command",
    [("transcribe", "b.wav"), ("translate", "Hi"), ("speak", "Hi"), ("compare", "other/model", "a.jsonl")],
    ids=lambda command: command[0],
)
def test_an_output_that_promises_another_format_is_refused_first(cli, tmp_path, command):
    (recording := tmp_path / "a.mp3").write_bytes(b"sound")
    code, _, error = cli(command[0], "no/such-model", *command[1:], "-o", recording)
    assert (code, "would not be a .mp3 file" in error, recording.read_bytes()) == (2, True, b"sound")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_standard_output_on_a_full_disk_exits_with_1():
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "ovgenai", "list", "--json"]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (run.returncode, run.stderr.count("\n"), "Make room" in run.stderr) == (1, 1, True)


def test_batch_writes_csv_that_a_spreadsheet_does_not_run(cli, thinker, replies, tmp_path):
    def table():
        with out.open(encoding="utf-8-sig", newline="") as file:
            return [(row["id"], row["text"], bool(row["error"]), row["meta.n"]) for row in csv.DictReader(file)]

    prompts = replies(' =SUM(1, "ä")\nmore')
    rows = [{"id": "@a", "prompt": "Hi", "meta": {"n": -1}}, {"id": 2, "colour": 1}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    expected = [("'@a", '\'=SUM(1, "ä")\nmore', False, "-1"), ("2", "", True, "")]
    cli("batch", thinker, source, "-o", earlier := tmp_path / "earlier.jsonl")
    earlier.rename(out := tmp_path / "out.csv")
    for _ in range(2):
        assert (cli("batch", thinker, source, "-o", out)[0], table(), len(prompts())) == (2, expected, 1)
    out.unlink()
    assert (cli("batch", thinker, source, "-o", out)[0], table(), len(prompts())) == (2, expected, 2)
    assert not list(tmp_path.glob("*edited*"))
    for number in (1, 2):
        out.write_bytes(edited := out.read_bytes() + b"note %d" % number)
        with warnings.catch_warnings(action="always"):
            assert f"out.edited-{number}.csv" in cli("batch", thinker, source, "-o", out)[2]
        assert ((tmp_path / f"out.edited-{number}.csv").read_bytes(), table()) == (edited, expected)
    (other := tmp_path / "mine.csv").write_bytes(b"a,b\n")
    assert ("Choose another output" in cli("batch", thinker, source, "-o", other)[2], other.read_bytes()) == (
        True,
        b"a,b\n",
    )
