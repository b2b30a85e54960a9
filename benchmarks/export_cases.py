"""The cases about converting a checkpoint."""

import shutil

from benchmarks import models
from benchmarks.harness import Settings, interleave
from benchmarks.models import QWEN, SMOLVLM
from benchmarks.names import OPTIMUM, OURS
from benchmarks.report import Result, Results


def export(settings: Settings) -> Results:
    out = settings.work / "timed-export"
    trials = {
        OPTIMUM: lambda _: models.export_optimum(settings, SMOLVLM, out),
        OURS: lambda _: models.export_ours(settings, SMOLVLM, out),
    }
    samples = interleave(trials, settings.repeats)
    shutil.rmtree(out)
    yield "export", Result("SmolVLM-256M to int8, already downloaded; the whole process", samples, OPTIMUM)


def export_memory(settings: Settings) -> Results:
    out = settings.work / "timed-export"
    samples = interleave({OURS: lambda _: models.export_ours(settings, QWEN, out)}, settings.repeats)
    shutil.rmtree(out)
    description = "Qwen2-VL-2B's shapes (2.2B random bf16 parameters, 4.4 GB) to int8; the whole process"
    yield "export-memory", Result(description, samples)


CASES = {"export": export, "export-memory": export_memory}
