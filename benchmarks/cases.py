"""The cases. Each takes the settings, runs its contenders in turn on the same inputs, and returns a result."""

import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from PIL import Image

from benchmarks.processes import ROOT, Sample, Worker, measure
from benchmarks.report import Result

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PHOTO = ROOT / "samples" / "coffee.jpg"
QUESTION = "What is this?"
OURS, OPTIMUM = "ovgenai", "optimum-intel"


@dataclass(frozen=True)
class Settings:
    work: Path
    repeats: int
    python: str
    """Our side's interpreter. Peers run in the harness's own."""


def interleave(trials: dict[str, Callable[[int], Sample]], repeats: int) -> dict[str, list[Sample]]:
    """Call each trial with the repeat's number, in alternating order so that a drifting machine favours nobody."""
    samples: dict[str, list[Sample]] = {name: [] for name in trials}
    for repeat in range(repeats):
        for name in reversed(trials) if repeat % 2 else trials:
            print(f"  {name}, {repeat + 1} of {repeats}", file=sys.stderr)
            samples[name].append(trials[name](repeat))
    return samples


def _kept(folder: Path, make: Callable[[Path], object]) -> Path:
    """Make a folder unless an earlier run did. An interrupted attempt is never taken for a finished one."""
    if not folder.exists():
        print(f"  making {folder}", file=sys.stderr)
        unfinished = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def _download(model: str) -> Path:
    """Contenders get a local folder, so that no timing includes a request to the hub."""
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def _export(command: list[str | Path], out: Path) -> Sample:
    shutil.rmtree(out, ignore_errors=True)
    sample = measure(command)
    return {**sample, "output_mb": sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6}


def _export_ours(python: str, checkpoint: Path, out: Path) -> Sample:
    return _export([python, "-m", "ovgenai", "export", checkpoint, out, "--weights", "int8"], out)


def _export_optimum(checkpoint: Path, out: Path) -> Sample:
    optimum_cli = [sys.executable, "-m", "optimum.commands.optimum_cli"]
    options = ["--task", "image-text-to-text", "--weight-format", "int8"]
    return _export([*optimum_cli, "export", "openvino", "-m", checkpoint, *options, out], out)


def noisy_copy(source: Path, folder: Path, seed: int) -> Path:
    """The picture with faint noise all over, stored losslessly, so that no tile can be served from a cache."""
    with Image.open(source) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    noise = np.random.default_rng(seed).integers(-2, 2, pixels.shape, endpoint=True)
    path = folder / f"{source.stem}-{seed}.png"
    Image.fromarray(np.clip(pixels + noise, 0, 255).astype(np.uint8)).save(path)
    return path


def smolvlm_optimum(settings: Settings) -> Path:
    return _kept(settings.work / "smolvlm-int8-optimum", partial(_export_optimum, _download(SMOLVLM)))


@cache
def smolvlm_ours(settings: Settings, model: str = SMOLVLM) -> Path:
    """Never kept between runs: it must come from the code under test."""
    _export_ours(settings.python, _download(model), out := settings.work / f"{Path(model).name}-int8-ovgenai")
    return out


def export(settings: Settings) -> Result:
    checkpoint, out = _download(SMOLVLM), settings.work / "timed-export"
    trials: dict[str, Callable[[int], Sample]] = {
        OPTIMUM: lambda _: _export_optimum(checkpoint, out),
        OURS: lambda _: _export_ours(settings.python, checkpoint, out),
    }
    samples = interleave(trials, settings.repeats)
    shutil.rmtree(out)
    return Result("SmolVLM-256M to int8, already downloaded; the whole process", samples, OPTIMUM)


def first_token(settings: Settings) -> Result:
    theirs, ours = smolvlm_optimum(settings), smolvlm_ours(settings)
    pictures = [noisy_copy(PHOTO, settings.work, seed) for seed in range(settings.repeats)]

    def trial(worker: Worker, repeat: int) -> Sample:
        return worker.generate(QUESTION, [pictures[repeat]], max_new_tokens=1)[1]

    with ExitStack() as stack:
        workers = {
            OPTIMUM: stack.enter_context(Worker(sys.executable, "optimum_intel", folder=theirs)),
            OURS: stack.enter_context(Worker(settings.python, "ours", folder=ours)),
            f"{OURS}, detail=reference": stack.enter_context(
                Worker(settings.python, "ours", folder=ours, detail="reference")
            ),
        }
        # The recorded answer doubles as the warm-up: it costs no extra run, and it has the shapes that are timed.
        print("  answering once", file=sys.stderr)
        answers = {name: worker.generate(QUESTION, [PHOTO], max_new_tokens=16)[0] for name, worker in workers.items()}
        samples = interleave({name: partial(trial, worker) for name, worker in workers.items()}, settings.repeats)
    return Result("SmolVLM-256M int8, an unseen 600x400 photo, warm pipeline; from the file", samples, OPTIMUM, answers)


def export_memory(settings: Settings) -> Result:
    def generate(folder: Path) -> None:
        measure([sys.executable, "-m", "benchmarks.qwen2_vl", folder])

    checkpoint, out = _kept(settings.work / "qwen2-vl-2b-random", generate), settings.work / "timed-export"
    samples = interleave({OURS: lambda _: _export_ours(settings.python, checkpoint, out)}, settings.repeats)
    shutil.rmtree(out)
    return Result("Qwen2-VL-2B's shapes (2.2B random bf16 parameters, 4.4 GB) to int8; the whole process", samples)


CASES: dict[str, Callable[[Settings], Result]] = {
    "export": export,
    "first-token": first_token,
    "export-memory": export_memory,
}
