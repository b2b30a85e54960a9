"""The cases about reranking, pictures' vectors, and about CLM's cache of options."""

import random
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks import models
from benchmarks.harness import Settings, kept, race, started
from benchmarks.models import RERANKER, SIGLIP, SMOLLM2
from benchmarks.names import GENAI, NO_CACHE, OPTIMUM, OURS
from benchmarks.processes import Sample, Worker, measure
from benchmarks.report import Result, Results
from benchmarks.text_cases import PASSAGE


def _texts(count: int, typical: int, most: int) -> list[str]:
    """Their lengths in words are log-normal, as those of retrieved passages are."""
    rng, words = random.Random(0), PASSAGE.split() * 3
    spans = [(rng.randrange(200), min(most, 3 + round(typical * rng.lognormvariate(0, 0.6)))) for _ in range(count)]
    return [f"{index}. " + " ".join(words[start : start + length]) for index, (start, length) in enumerate(spans)]


def rerank(settings: Settings) -> Results:
    passages = _texts(100, 55, 300)
    starters = {GENAI: models.genai(settings, RERANKER), OURS: models.ours(settings, RERANKER, "int8")}
    with started(starters) as workers:
        for worker in workers.values():
            worker.call("rerank", query="Warm up", texts=passages[:8])
        samples = race(
            workers,
            lambda worker, _: worker.call("rerank", query="When does cargo arrive?", texts=passages),
            settings.repeats,
        )
    lengths = sorted(len(text.split()) for text in passages)
    description = (
        f"ms-marco-MiniLM-L6-v2 int8, 100 passages of {lengths[0]} to {lengths[-1]} words (median {lengths[50]})"
    )
    yield "rerank", Result(description, samples, GENAI)


def picture_vectors(settings: Settings) -> Results:
    starters = {OPTIMUM: models.optimum_clip(settings, SIGLIP), OURS: models.ours(settings, SIGLIP)}
    sources = [models.photograph(name) for name in ("chelsea.png", "astronaut.png", "rocket.jpg", "coffee.png")]
    with started(starters) as workers:
        for case, size in (("picture-vectors", (1024, 768)), ("picture-vectors-12mp", (4032, 3024))):
            paths = [settings.work / f"{case}-{index}.jpg" for index in range(len(sources))]
            for source, path in zip(sources, paths, strict=True):
                Image.open(source).convert("RGB").resize(size, Image.Resampling.BICUBIC).save(path, quality=92)

            def embed(worker: Worker, _: int, paths: list[Path] = paths) -> Sample:
                return worker.call("embed_pictures", paths=paths * 8)

            for worker in workers.values():
                worker.call("embed_pictures", paths=paths * 2)
            description = f"SigLIP 2 base, 32 JPEG files of {size[0]}x{size[1]} to vectors"
            yield case, Result(description, race(workers, embed, settings.repeats), OPTIMUM)


def clm(settings: Settings) -> Results:
    from tests.support.families.scorers import write_clm_heads

    def make(folder: Path) -> None:
        folder.mkdir()
        write_clm_heads(folder, models.checkpoint(settings, SMOLLM2), 576)

    heads, package = kept(settings.work / "clm-random", make), settings.work / "clm-ovgenai"
    measure([settings.python, "-m", "ovgenai", "export", heads, package, "--weights", "int8"])
    start, options = (
        partial(Worker, settings.python, "ours", folder=package, pipeline="RankingSession"),
        _texts(100, 8, 30),
    )
    with started({NO_CACHE: partial(start, load={"cache_entries": 0}), OURS: start}) as workers:
        for worker in workers.values():
            worker.call("rank", state="Warm up", options=options)
        samples = race(
            workers,
            lambda worker, repeat: worker.call("rank", state=f"{repeat}. {PASSAGE[:200]}", options=options),
            settings.repeats,
        )
    yield (
        "clm",
        Result("CLM's form on SmolLM2-135M int8 with random heads; a new state and 100 options", samples, NO_CACHE),
    )


CASES = {"rerank": rerank, "picture-vectors": picture_vectors, "clm": clm}
