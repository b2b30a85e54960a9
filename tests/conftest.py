"""Checkpoints, packages and pipelines that are made once and shared. A test that changes one works on a copy."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
from hypothesis import settings

os.environ["CI"] = "true"  # OpenVINO's telemetry reads it on import, so a fixture would be too late
os.environ.setdefault("OMP_NUM_THREADS", "1")  # for torch, since two test processes run at once

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

CONVERTER = """
import json, pathlib, sys
replies, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    from ovgenai.export.tokenizer import _convert
    print(_convert(*map(pathlib.Path, json.loads(line))), file=replies, flush=True)
"""


def _once(make):
    """Like functools.cache, but arguments may be lists and dictionaries, and the order of keywords is ignored."""
    made = {}

    def get(*args, **options):
        key = json.dumps([args, options], sort_keys=True, default=repr)
        if key not in made:
            made[key] = make(*args, **options)
        return made[key]

    return get


@pytest.fixture(scope="session", autouse=True)
def export_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVGENAI_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def tokenizers_converted_once(tmp_path_factory):
    """Starting the converter takes most of a tiny export's time. Here one process serves all, and each only once."""
    from ovgenai.export import exporter, tokenizer

    converted, command = {}, [sys.executable, "-c", CONVERTER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "encoding": "utf-8"}

    @contextmanager
    def converting(source, target):
        key = tuple(path.read_bytes() for path in sorted([*source.glob("*token*.*"), *source.glob("vocab.*")]))
        with lock:
            if key not in converted:
                folder = tmp_path_factory.mktemp("tokenizer")
                print(json.dumps([str(source), str(folder)]), file=converter.stdin, flush=True)
                if converter.stdout.readline() != "{}\n":  # let the product say what is wrong
                    with tokenizer.converting_tokenizer(source, folder):
                        pass
                converted[key] = folder
        yield
        shutil.copytree(converted[key], target, dirs_exist_ok=True)

    lock, environment = threading.Lock(), os.environ | tokenizer._QUIET
    with subprocess.Popen(command, env=environment, **pipes) as converter, pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporter, "converting_tokenizer", converting)
        yield


@pytest.fixture
def copied(tmp_path):
    """`copied(folder)`: a copy that the test may change."""
    return lambda folder, name="copy": shutil.copytree(folder, tmp_path / name)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """`checkpoint(name, layout=None, **overrides)`: the folder of a tiny checkpoint; see support/tiny.py."""
    from tests.support import catalogue, layouts

    @_once
    def build(name, layout=None, **overrides):
        folder = tmp_path_factory.mktemp(f"{name}-checkpoint")
        if layout:
            return layouts.rewrite(build(name, **overrides), folder, catalogue.rewriter(name, layout))
        return catalogue.BUILDERS[name](folder, **overrides)

    return build


@pytest.fixture(scope="session")
def package(checkpoint, tmp_path_factory):
    """`package(name, weights="f32", **overrides)`: the folder that this checkpoint was exported to."""
    import ovgenai

    @_once
    def export(source, weights):
        folder = tmp_path_factory.mktemp(f"{source.name}-{weights}-") / "package"
        with mock.patch("ovgenai.pipelines.exporting.smoke_run"):  # the test that asked for it runs it
            ovgenai.export_model(source, folder, weights=weights, progress=False)
        return folder

    return lambda name, weights="f32", **overrides: export(checkpoint(name, **overrides), weights)


@pytest.fixture(scope="session")
def vlm(package):
    """`vlm(name, **options)`: a pipeline on the CPU in f32; the options go to its constructor."""
    import ovgenai

    return _once(lambda name, **options: ovgenai.VLMPipeline(package(name), "CPU", **{"precision": "f32"} | options))


@pytest.fixture(scope="session")
def llm(package):
    """`llm(name, **options)`: the same for a text model."""
    import ovgenai

    return _once(lambda name, **options: ovgenai.LLMPipeline(package(name), "CPU", **{"precision": "f32"} | options))


@pytest.fixture(scope="session")
def translator(package):
    """`translator(name, **overrides)`: the same for a translation model; the overrides go to its checkpoint."""
    import ovgenai

    return _once(lambda name, **overrides: ovgenai.TranslationPipeline(package(name, **overrides), precision="f32"))


@pytest.fixture
def cli(capsys):
    """`cli(*arguments)`: the command's exit code, standard output and standard error."""
    from ovgenai.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run
