"""Starts a module of ours in a process of its own, which ends when its parent does."""

import os
import runpy
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

import psutil


def start_worker(module: str, *arguments: object, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Starts a module in a process whose output is piped. `variables` are added to its environment."""
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), module, *map(str, arguments)]
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


def run_worker(module: str, *arguments: object, variables: Mapping[str, str]) -> tuple[int, str]:
    """Runs a module in a process, and returns its exit status and its standard error."""
    with start_worker(module, *arguments, variables=variables) as worker:
        try:
            log = worker.communicate()[1]
        finally:
            worker.kill()
    return worker.returncode, log.decode(errors="replace")


def _exit_with(parent: int) -> None:
    """A parent that is killed cannot stop its worker, so the worker watches it."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with, args=(int(sys.argv.pop(1)),), daemon=True).start()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
