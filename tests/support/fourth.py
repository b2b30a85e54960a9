"""The peers that need transformers 4, which cannot share a process with the 5 that is the reference.

They are installed into a folder of their own, which goes first on a child process's path. Their other requirements,
torch among them, are the test environment's. `python -m tests.support.fourth` installs them, and so does the first use.
"""

import atexit
import multiprocessing
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tempfile
import traceback
import zlib
from functools import cache

import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from tests.support.paths import ROOT

PACKAGES = (
    *("transformers==4.57.6", "huggingface_hub==0.36.2", "tokenizers==0.22.2"),
    *("optimum==2.3.1", "optimum-intel==2.4.0", "sentence-transformers==5.7.0"),  # it imports the last if it is there
    *("qwen-tts==0.1.1", "torchaudio==2.11.1"),
)


def cache_folder():
    return user_cache_path("ovgenai-tests", ensure_exists=True)


def install(packages=PACKAGES):
    folder = cache_folder() / f"fourth-{zlib.crc32(repr(packages).encode()):08x}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            options = ["--quiet", "--no-deps", "--no-compile", "--target", partial]
            subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
            partial.rename(folder)
    return folder


@cache
def installed():
    try:
        return install()
    except subprocess.CalledProcessError:
        return None


def folder():
    """Where they cannot be installed, the test that asks is skipped."""
    return installed() or pytest.skip("needs transformers 4 and its peers: run `python -m tests.support.fourth`")


def environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder(), ROOT))), "HF_HUB_OFFLINE": "1"}


@cache
def _server(purpose):
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    server = subprocess.Popen(command, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server


def _serve():
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            function, arguments, options = pickle.load(sys.stdin.buffer)
            try:
                reply = function(*arguments, **options), None
            except Exception:
                reply = None, traceback.format_exc()
            pickle.dump(reply, replies)
            replies.flush()


def _ask(purpose, function, arguments, options):
    server = _server(purpose)
    pickle.dump((function, arguments, options), server.stdin)
    server.stdin.flush()
    result, failure = pickle.load(server.stdout)
    assert not failure, failure
    return result


def call(function, *arguments, **options):
    """The result of a module's function under transformers 4. One process serves all calls, since it starts slowly."""
    return _ask("calls", function, arguments, options)


def run_worker(module, *arguments, variables):
    """Like the exporter's `run_worker`, but forked from a process that has already imported optimum-intel."""
    return _ask("forks", _fork, (module, [*map(str, arguments)], variables), {})


def _fork(module, arguments, variables):
    from ovgenai._telemetry import import_quietly

    def run():
        os.dup2(log.fileno(), 2)
        os.environ.update(variables)
        sys.argv[1:] = arguments
        runpy.run_module(module, run_name="__main__")

    for name in ("nncf", "optimum.exporters.openvino.model_configs"):
        import_quietly(name)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        (child := multiprocessing.get_context("fork").Process(target=run)).start()
        child.join()
        log.seek(0)
        return child.exitcode, log.read()


if __name__ == "__main__":
    install()
