"""The cases about many or large pictures, video and the caches."""

import random
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import models
from benchmarks.harness import Settings, race, started
from benchmarks.models import SMOLVLM, SMOLVLM2
from benchmarks.names import OPTIMUM, OURS, REFERENCE
from benchmarks.picture_cases import PHOTO, QUESTION, large_photo, noisy_copy
from benchmarks.processes import Sample, Worker
from benchmarks.report import Result, Results
from tests.support import clips, questions

_FOLLOW_UPS = ["What color is the saucer?", "Is there a spoon?", "How full is the cup?", "What is the table made of?"]


def second_question(settings: Settings) -> Results:
    starters = {
        OPTIMUM: models.optimum_intel(settings, SMOLVLM),
        OURS: models.ours(settings, SMOLVLM),
        REFERENCE: models.ours(settings, SMOLVLM, detail="reference"),
    }

    def trial(worker: Worker, repeat: int) -> Sample:
        return {**worker.ask(_FOLLOW_UPS[repeat % len(_FOLLOW_UPS)], [PHOTO]), "answer": ""}

    with started(starters) as workers:
        for worker in workers.values():
            worker.ask(QUESTION, [PHOTO], 16)
        samples = race(workers, trial, settings.repeats)
    description = "SmolVLM-256M int8, first token of another question on the same photo"
    yield "second-question", Result(description, samples, OPTIMUM)


def _alone(settings: Settings, model: str, images: list[Path], **options: Any) -> list[Sample]:
    """One request in a new process, so that the peak memory is its own."""
    with models.ours(settings, model, **options)() as worker:
        return [{**worker.ask(QUESTION, images), "answer": ""}]


def pages(settings: Settings) -> Results:
    rng, scans = random.Random(0), []
    for index in range(22):
        questions.page(rng)[0].save(clean := settings.work / "page.png")
        scans.append(noisy_copy(clean, settings.work, index))
    samples = {f"{count} pages": _alone(settings, SMOLVLM, scans[:count], detail="low") for count in (2, 8, 22)}
    yield "pages", Result("SmolVLM-256M int8, noisy A4 pages at one tile each, to the first token", samples)


def large_media(settings: Settings) -> Results:
    photo, film = large_photo(settings), settings.work / "hour.mp4"
    with Image.open(PHOTO) as small:
        frame = np.asarray(small.resize((1280, 720)))
    if not film.exists():
        frames = (np.roll(frame, index // 3, axis=1) for index in range(3600))
        clips.write(film.with_stem("partial"), frames, 1, codec_options={"preset": "ultrafast", "g": "10"}).rename(film)
    samples = {
        "12 MP photo": _alone(settings, SMOLVLM2, [photo]),
        "one hour of 720p": _alone(settings, SMOLVLM2, [], videos=[str(film)]),
    }
    yield "large-media", Result("SmolVLM2-256M int8 with default settings, to the first token", samples)


CASES = {"second-question": second_question, "pages": pages, "large-media": large_media}
