"""Questions with known answers: drawn ones, and a few model-labelled ones about scikit-image's sample photographs."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import models
from benchmarks.harness import Settings, started
from benchmarks.names import CALIBRATED, EXACT, F32, OURS, REFERENCE
from benchmarks.report import Record, Result, Results
from tests.support import questions

_SIDES = {OURS: ("auto", "auto"), EXACT: ("f32", "reference"), CALIBRATED: ("calibrated", "auto")}
"""Their weights and their detail."""
_PHOTOGRAPHS = [
    ("chelsea.png", "What animal is this? Answer with one word.", "cat"),
    ("astronaut.png", "What color is the suit? Answer with one word.", "orange"),
    ("astronaut.png", "What is behind the person on the left? Answer with one word.", "flag"),
    ("coffee.png", "What utensil is on the saucer? Answer with one word.", "spoon"),
    ("rocket.jpg", "What is standing between the towers? Answer with one word.", "rocket"),
    ("camera.png", "What is the camera standing on? Answer with one word.", "tripod"),
    ("motorcycle_left.png", "What vehicle is this? Answer with one word.", "motorcycle"),
    ("motorcycle_left.png", "What color is the motorcycle? Answer with one word.", "red"),
]


@dataclass(frozen=True)
class Question:
    kind: str
    image: Path
    text: str
    answer: str

    def is_right(self, reply: str) -> bool:
        return questions.correct(reply, self.answer)


def drawn(folder: Path, count: int) -> list[Question]:
    rows = questions.write(folder, seed=0, count=count)
    return [Question(row["kind"], folder / row["image"], row["question"], row["answer"]) for row in rows]


def photographs() -> list[Question]:
    return [Question("photo", models.photograph(name), text, answer) for name, text, answer in _PHOTOGRAPHS]


def _is_lost(answer: Record) -> bool:
    """Wrong with the defaults alone."""
    ours, exact = (questions.correct(answer[side], answer["expected"]) for side in (OURS, EXACT))
    return exact and not ours


def _score(answers: list[Record]) -> Result:
    """By kind of question: how many were asked, and how many each side got right."""
    kinds: dict[str, Record] = {}
    for answer in answers:
        for kind in (answer["kind"], "all"):
            counts = kinds.setdefault(kind, dict.fromkeys(("asked", *_SIDES), 0))
            counts["asked"] += 1
            for side in _SIDES:
                counts[side] += questions.correct(answer[side], answer["expected"])
    retried = [answer for answer in answers if F32 in answer]
    lost = {side: sum(questions.correct(each[side], each["expected"]) for each in retried) for side in (F32, REFERENCE)}
    facts = {"kinds": dict(sorted(kinds.items())), "lost": {"asked": len(retried), **lost}}
    return Result("SmolVLM-256M on drawn questions", facts=facts)


def accuracy(settings: Settings) -> Results:
    """Goes on from the answers that earlier runs saved, and reports after each question.

    The defaults differ in their weights and in their tiles. A question that they lose is asked with each change alone.
    """
    log = settings.work / "accuracy.jsonl"
    answers = [json.loads(line) for line in log.read_bytes().splitlines()] if log.exists() else []
    if answers:
        print(f"  {len(answers)} questions are answered in {log}; delete it to start again", file=sys.stderr)
        yield "accuracy", _score(answers)
    asked = drawn(settings.work / "questions", max(settings.questions, len(answers)))
    answers += [{"kind": question.kind, "expected": question.answer} for question in asked[len(answers) :]]

    def ask(sides: dict[str, tuple[str, str]], wanted: Callable[[Record], bool]) -> Results:
        if not (pending := [index for index, answer in enumerate(answers) if wanted(answer)]):
            return
        starters = {
            side: models.ours(
                settings, models.SMOLVLM, form, load={"precision": "f32"} if form == "f32" else {}, detail=detail
            )
            for side, (form, detail) in sides.items()
        }
        with started(starters) as workers:
            for index in pending:
                print(f"  question {index + 1} of {len(asked)}", file=sys.stderr)
                for side, worker in workers.items():
                    answers[index][side] = worker.ask(asked[index].text, [asked[index].image], 16)["answer"]
                done = [answer for answer in answers if OURS in answer]
                log.write_text("".join(json.dumps(answer) + "\n" for answer in done), encoding="utf-8")
                yield "accuracy", _score(done)

    yield from ask(_SIDES, lambda answer: OURS not in answer)
    halves = {F32: ("f32", "auto"), REFERENCE: ("auto", "reference")}
    yield from ask(halves, lambda answer: _is_lost(answer) and F32 not in answer)
