"""Results: their summary, the machine that they were taken on, results.json and the Markdown table."""

import json
import platform
import statistics
import subprocess
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import Sample

METRICS = {
    "seconds": ("Time, s", ".2f"),
    "peak_rss_mb": ("Peak RSS, MB", ".0f"),
    "peak_anonymous_mb": ("Peak anonymous, MB", ".0f"),
    "output_mb": ("Output, MB", ".0f"),
}
_PACKAGES = ("ovgenai", "openvino", "openvino-tokenizers", "nncf", "optimum-intel", "transformers", "torch", "pillow")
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
    samples: dict[str, list[Sample]]
    peer: str | None = None
    answers: dict[str, str] = field(default_factory=dict)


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
    medians = {name: round(statistics.median(sample[name] for sample in samples), 3) for name in names}
    return {**medians, "all_seconds": [round(sample["seconds"], 3) for sample in samples]}


def record(result: Result, pythons: dict[str, str]) -> Record:
    """Reduce a result to medians, and say where it was taken: cases in one file may come from different runs."""
    contenders = {name: _summary(samples) for name, samples in result.samples.items()}
    for name, answer in result.answers.items():
        contenders[name]["answer"] = answer
    return {
        "description": result.description,
        "date": date.today().isoformat(),
        "machine": _machine(),
        "versions": {side: _versions(python) for side, python in pythons.items()},
        "peer": result.peer,
        "contenders": contenders,
    }


def merge(path: Path, case: str, entry: Record) -> None:
    """Replace one case in the results file and keep the others."""
    cases = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    cases[case] = entry
    path.write_text(json.dumps(dict(sorted(cases.items())), indent=2) + "\n", encoding="utf-8", newline="\n")


def _cell(metric: str, row: Record, peer: Record) -> str:
    if metric not in row:
        return ""
    value = format(row[metric], METRICS[metric][1])
    return f"{value} ({peer[metric] / row[metric]:.2f}x)" if metric in peer and row is not peer else value


def table(cases: dict[str, Record]) -> str:
    """One row for each case and contender."""
    header = ["Case", "Contender", *(title for title, _ in METRICS.values()), "Answer"]
    rows = [header, ["---"] * len(header)]
    for case, entry in cases.items():
        peer = entry["contenders"].get(entry["peer"], {})
        for name, row in entry["contenders"].items():
            answer = " ".join(row.get("answer", "").split()).replace("|", r"\|")
            rows.append([case, name, *(_cell(metric, row, peer) for metric in METRICS), answer])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", "Medians. In brackets: the peer's figure divided by ours, so above 1 we are ahead."])
