"""Questions with known answers: drawn ones, and a few model-labelled ones about scikit-image's sample photographs."""

from dataclasses import dataclass
from pathlib import Path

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
