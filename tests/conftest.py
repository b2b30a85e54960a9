"""Checkpoints, packages and pipelines that are made once and shared. A test that changes one works on a copy."""

import gc
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from tests.devices import stand_ins
from tests.support import fourth, kept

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


def pytest_xdist_auto_num_workers(config):
    """A file's tests all go to one worker, so one file needs no other process."""
    files = {argument.partition("::")[0] for argument in config.args}
    is_alone = len(files) == 1 and Path(*files).is_file() and "gpu" not in stand_ins.asked_for(config)
    return 0 if is_alone else 2


def pytest_configure(config):
    """Each worker keeps to its own cores. OpenVINO would otherwise run a thread on every core in each of them."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % count :: count] or cores)
    if not worker and "gpu" in stand_ins.asked_for(config):  # for the workers, which start later
        os.environ.update(stand_ins.gpu_environment())
        config.option.dist = "load" if config.option.dist == "loadfile" else config.option.dist


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that stay. The garbage collector would walk them at every `close()`."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """What outlives a file's tests, such as a library that they imported, stays to the end too."""
    yield
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Files with slow tests go first, so that no worker is left alone with one at the end. Devices wait to be named."""
    unasked = set(stand_ins.MARKERS) - stand_ins.asked_for(config)
    items[:] = [item for item in items if not any(map(item.get_closest_marker, unasked))]
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that is not marked slow can download nothing and sees no earlier download. Nor can its fixtures."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        if not (item.get_closest_marker("slow") or item.get_closest_marker("large")):
            for name, value in {
                "HF_HUB_OFFLINE": True,
                "HF_HUB_CACHE": str(Path(__file__).with_name("absent")),
            }.items():
                patch.setattr(constants, name, value)
                patch.setenv(name, str(value))
            patch.setenv("PIP_NO_INDEX", "1")
            patch.setattr(fourth, "installed", lambda: pytest.fail("This needs transformers 4. Mark the test slow."))
        return (yield)


def _key(*values):
    """Values may be lists and dictionaries, and the order of keys is ignored."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[:12]


def _once(make):
    """Like functools.cache, by `_key`."""
    made = {}

    def get(*args, **options):
        if (key := _key(args, options)) not in made:
            made[key] = make(*args, **options)
        return made[key]

    return get


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    root = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared"
    root.mkdir(exist_ok=True)
    return root


@pytest.fixture(scope="session")
def shared(shared_root):
    """`shared(name, fill)`: the path that `fill` returns for an empty folder. Only the first worker to ask calls it."""
    return lambda name, fill: kept.filled_once(shared_root / name, fill)


@pytest.fixture(scope="session", autouse=True)
def export_cache(shared):
    folder = shared("cache", lambda folder: folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVGENAI_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def kernels_compiled_once():
    """So that no test sees the fused step take over at some moment, or leaves a compiler running."""
    from ovgenai.runtime.engine.fused import library

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVGENAI_KERNELS", str(kept.home() / "kernels"))
        with suppress(library.Declined):
            library.compiled(library.best_target())
        yield


@pytest.fixture(scope="session", autouse=True)
def tokenizers_converted_once():
    """Starting the converter takes most of a tiny export's time. Here one process serves all, and each only once."""
    from ovgenai.export import exporter, tokenizer

    command = [sys.executable, "-c", CONVERTER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "encoding": "utf-8"}

    def convert(source, folder):
        with lock:
            print(json.dumps([str(source), str(folder)]), file=converter.stdin, flush=True)
            if converter.stdout.readline() != "{}\n":  # let the product say what is wrong
                with tokenizer.converting_tokenizer(source, folder):
                    pass
        return folder

    @contextmanager
    def converting(source, target):
        files = sorted([*source.glob("*token*.*"), *source.glob("vocab.*"), *source.glob("chat_template.*")])
        key = kept.digest([(path.name, path.read_bytes()) for path in (*files, Path(tokenizer.__file__))])
        converted = kept.folder(f"tokenizer-{key}", partial(convert, source))
        yield
        shutil.copytree(converted, target, dirs_exist_ok=True)

    lock, environment = threading.Lock(), os.environ | tokenizer._QUIET
    with subprocess.Popen(command, env=environment, **pipes) as converter, pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporter, "converting_tokenizer", converting)
        yield


@pytest.fixture(scope="session", autouse=True)
def compiled_models(shared_root, tmp_path_factory):
    from tests.support.compiling import CompiledModels

    with CompiledModels(shared_root, tmp_path_factory.mktemp("graphs")).installed() as models:
        yield models


@pytest.fixture(autouse=True)
def graphs_compiled_once(compiled_models):
    yield
    compiled_models.reads_only_shared = None


@pytest.fixture
def compiled_anew(compiled_models):
    """For a test of what compiling, or freeing a compiled model, does."""
    compiled_models.reads_only_shared = False


@pytest.fixture
def copied(tmp_path):
    """`copied(folder)`: a copy that the test may change."""
    return lambda folder, name="copy": shutil.copytree(folder, tmp_path / name)


@pytest.fixture(scope="session")
def checkpoint(shared):
    """`checkpoint(name, layout=None, **overrides)`: the folder of a tiny checkpoint; see support/tiny.py."""

    @_once
    def build(name, layout=None, **overrides):
        def fill(folder):
            from tests.support import catalogue, layouts

            if layout:
                return layouts.rewrite(build(name, **overrides), folder, catalogue.rewriter(name, layout))
            return catalogue.BUILDERS[name](folder, **overrides)

        label = f"{name}-checkpoint-{_key(layout, overrides)}"
        if any(map(callable, overrides.values())):  # a test's own code, which may differ in the next run
            return shared(label, fill)
        return shared(label, partial(kept.copy, label, fill))

    return build


@pytest.fixture(scope="session")
def package(checkpoint, shared):
    """`package(name, weights="f32", **overrides)`: the folder that this checkpoint was exported to."""
    import ovgenai

    def export(source, weights, folder):
        with mock.patch("ovgenai.pipelines.exporting.smoke_run"):  # the test that asked for it runs it
            return ovgenai.export_model(source, folder / "package", weights=weights, progress=False)

    @_once
    def get(name, weights="f32", **overrides):
        source = checkpoint(name, **overrides)
        return shared(f"{name}-{weights}-{_key(source)}", partial(export, source, weights))

    return get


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


@pytest.fixture(scope="session")
def thinker(package, shared):
    """The package of a text model whose template knows of reasoning and tools."""
    from tests.support.scripts import THINKING_TEMPLATE

    def fill(folder):
        shutil.copytree(package("qwen3"), folder := folder / "thinker")
        (folder / "chat_template.jinja").write_text(THINKING_TEMPLATE, "utf-8")
        return folder

    return shared("thinker", fill)


@pytest.fixture
def replies(thinker, monkeypatch):
    """`replies(text, ...)` scripts the thinker's answers, and returns a function that gives the prompts so far."""
    from ovgenai.runtime.text.text_tokenizer import TextTokenizer
    from tests.support.scripts import prompts, script

    tokenizer = TextTokenizer(thinker / "tokenizer.json")
    say = script(monkeypatch, tokenizer, tokenizer.token_id("<|im_end|>"))
    return lambda *texts: partial(prompts, say(*texts), tokenizer)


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
