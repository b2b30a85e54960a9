"""Starts a module of ours in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Mapping


def start_worker(module: str, *arguments: object, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Its output is piped. `variables` are added to its environment."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


def run_worker(module: str, *arguments: object, variables: Mapping[str, str]) -> tuple[int, str]:
    """Its exit status and its standard error."""
    with start_worker(module, *arguments, variables=variables) as worker:
        try:
            log = worker.communicate()[1]
        finally:
            worker.kill()
    return worker.returncode, log.decode(errors="replace")
