"""Questions with known answers: drawn ones, and a few model-labelled ones about scikit-image's sample photographs."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import models
from benchmarks.harness import Settings, started
from benchmarks.names import EXACT, OURS
from benchmarks.report import Record, Result, Results
from tests.support import questions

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
    import skimage.data

    folder = Path(skimage.data.__file__).parent
    return [Question("photo", folder / name, text, answer) for name, text, answer in _PHOTOGRAPHS]


def _score(answers: list[Record]) -> Result:
    """By kind of question: how many were asked, and how many each side got right."""
    kinds: dict[str, Record] = {}
    for answer in answers:
        for kind in (answer["kind"], "all"):
            counts = kinds.setdefault(kind, {"asked": 0, OURS: 0, EXACT: 0})
            counts["asked"] += 1
            for side in (OURS, EXACT):
                counts[side] += questions.correct(answer[side], answer["expected"])
    return Result("SmolVLM-256M on drawn questions", facts={"kinds": dict(sorted(kinds.items()))})


def accuracy(settings: Settings) -> Results:
    """Goes on from the answers that earlier runs saved, and reports after each question."""
    log = settings.work / "accuracy.jsonl"
    answers = [json.loads(line) for line in log.read_bytes().splitlines()] if log.exists() else []
    if answers:
        print(f"  {len(answers)} questions are answered in {log}; delete it to start again", file=sys.stderr)
        yield "accuracy", _score(answers)
    if len(answers) >= settings.questions:
        return
    starters = {
        OURS: models.ours(settings, models.SMOLVLM),
        EXACT: models.ours(settings, models.SMOLVLM, "f32", load={"precision": "f32"}, detail="reference"),
    }
    with started(starters) as workers:
        for question in drawn(settings.work / "questions", settings.questions)[len(answers) :]:
            print(f"  question {len(answers) + 1} of {settings.questions}", file=sys.stderr)
            replies = {side: each.ask(question.text, [question.image], 16)["answer"] for side, each in workers.items()}
            answers.append({"kind": question.kind, "expected": question.answer, **replies})
            with log.open("a", encoding="utf-8") as file:
                print(json.dumps(answers[-1]), file=file)
            yield "accuracy", _score(answers)
