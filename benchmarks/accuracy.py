"""How often each side is right: on drawn questions, and on charts, receipts and speech that people labelled.

Answers are saved as they come, so a run can be stopped and continued. Delete `answers/` in the work folder to start
again. Each side is scored on the questions that it has answered.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks import models, question_sets
from benchmarks.harness import Settings
from benchmarks.names import OURS, REFERENCE, TRANSFORMERS
from benchmarks.processes import Sample, Worker
from benchmarks.question_sets import CHARTS, RECEIPTS, SPEECH, Question
from benchmarks.report import Record, Result, Results
from ovgenai import GenerationConfig
from ovgenai.families.registry import read_modalities
from ovgenai.runtime.multimodal.attachments import attach_images
from ovgenai.runtime.multimodal.budget import media_costs

SIDES = {"defaults": OURS, "reference": REFERENCE, "transformers": TRANSFORMERS}
"""By the names that `--sides` takes."""

Answers = dict[str, dict[str, Sample]]
"""By side, and then by the key of the question."""


def _log(settings: Settings, side: str) -> Path:
    (folder := settings.work / "answers").mkdir(exist_ok=True)
    return folder / f"{side}.jsonl"


def _saved(settings: Settings) -> Answers:
    logs = {side: _log(settings, side) for side in SIDES}
    rows = {side: question_sets.read_rows(log) if log.exists() else [] for side, log in logs.items()}
    return {side: {row["key"]: row for row in rows[side]} for side in SIDES}


def _answer(
    settings: Settings,
    sides: list[str],
    start: Callable[[], models.Starter],
    jobs: dict[str, Callable[[Worker, str], Sample]],
) -> None:
    """One worker serves all of `sides`, so that a picture which they see alike is encoded once."""
    saved = _saved(settings)
    sides = [side for side in sides if side in settings.sides]
    if not (pending := [(key, side) for key in jobs for side in sides if key not in saved[side]]):
        return
    with start()() as worker:
        for number, (key, side) in enumerate(pending, 1):
            print(f"  {SIDES[side]}, answer {number} of {len(pending)}", file=sys.stderr)
            sample = jobs[key](worker, side)
            row = {"key": key, "answer": sample["answer"], "prompt_tokens": sample.get("prompt_tokens")}
            with _log(settings, side).open("a", encoding="utf-8") as log:
                print(json.dumps(row), file=log)


def _key(question: Question) -> str:
    return f"{question.kind}/{question.image.name}: {question.text}"


def _ask(question: Question, worker: Worker, side: str) -> Sample:
    options = {"defaults": {}, "reference": {"detail": "reference"}, "transformers": {"reuse": True}}[side]
    return worker.ask(question.text, [question.image], question.max_new_tokens, **options)


def _jobs(questions: list[Question]) -> dict[str, Callable[[Worker, str], Sample]]:
    return {_key(question): partial(_ask, question) for question in questions}


def _question_sets(settings: Settings) -> Iterator[tuple[list[Question], bool]]:
    """Each with whether transformers answers it too."""
    if settings.data:
        yield question_sets.receipts(settings.data), True
        yield question_sets.charts(settings.data)[: settings.questions], True
    yield question_sets.drawn(settings.work / "questions", settings.questions), False


def _marks(questions: list[Question], saved: Answers) -> Record:
    """For each side, a 1 or a 0 for each question in turn, as far as it has answered."""
    scores: Record = {}
    for kind in dict.fromkeys(question.kind for question in questions):
        for side, name in SIDES.items():
            rows = [
                (each, saved[side][_key(each)]) for each in questions if each.kind == kind and _key(each) in saved[side]
            ]
            if rows:
                scores.setdefault(kind, {})[name] = {
                    "marks": "".join(str(int(question.is_right(row["answer"]))) for question, row in rows),
                    "prompt_tokens": round(sum(row["prompt_tokens"] for _, row in rows) / len(rows)),
                }
    return scores


def _losses(settings: Settings) -> dict[str, list[int]]:
    """By kind, over the whole set: its questions, those seen otherwise than at reference detail, and those lost by it.

    Equal tiles give equal answers, and the reference need answer only what the defaults got wrong. So this is cheap.
    """
    modalities = read_modalities(models.checkpoint(settings, models.SMOLVLM))

    @cache
    def tiles(image: Path, **options: str) -> object:
        config = GenerationConfig(**options)
        [cost] = media_costs(modalities, attach_images([image], config), config.max_visual_tokens)
        return cost.resized, cost.tile_boxes

    def with_verdict(side: str, questions: list[Question], is_right: bool) -> list[Question]:
        whole = replace(settings, sides=(side,))
        _answer(whole, [side], partial(models.ours, settings, models.SMOLVLM), _jobs(questions))
        saved = _saved(settings)[side]
        return [each for each in questions if each.is_right(saved[_key(each)]["answer"]) == is_right]

    sets = _question_sets(replace(settings, questions=Settings.questions))
    every = [each for questions, _ in sets for each in questions]
    otherwise = [each for each in every if tiles(each.image) != tiles(each.image, detail="reference")]
    lost = with_verdict("reference", with_verdict("defaults", otherwise, is_right=False), is_right=True)
    counts = [Counter(each.kind for each in questions) for questions in (every, otherwise, lost)]
    return {kind: [count[kind] for count in counts] for kind in counts[0]}


def _word_errors(settings: Settings) -> Record:
    assert settings.data
    said = {f"{SPEECH}/{path.name}": (path, text) for path, text in question_sets.recordings(settings.data)}
    jobs = {key: partial(_transcribe, path) for key, (path, _) in said.items()}
    folder = models.checkpoint(settings, models.WHISPER)
    theirs = partial(Worker, sys.executable, "hugging_face_whisper", folder=folder)
    _answer(settings, ["defaults"], partial(models.ours, settings, models.WHISPER), jobs)
    _answer(settings, ["transformers"], lambda: theirs, jobs)
    return {
        SIDES[side]: question_sets.word_errors(folder, [(rows[key]["answer"], text) for key, (_, text) in said.items()])
        for side, rows in _saved(settings).items()
        if rows.keys() >= said.keys()
    }


def _transcribe(path: Path, worker: Worker, _: str) -> Sample:
    return worker.call("transcribe_as_usual", path=path)


def accuracy(settings: Settings) -> Results:
    asked = []
    for questions, is_labelled in _question_sets(settings):
        jobs = _jobs(questions)
        _answer(settings, ["reference", "defaults"], partial(models.ours, settings, models.SMOLVLM), jobs)
        if is_labelled:
            _answer(settings, ["transformers"], partial(models.transformers, settings, models.SMOLVLM), jobs)
        asked += questions
    facts = {"kinds": _marks(asked, _saved(settings)), SPEECH: _word_errors(settings) if settings.data else {}}
    facts["losses"] = _losses(settings)
    yield "accuracy", Result(f"SmolVLM-256M on {CHARTS}, {RECEIPTS} and drawn questions; whisper-base", facts=facts)
