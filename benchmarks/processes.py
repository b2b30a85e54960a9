"""Child processes whose time and memory are measured."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

ROOT = Path(__file__).resolve().parent.parent
_ENVIRONMENT = {"CI": "true", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONUTF8": "1"}  # CI stops OpenVINO's telemetry.
_SAMPLE_SECONDS = 0.02
_WORKER_SAMPLE_SECONDS = 0.1  # Each sample takes a core from the contender, whose threads then wait for each other.
_SAMPLES_PER_SCAN = 10  # Finding descendants reads the whole process table, so it is done less often.

Command = Sequence[str | Path]
Sample = dict[str, Any]
"""Measurements by the names in `report.METRICS`, and perhaps the `answer`."""


class ChildError(RuntimeError):
    """A contender failed. The message ends with its last output."""


def _memory(process: psutil.Process) -> tuple[int, int, int]:
    """Bytes resident, resident and anonymous, and ever resident; 0 for what the platform does not tell."""
    if sys.platform == "linux":
        lines = Path(f"/proc/{process.pid}/status").read_bytes().splitlines()
        sizes = {line.split()[0]: int(line.split()[1]) * 1024 for line in lines if line.endswith(b" kB")}
        return sizes.get(b"VmRSS:", 0), sizes.get(b"RssAnon:", 0), sizes.get(b"VmHWM:", 0)
    info = process.memory_info()
    return info.rss, 0, getattr(info, "peak_wset", 0)


class _MemoryWatch(threading.Thread):
    """Samples the summed memory of a process and its descendants.

    Memory-mapped weights count in RSS although the system can drop them at any time, so anonymous RSS is kept too.
    """

    def __init__(self, pid: int, interval: float) -> None:
        super().__init__(daemon=True)
        self._root, self._interval = psutil.Process(pid), interval
        self._done = threading.Event()
        self._rss = self._anonymous = 0
        self.awake = threading.Event()
        """Cleared while the process is idle, so that watching it takes no time from another."""
        self.awake.set()

    def run(self) -> None:
        family = [self._root]
        while self.awake.wait() and not self._done.is_set():
            with contextlib.suppress(psutil.Error):
                family = [self._root, *self._root.children(recursive=True)]
            for _ in range(_SAMPLES_PER_SCAN):
                self._sample(family)
                if self._done.wait(self._interval):
                    return

    def _sample(self, family: list[psutil.Process]) -> None:
        readings = [(0, 0, 0)]
        for process in family:
            with contextlib.suppress(psutil.Error, OSError):  # It has just ended.
                readings.append(_memory(process))
        resident, anonymous, high_water = zip(*readings, strict=True)
        self._rss = max(self._rss, sum(resident), *high_water)
        self._anonymous = max(self._anonymous, sum(anonymous))

    def stop(self) -> None:
        self._done.set()
        self.awake.set()
        self.join()

    def peaks(self) -> Sample:
        peaks = {"peak_rss_mb": self._rss, "peak_anonymous_mb": self._anonymous}
        return {name: size / 1e6 for name, size in peaks.items() if size}


class _Child:
    """A watched process, started in the checkout and killed on leaving the `with` block."""

    def __init__(self, command: Command, imports: Path | None, *, piped: bool) -> None:
        self._command = [str(part) for part in command]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by __exit__
        self.process = subprocess.Popen(
            self._command,
            cwd=ROOT,
            env={**os.environ, **_ENVIRONMENT, **({"PYTHONPATH": str(imports)} if imports else {})},
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else self._log,
            stderr=self._log,
            encoding="utf-8",
        )
        self.memory = _MemoryWatch(self.process.pid, _WORKER_SAMPLE_SECONDS if piped else _SAMPLE_SECONDS)
        self.memory.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.memory.stop()
        self.process.kill()
        self.process.communicate()
        self._log.close()

    def failure(self) -> ChildError:
        code = self.process.wait()
        self._log.seek(0)
        tail = self._log.read()[-4000:].decode("utf-8", "replace")
        return ChildError(f"{' '.join(self._command)} exited with {code}:\n{tail}")


def measure(command: Command, imports: Path | None = None, *, may_fail: bool = False) -> Sample:
    """Run a command to its end; return its wall time, start-up included, and its peak memory."""
    start = time.perf_counter()
    with _Child(command, imports, piped=False) as child:
        if child.process.wait() and not may_fail:
            raise child.failure()
        return {"seconds": time.perf_counter() - start, **child.memory.peaks()}


class Worker(_Child):
    """A module of `benchmarks.contenders` that keeps its model loaded between requests."""

    def __init__(self, python: str, contender: str, imports: Path | None = None, **options: Any) -> None:
        module = f"benchmarks.contenders.{contender}"
        super().__init__([python, "-m", module, json.dumps(options, default=str)], imports, piped=True)

    def call(self, method: str, **arguments: Any) -> Sample:
        """Return what the contender measured, and its peak memory since its start."""
        assert self.process.stdin and self.process.stdout
        self.memory.awake.set()
        with contextlib.suppress(OSError):  # A dead worker is reported below, with its output.
            print(json.dumps([method, arguments], default=str), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        self.memory.awake.clear()
        if not line:
            raise self.failure()
        return {**json.loads(line), **self.memory.peaks()}

    def ask(self, prompt: str, images: Sequence[Path], max_new_tokens: int = 1, **options: Any) -> Sample:
        return self.call("ask", prompt=prompt, images=images, max_new_tokens=max_new_tokens, **options)
