"""The cases about many or large pictures, video and the caches."""

import random
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.cases import (
    OPTIMUM,
    OURS,
    PHOTO,
    QUESTION,
    Settings,
    interleave,
    noisy_copy,
    smolvlm_optimum,
    smolvlm_ours,
)
from benchmarks.processes import Sample, Worker
from benchmarks.report import Result
from tests.support import clips, questions

SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_FOLLOW_UPS = ["What color is the saucer?", "Is there a spoon?", "How full is the cup?", "What is the table made of?"]


def second_question(settings: Settings) -> Result:
    theirs, ours = smolvlm_optimum(settings), smolvlm_ours(settings)

    def trial(worker: Worker, repeat: int) -> Sample:
        return worker.generate(_FOLLOW_UPS[repeat % len(_FOLLOW_UPS)], [PHOTO], max_new_tokens=1)[1]

    with ExitStack() as stack:
        workers = {
            OPTIMUM: stack.enter_context(Worker(sys.executable, "optimum_intel", folder=theirs)),
            OURS: stack.enter_context(Worker(settings.python, "ours", folder=ours)),
            f"{OURS}, detail=reference": stack.enter_context(
                Worker(settings.python, "ours", folder=ours, detail="reference")
            ),
        }
        for worker in workers.values():
            worker.generate(QUESTION, [PHOTO], max_new_tokens=16)
        samples = interleave({name: partial(trial, worker) for name, worker in workers.items()}, settings.repeats)
    return Result("SmolVLM-256M int8, first token of another question on the same photo", samples, OPTIMUM)


def _alone(settings: Settings, folder: Path, images: list[Path], **options: object) -> list[Sample]:
    """One request in a new process, so that the peak memory is its own."""
    with Worker(settings.python, "ours", folder=folder, **options) as worker:
        return [worker.generate(QUESTION, images, max_new_tokens=1)[1]]


def pages(settings: Settings) -> Result:
    folder, rng, scans = smolvlm_ours(settings), random.Random(0), []
    for index in range(22):
        questions.page(rng)[0].save(clean := settings.work / "page.png")
        scans.append(noisy_copy(clean, settings.work, index))
    samples = {f"{count} pages": _alone(settings, folder, scans[:count], detail="low") for count in (2, 8, 22)}
    return Result("SmolVLM-256M int8, noisy A4 pages at one tile each, to the first token", samples)


def large_media(settings: Settings) -> Result:
    photo, film = settings.work / "12mp.jpg", settings.work / "hour.mp4"
    with Image.open(PHOTO) as small:
        small.resize((4000, 3000)).save(photo)
        frame = np.asarray(small.resize((1280, 720)))
    if not film.exists():
        frames = (np.roll(frame, index // 3, axis=1) for index in range(3600))
        clips.write(film.with_stem("partial"), frames, 1, codec_options={"preset": "ultrafast", "g": "10"}).rename(film)
    folder = smolvlm_ours(settings, SMOLVLM2)
    samples = {
        "12 MP photo": _alone(settings, folder, [photo]),
        "one hour of 720p": _alone(settings, folder, [], videos=[str(film)]),
    }
    return Result("SmolVLM2-256M int8 with default settings, to the first token", samples)


CASES = {"second-question": second_question, "pages": pages, "large-media": large_media}
