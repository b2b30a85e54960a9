"""Batch jobs: JSONL rows, resuming after a kill, and Ray."""

import csv
import json
import shutil
import subprocess
import sys
import time

import psutil
import pytest
from PIL import Image

import ovgenai
from tests.support.awkward import picture
from tests.support.paths import ROOT

FLAGS = ("--precision", "f32", "--max-new-tokens", "6")


def rows(path):
    """Without what differs from run to run."""
    found = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [
        {key: row[key] for key in ("id", "line", "key", "text", "token_ids", "error") if key in row} for row in found
    ]


def write(path, requests, encoding="utf-8"):
    path.write_text(
        "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in requests), encoding
    )
    return path


@pytest.fixture
def batch(cli, package, vlm, monkeypatch):
    monkeypatch.setattr("ovgenai.batch.job.VLMPipeline", lambda *_, **__: vlm("idefics3"))
    return lambda *arguments: cli("batch", package("idefics3"), *arguments, *FLAGS)


def test_any_sampling_option_implies_do_sample(batch, vlm, tmp_path):
    sampled = [{"top_p": 0.99}, {"top_k": 90}, {"min_p": 0.001}, {"temperature": 2}]
    greedy = [{}, {"top_k": 90, "temperature": 0}, {"top_p": 0.99, "do_sample": False}]
    source = write(tmp_path / "in.jsonl", [{"prompt": "Hi"} | each for each in sampled + greedy])
    assert batch(source, "-o", tmp_path / "out.jsonl")[0] == 0
    plain, *drawn = (
        vlm("idefics3").generate("Hi", max_new_tokens=6, do_sample=bool(each), **each).token_ids[0]
        for each in [{}, *sampled]
    )
    assert plain not in drawn
    assert [row["token_ids"] for row in rows(tmp_path / "out.jsonl")] == drawn + [plain] * len(greedy)


def test_each_request_gets_its_answer_or_its_error_and_a_second_run_retries_errors(batch, vlm, tmp_path):
    Image.fromarray(picture(90, 60)).save(tmp_path / "ü.png")
    parts = [{"type": "image_url", "image_url": {"url": "ü.png"}}, {"type": "text", "text": "What?"}]
    requests = [
        {"id": "a", "prompt": "What?", "image": "ü.png", "max_new_tokens": 6.0},
        "",
        {"messages": [{"role": "user", "content": parts}]},
    ]
    requests += ["{broken", {"prompt": "What?", "images": ["later.png"]}, {"promt": "x"}, {"prompt": "x", "top_p": 7}]
    source, out = write(tmp_path / "in.jsonl", requests, "utf-16"), tmp_path / "out.jsonl"
    code, _, error = batch(source, "-o", out)
    assert (code, "4 of 6 rows" in error, "Line 4 is not valid" in error) == (2, True, True)
    expected = vlm("idefics3").generate("What?", tmp_path / "ü.png", max_new_tokens=6).texts[0]
    assert [(row["id"], row.get("text")) for row in rows(out)[:3]] == [("a", expected), (3, expected), (4, None)]
    for row, message in zip(
        rows(out)[2:], ("Line 4 is not valid JSON", "later.png", "use prompt", "top_p is 7"), strict=True
    ):
        assert message in row["error"]

    first = out.read_bytes().splitlines()[0]
    (tmp_path / "later.png").write_bytes((tmp_path / "ü.png").read_bytes())
    batch(source, "-o", out)
    assert out.read_bytes().splitlines()[0] == first
    assert [row.get("text") for row in rows(out)] == [expected, expected, None, expected, None, None]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "later.png", "out.jsonl", "ü.png"]


@pytest.mark.filterwarnings("always")
def test_a_folder_of_pictures(batch, tmp_path):
    (tmp_path / "in" / "more").mkdir(parents=True)
    for name in ("b.PNG", "more/a.jfif", "._b.png"):
        Image.fromarray(picture(50, 40)).save(tmp_path / "in" / name)
    (tmp_path / "in" / "notes.txt").touch()
    assert "need a prompt" in batch(tmp_path / "in", "-o", tmp_path / "out.jsonl")[2]
    code, _, error = batch(tmp_path / "in", "--prompt", "What?", "-o", tmp_path / "out.jsonl")
    assert (code, error.count("notes.txt"), "._b" in error, "2 of 2 answers were cut" in error) == (0, 1, False, True)
    assert [(row["id"], len(row["token_ids"])) for row in rows(tmp_path / "out.jsonl")] == [
        ("b.PNG", 6),
        ("more/a.jfif", 6),
    ]


def test_a_job_resumes_from_a_truncated_output_and_refuses_another_jobs(batch, tmp_path):
    source, out = (
        write(tmp_path / "in.jsonl", [{"prompt": "Same"}, {"prompt": "Same"}, {"prompt": "Other"}]),
        tmp_path / "out.jsonl",
    )
    batch(source, "-o", out)
    whole, expected = out.read_bytes(), rows(out)
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        out.write_bytes(whole[:length])
        assert (batch(source, "-o", out)[0], rows(out)) == (0, expected)
    write(source, [{"prompt": "New"}, {"prompt": "Other"}, {"prompt": "Same"}, {"prompt": "Same"}])
    batch(source, "-o", out)
    assert [(row["id"], row["key"]) for row in rows(out)[1:]] == [
        (2, expected[2]["key"]),
        (3, expected[0]["key"]),
        (4, expected[1]["key"]),
    ]

    foreign = [b"my notes", b'{"id": 1, "label": "cat"}', b'{"id": 1, "key": "C major"}']
    foreign += [b'{"id": 1, "line": 1, "key": "C", "error": "flat"}\n', b'{"id": 1, "line": 1, "key": "a"}']
    others = [(whole, ["--detail", "low"]), (whole, ["--resize", "fast"])]
    for content, arguments in others + [(each, []) for each in foreign]:
        out.write_bytes(content)
        code, _, error = batch(source, "-o", out, *arguments)
        assert (code, "Choose another output" in error, out.read_bytes()) == (2, True, content)
    assert "also the input" in batch(source, "-o", source)[2]
    assert "JSON, not JSONL" in batch(write(source, ["[", {"prompt": "a"}, "]"]), "-o", out)[2]


def test_a_request_keeps_its_own_id_when_its_line_moves(batch, tmp_path):
    requests = [{"id": 1, "prompt": "One"}, {"id": 2, "prompt": "Two"}]
    source = write(tmp_path / "in.jsonl", requests)
    batch(source, "-o", out := tmp_path / "out.jsonl")
    batch(write(source, [{"id": 7, "prompt": "New"}, *requests]), "-o", out)
    assert [(row["id"], row["line"]) for row in rows(out)] == [(7, 1), (1, 2), (2, 3)]


def test_answers_about_other_files_or_from_another_template_do_not_count(cli, package, vlm, monkeypatch, tmp_path):
    monkeypatch.setattr("ovgenai.batch.job.VLMPipeline", lambda *_, **__: vlm("idefics3"))
    model = shutil.copytree(package("idefics3"), tmp_path / "model")
    Image.fromarray(picture(50, 40)).save(tmp_path / "a.png")
    write(tmp_path / "s.json", [{"enum": ["old"]}])
    source = write(tmp_path / "in.jsonl", [{"prompt": "A", "image": "a.png"}, {"prompt": "B", "schema": "s.json"}])
    command = ("batch", model, source, "-o", out := tmp_path / "out.jsonl", "--max-new-tokens", 16)
    assert cli(*command)[0] == 0
    answers = out.read_bytes()
    for file in (tmp_path / "a.png", tmp_path / "s.json", model / "chat_template.jinja"):
        content = file.read_bytes()
        file.write_bytes(content + b" ")
        assert (cli(*command)[0], out.read_bytes()) == (2, answers)
        file.write_bytes(content)
    assert (cli(*command, "--threads", 1)[0], out.read_bytes()) == (0, answers)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_an_output_with_the_first_keys_is_kept_and_redone(batch, tmp_path, ending):
    source, out = write(tmp_path / "in.jsonl", [{"prompt": "Hi"}]), tmp_path / f"o.{ending}"
    write(out, [{"id": 1, "line": 1, "key": "0123456789abcdef0123", "text": "earlier"}])
    if ending == "csv":
        out.rename(tmp_path / ".o.csv.jsonl")
        out.write_bytes(b"id,text\r\n1,earlier\r\n")
    out.chmod(0o600)
    before, mode = out.read_bytes(), out.stat().st_mode
    code, _, error = batch(source, "-o", out)
    assert (code, f"o.kept-1.{ending}" in error, (tmp_path / f"o.kept-1.{ending}").read_bytes()) == (0, True, before)
    assert (b"earlier" in out.read_bytes(), b"length" in out.read_bytes()) == (False, True)
    assert (out.stat().st_mode, list(tmp_path.glob("*kept-2*"))) == (mode, [])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
@pytest.mark.parametrize("names", [["o.jsonl"], ["o.csv", ".o.csv.jsonl"]])
def test_a_private_output_stays_private(batch, tmp_path, names):
    source = write(tmp_path / "in.jsonl", [{"prompt": "Hi"}, "{broken"])
    batch(source, "-o", out := tmp_path / names[0])
    out.chmod(0o600)
    batch(source, "-o", out)
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in names} == {0o600}


def test_tables_as_input_and_other_formats_as_output_are_refused(batch, tmp_path):
    for name in ("in.csv", "in.txt"):
        code, _, error = batch(write(tmp_path / name, ["prompt", "Hi"]), "-o", tmp_path / "o.jsonl")
        assert (code, error.count("\n"), "CSV" in error) == (2, 1, True)
    assert "not be a .xlsx" in batch(write(tmp_path / "in", [{"prompt": "Hi"}]), "-o", tmp_path / "o.xlsx")[2]
    assert not list(tmp_path.glob("*o.*"))


def test_a_spreadsheet_neither_retypes_an_id_nor_finds_a_formula(batch, tmp_path):
    retyped, plain = ["00123", "1E5", "3-4", "1" * 20, "1.10", "MAR1", "true"], ["123", "a1", "3.jpg", "a; -b"]
    requests = [{"id": each, "prompt": "Hi"} for each in [*retyped, *plain, "a;=1+1;b"]]
    batch(write(tmp_path / "in.jsonl", requests), "-o", out := tmp_path / "o.csv")
    with out.open(encoding="utf-8-sig", newline="") as file:
        ids = [row["id"] for row in csv.DictReader(file)]
    assert ids == [*(f"'{each}" for each in retyped), *plain, "a;'=1+1;b"]


@pytest.fixture(scope="module")
def job(package, tmp_path_factory):
    """The start of a command, and the rows of a plain run."""
    folder = tmp_path_factory.mktemp("job")
    Image.fromarray(picture(50, 40)).save(folder / "a.png")
    requests = [
        {"prompt": f"What is {index}?", "images": ["a.png"] * (index % 2), "max_new_tokens": 24} for index in range(160)
    ]
    source = write(folder / "in.jsonl", [*requests, "{broken"])
    summary = ovgenai.run_batch(
        package("idefics3"), source, folder / "out.jsonl", load={"precision": "f32"}, max_new_tokens=6, rng_seed=0
    )
    assert (summary.answered, summary.failed, summary.skipped) == (160, 1, 0)
    return [sys.executable, "-m", "ovgenai", "batch", package("idefics3"), source, *FLAGS], rows(folder / "out.jsonl")


def wait_for_rows(process, out):
    while not (out.exists() and out.stat().st_size):
        assert process.poll() is None
        time.sleep(0.01)


@pytest.mark.slow
def test_resuming_after_a_kill_neither_loses_nor_repeats_a_row(job, tmp_path):
    command, out = [*job[0], "-o", tmp_path / "out.jsonl"], tmp_path / "out.jsonl"
    with subprocess.Popen(command) as process:
        wait_for_rows(process, out)
        process.kill()
    kept = out.read_bytes().rpartition(b"\n")[0]
    assert kept.count(b"\n") < 159
    assert subprocess.run(command, check=False).returncode == 2  # one line is broken
    assert out.read_bytes().startswith(kept)
    assert rows(out) == job[1]


@pytest.mark.slow
def test_ray_gives_the_same_rows_when_a_worker_is_killed(job, tmp_path):
    with subprocess.Popen([*job[0], "-o", (out := tmp_path / "out.jsonl"), "--ray", "--workers", "2"]) as process:
        wait_for_rows(process, out)
        family = {child: " ".join(child.cmdline()) for child in psutil.Process(process.pid).children(recursive=True)}
        workers = [child for child, title in family.items() if "_Answerer" in title]
        assert len(workers) == 2
        assert not any("dashboard.py" in title for title in family.values())
        workers[0].kill()
        assert out.read_bytes().count(b"\n") < 161
    assert (process.returncode, rows(out)) == (2, job[1])


SERVE = """
import socket, sys, httpx2
from ovgenai.batch.on_ray import connected
with connected("local"), socket.create_server(("127.0.0.1", 0)) as free:
    from ray import serve
    from deploy.ray_serve import build
    port = free.getsockname()[1]
    free.close()
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(build({"model": sys.argv[1]}))
    body = {"messages": [{"role": "user", "content": "What is 0?"}], "max_tokens": 24}
    reply = httpx2.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, trust_env=False, timeout=60)
    print(reply.content.hex())
"""


@pytest.mark.slow
def test_the_ray_serve_recipe(package):
    run = subprocess.run([sys.executable, "-c", SERVE, package("idefics3")], cwd=ROOT, capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()
    assert json.loads(bytes.fromhex(run.stdout.split()[-1].decode()))["usage"]["completion_tokens"] == 24
