"""Results: their summary, the machine that they were taken on, and results.json."""

import json
import platform
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from benchmarks.names import LLAMA_CPP, OPTIMUM, QWEN_TTS
from benchmarks.peers import APART, LLAMA_CPP_PYTHON
from benchmarks.processes import Sample
from tests.support import fourth

RESULTS = Path(__file__).with_name("results.json")
METRICS = {
    "seconds": "Time, s",
    "token_ms": "Per token, ms",
    "tokens_per_second": "Tokens a second",
    "slowest_first_seconds": "Slowest first token, s",
    "frames_per_second": "Frames a second",
    "real_time_factor": "Seconds for a second of speech",
    "word_error_percent": "Word errors, %",
    "prompt_tokens": "Prompt tokens",
    "tiles": "Tiles computed",
    "encoder_seconds": "Encoder, s",
    "load_seconds": "Loading, s",
    "peak_rss_mb": "Peak RSS, MB",
    "peak_anonymous_mb": "Peak anonymous, MB",
    "output_mb": "Output, MB",
}
_PACKAGES = (
    *("ovgenai", "openvino", "openvino-tokenizers", "openvino-genai", "nncf"),
    *("transformers", "torch", "pillow"),
)
_PRINT_VERSIONS = """
import importlib.metadata, json, platform
found = {d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}
print(json.dumps({"python": platform.python_version(), **found}))
"""

Record = dict[str, Any]


@dataclass
class Result:
    """What a case measured, by contender. `peer` names the one that the others are compared with."""

    description: str
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    peer: str | None = None
    facts: Record = field(default_factory=dict)
    """Whatever is not a contender's timing."""


Results = Iterator[tuple[str, Result]]
"""What a case yields, by name. Each is saved at once, and replaces an earlier one of that name."""


@cache
def _versions(python: str) -> dict[str, str]:
    found = json.loads(subprocess.check_output([python, "-c", _PRINT_VERSIONS]))
    return {name: found[name] for name in ("python", *_PACKAGES) if name in found}


def _machine() -> Record:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = info.get("flags", "").split()
    return {
        "cpu": info.get("model name") or platform.processor() or platform.machine(),
        "features": [flag for flag in flags if flag in {"avx2", "avx512f"} or "vnni" in flag or "bf16" in flag],
        "threads": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": platform.system(),
    }


def _summary(samples: list[Sample]) -> Record:
    names = [name for name in METRICS if all(name in sample for sample in samples)]
    medians = {name: round(statistics.median(sample[name] for sample in samples), 4) for name in names}
    answer = {"answer": samples[0]["answer"]} if samples[0].get("answer") else {}
    return {**medians, "all_seconds": [round(sample["seconds"], 4) for sample in samples], **answer}


def record(result: Result, pythons: dict[str, str]) -> Record:
    """Reduce a result to medians, and say where it was taken: cases in one file may come from different runs."""
    versions = {side: dict(_versions(python)) for side, python in pythons.items()}
    if LLAMA_CPP in result.samples:
        versions["peers"]["llama-cpp-python"] = LLAMA_CPP_PYTHON
    for name in result.samples.keys() & APART.keys():
        versions["peers"] |= dict(pin.split("==") for pin in APART[name])
    if any(name.startswith((OPTIMUM, QWEN_TTS)) for name in result.samples):
        versions["peers under transformers 4"] = dict(pin.split("==") for pin in fourth.PACKAGES)
    return {
        "description": result.description,
        "date": date.today().isoformat(),
        "machine": _machine(),
        "versions": versions,
        "peer": result.peer,
        "contenders": {name: _summary(samples) for name, samples in result.samples.items()},
        **result.facts,
    }


def load(path: Path) -> dict[str, Record]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def merge(path: Path, case: str, entry: Record) -> None:
    """Replace one case in the results file and keep the others."""
    cases = load(path) | {case: entry}
    path.write_text(json.dumps(dict(sorted(cases.items())), indent=2) + "\n", encoding="utf-8", newline="\n")
