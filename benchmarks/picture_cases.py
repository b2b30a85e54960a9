"""The cases about the first token after a picture."""

import random
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import models
from benchmarks.harness import Settings, interleave, race, started
from benchmarks.models import QUARTER_QWEN, SMOLVLM, Starter
from benchmarks.names import (
    CALIBRATED_REFERENCE,
    GENAI,
    HOST,
    LLAMA_CPP,
    NOISY,
    OPTIMUM,
    OURS,
    REFERENCE,
    SHORT_PROMPT,
    TRANSFORMERS,
)
from benchmarks.processes import ROOT, Sample, Worker, measure
from benchmarks.report import Result, Results
from tests.support import questions

PHOTO = ROOT / "samples" / "coffee.jpg"
QUESTION = "What is this?"
_ANSWER_TOKENS, _WARM_UP_TOKENS = 16, 512


def noisy_copy(source: Path, folder: Path, seed: int) -> Path:
    """The picture with faint noise all over, stored losslessly, so that no tile can be served from a cache."""
    with Image.open(source) as picture:
        pixels = np.asarray(picture.convert("RGB"))
    noise = np.random.default_rng(seed).integers(-2, 2, pixels.shape, endpoint=True)
    path = folder / f"{source.stem}-{seed}.png"
    Image.fromarray(np.clip(pixels + noise, 0, 255).astype(np.uint8)).save(path)
    return path


def warm_up(name: str, worker: Worker) -> None:
    """On one tile, where the whole photo would take half a minute."""
    if name == LLAMA_CPP:
        worker.ask(QUESTION, [], 2)  # It cannot be asked for one tile. This loads its encoder.
    elif name in (OPTIMUM, TRANSFORMERS):
        worker.ask(QUESTION, [PHOTO], 2, one_tile=True)
    else:
        worker.ask(QUESTION, [PHOTO], 2, detail="low")


def _on_the_photo(settings: Settings, starters: dict[str, Starter]) -> dict[str, list[Sample]]:
    pictures = [noisy_copy(PHOTO, settings.work, seed) for seed in range(settings.repeats)]

    def trial(worker: Worker, repeat: int) -> Sample:
        return worker.ask(QUESTION, [pictures[repeat]], _ANSWER_TOKENS)

    with started(starters) as workers:
        for name, worker in workers.items():
            warm_up(name, worker)
        return race(workers, trial, settings.repeats, once=(LLAMA_CPP, TRANSFORMERS))


def first_token(settings: Settings) -> Results:
    starters = {
        OPTIMUM: models.optimum_intel(settings, SMOLVLM),
        REFERENCE: models.ours(settings, SMOLVLM, detail="reference"),
        OURS: models.ours(settings, SMOLVLM),
    }
    description = "SmolVLM-256M, an unseen 600x400 photo, warm pipeline; from the file to the first token"
    yield "first-token", Result(description, _on_the_photo(settings, starters), OPTIMUM)


def reference_detail(settings: Settings) -> Results:
    """The peers that take minutes to build or to run, and the calibrated encoder."""
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, SMOLVLM),
        OPTIMUM: models.optimum_intel(settings, SMOLVLM),
        TRANSFORMERS: models.transformers(settings, SMOLVLM),
        REFERENCE: models.ours(settings, SMOLVLM, detail="reference"),
        CALIBRATED_REFERENCE: models.ours(settings, SMOLVLM, "calibrated", detail="reference"),
    }
    description = "SmolVLM-256M, an unseen photo's first token from 13 tiles"
    yield "reference-detail", Result(description, _on_the_photo(settings, starters), LLAMA_CPP)


def page(settings: Settings) -> Results:
    image, question, number = questions.page(random.Random(0))
    image.save(clean := settings.work / "page.png")
    theirs, ours = models.optimum_intel(settings, SMOLVLM), models.ours(settings, SMOLVLM)

    def trial(name: str, start: Starter, picture: Path, _: int) -> Sample:
        with start() as worker:  # A new one each time: blank tiles would be cached from the last page.
            warm_up(name, worker)
            return worker.ask(question, [picture], _ANSWER_TOKENS)

    runs = [(OURS, ours, clean), (OPTIMUM, theirs, clean), (NOISY, ours, noisy_copy(clean, settings.work, 0))]
    samples = interleave({run[0]: partial(trial, *run) for run in runs}, settings.repeats, once=[OPTIMUM])
    description = f"SmolVLM-256M, first token on an A4 page at 150 dpi whose invoice number is {number}, nothing cached"
    yield "page", Result(description, samples, OPTIMUM)


def qwen(settings: Settings) -> Results:
    rng = np.random.default_rng(0)

    def trial(count: int, worker: Worker, _: int) -> Sample:
        pictures = [settings.work / f"random-{index}.png" for index in range(count)]
        for path in pictures:
            Image.fromarray(rng.integers(0, 256, (448, 448, 3), np.uint8)).save(path)
        return {**worker.ask(QUESTION, pictures), "answer": ""}  # Random weights say nothing.

    starters = {
        GENAI: models.genai(settings, QUARTER_QWEN),
        OURS: models.ours(settings, QUARTER_QWEN, "int8", detail="reference"),
    }
    with started(starters) as workers:
        for worker in workers.values():
            trial(1, worker, 0)
        for count, pictures, once in ((1, "one picture", []), (8, "8 pictures", [GENAI])):
            samples = race(workers, partial(trial, count), settings.repeats, once)
            model = "Qwen2-VL-2B's widths at a quarter of its depth, random int8 weights"
            yield f"qwen-{count}", Result(f"{model}; first token on {pictures} of 448x448", samples, GENAI)


def cold_start(settings: Settings) -> Results:
    starters = {OPTIMUM: models.optimum_intel(settings, SMOLVLM), OURS: models.ours(settings, SMOLVLM)}
    for name, start in starters.items():
        with start() as worker:  # So that neither side waits for the disk.
            warm_up(name, worker)

    def trial(start: Starter, _: int) -> Sample:
        began = time.perf_counter()
        with start() as worker:
            return {**worker.ask(QUESTION, [PHOTO]), "seconds": time.perf_counter() - began, "answer": ""}

    samples = interleave({name: partial(trial, start) for name, start in starters.items()}, settings.repeats, [OPTIMUM])
    description = "SmolVLM-256M, already exported; from starting Python to the first token on the photo"
    yield "cold-start", Result(description, samples, OPTIMUM)


def preprocessing(settings: Settings) -> Results:
    tiler = partial(Worker, settings.python, "tiler", folder=models.package(settings, SMOLVLM, "auto"))

    starters = {HOST: partial(tiler, preprocess="host"), OURS: partial(tiler, preprocess="fused")}
    with started(starters) as workers:
        samples = race(
            workers, lambda worker, _: worker.call("tile", height=864, width=1152, calls=15), settings.repeats
        )
    yield "preprocessing-1mp", Result("SmolVLM's resizing and tiling of 1152x864 decoded pixels", samples, HOST)

    with started(starters) as workers:
        path = large_photo(settings)
        trials = {
            name: partial(
                lambda name, detail, _: workers[name].call("tile_file", path=path, detail=detail), name, detail
            )
            for name, detail in ((HOST, "native"), (OURS, "auto"))
        }
        samples = interleave(trials, 5 * settings.repeats)
    description = "SmolVLM, a JPEG of 4000x3000 from its file to tiles; the host path decodes it whole"
    yield "preprocessing-12mp", Result(description, samples, HOST)


def large_photo(settings: Settings) -> Path:
    """With a camera's noise, which is what takes time to decode."""
    with Image.open(PHOTO) as small:
        pixels = np.asarray(small.resize((4000, 3000))) + np.random.default_rng(0).normal(0, 3, (3000, 4000, 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := settings.work / "12mp.jpg", quality=92)
    return path


def after_picture(settings: Settings) -> Results:
    with models.ours(settings, SMOLVLM, detail="reference", ignore_eos=True)() as worker:
        worker.ask(QUESTION, [], _WARM_UP_TOKENS)
        trials = {
            SHORT_PROMPT: lambda repeat: worker.ask(f"{repeat}. Tell me a long story about the sea.", [], 64),
            OURS: lambda repeat: worker.ask(f"{repeat}. Describe this in detail.", [PHOTO], 64),
        }
        samples = interleave(trials, settings.repeats)
    yield "after-picture", Result("SmolVLM-256M, 64 tokens after a photo at reference detail", samples, SHORT_PROMPT)


def help_text(settings: Settings) -> Results:
    runs = [measure([settings.python, "-m", "ovgenai", "--help"]) for _ in range(5 * settings.repeats)]
    yield "help", Result("`ovgenai --help`, the whole process", {OURS: runs})


CASES = {
    "first-token": first_token,
    "reference-detail": reference_detail,
    "page": page,
    "qwen": qwen,
    "cold-start": cold_start,
    "preprocessing": preprocessing,
    "after-picture": after_picture,
    "help": help_text,
}
