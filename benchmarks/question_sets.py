"""Questions with known answers, and the rule that scores each set.

The labelled sets are read from a folder that the user gives; README.md says what it holds.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import models
from tests.support import questions

LABELLED = CHARTS, RECEIPTS, SPEECH = "charts", "receipts", "speech"
DRAWN = ("sign", "shapes", "screenshot", "page")
_CHART_RULES = (
    "Follow these rules for the question below:\n"
    "- Answer in as few words as possible.\n"
    "- Answer a yes-or-no question with Yes or No.\n"
    "- Write numbers in digits.\n"
    "- Leave out units.\n"
)
_RECEIPT_FIELDS = {
    "company": "What is the name of the company?",
    "date": "What is the date?",
    "address": "What is the full address?",
    "total": "What is the total amount?",
}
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
    matches: Callable[[str, str], bool] = questions.correct
    max_new_tokens: int = 16

    def is_right(self, reply: str) -> bool:
        return self.matches(reply, self.answer)


def drawn(folder: Path, count: int) -> list[Question]:
    rows = questions.write(folder, seed=0, count=count)
    return [Question(row["kind"], folder / row["image"], row["question"], row["answer"]) for row in rows]


def photographs() -> list[Question]:
    """Model-labelled questions about scikit-image's sample photographs."""
    return [Question("photo", models.photograph(name), text, answer) for name, text, answer in _PHOTOGRAPHS]


def read_rows(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _bare(text: str) -> str:
    """The model ends every answer with a full stop."""
    return " ".join(text.split()).removesuffix(".").casefold()


def same_text(reply: str, answer: str) -> bool:
    return _bare(reply) == _bare(answer)


def relaxed_match(reply: str, answer: str) -> bool:
    """ChartQA's rule: a number may be 5% off, and anything else must be the same text."""
    given, wanted = (_bare(text).removesuffix("%") for text in (reply, answer))
    if all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in (given, wanted)):
        return abs(float(given) - float(wanted)) <= 0.05 * abs(float(wanted))
    return same_text(reply, answer)


def charts(data: Path) -> list[Question]:
    return [
        Question(CHARTS, data / CHARTS / row["image"], prompt, row["answer"], relaxed_match)
        for row in read_rows(data / CHARTS / "questions.jsonl")
        for prompt in [f"{_CHART_RULES}Question: {row['question']}\nAnswer:"]
    ]


def receipts(data: Path) -> list[Question]:
    """One question for each field, since transformers has no schemas."""
    return [
        Question(
            RECEIPTS, data / RECEIPTS / row["image"], f"{text} Give a very brief answer.", row[name], same_text, 64
        )
        for row in read_rows(data / RECEIPTS / "labels.jsonl")
        for name, text in _RECEIPT_FIELDS.items()
    ]


def recordings(data: Path) -> list[tuple[Path, str]]:
    return [(data / SPEECH / row["audio"], row["text"]) for row in read_rows(data / SPEECH / "transcripts.jsonl")]


def word_errors(whisper: Path, pairs: list[tuple[str, str]]) -> dict[str, int]:
    """Between what was heard and what was said, after the English normaliser of that Whisper checkpoint."""
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalise = EnglishTextNormalizer(json.loads((whisper / "normalizer.json").read_bytes()))
    words = [(normalise(heard).split(), normalise(said).split()) for heard, said in pairs]
    return {"errors": sum(edit_distance(*pair) for pair in words), "words": sum(len(said) for _, said in words)}


def edit_distance(first: list[str], second: list[str]) -> int:
    row = list(range(len(second) + 1))
    for word in first:
        above, row = row, [row[0] + 1]
        for place, other in enumerate(second):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]
