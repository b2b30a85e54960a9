"""Runs a script under transformers 5, which cannot share a process with the 4.57 that the other tests use."""

import os
import shutil
import subprocess
import sys
import zlib

from filelock import FileLock
from platformdirs import user_cache_path

# Their other requirements, torch among them, are the test environment's own.
PACKAGES = ("transformers==5.2.0", "huggingface_hub==1.4.1", "httpx==0.28.1", "httpcore==1.0.9", "h11==0.16.0")


def _python(*arguments, **environment):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONUTF8": "1"} | environment
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stderr


def _installed():
    folder = user_cache_path("ovgenai-tests", ensure_exists=True) / f"fifth-{zlib.crc32(repr(PACKAGES).encode()):08x}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            _python("-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", partial, *PACKAGES)
            partial.rename(folder)
    return folder


def run(script, *arguments):
    """`script` is source text. The first call on a machine installs the packages."""
    _python("-c", script, *arguments, PYTHONPATH=str(_installed()), PYTHONDONTWRITEBYTECODE="", HF_HUB_OFFLINE="1")
